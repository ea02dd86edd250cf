/**
 * A queue from which any member can leave in constant time. A Set would keep the same order, but finding its first
 * member takes longer the more have left.
 */

export interface Link<T> {
  readonly value: T;
  older: Link<T> | undefined;
  newer: Link<T> | undefined;
}

export class Chain<T> {
  #oldest: Link<T> | undefined;
  #newest: Link<T> | undefined;

  get oldest(): T | undefined {
    return this.#oldest?.value;
  }

  add(value: T): Link<T> {
    const link = { value, older: this.#newest, newer: undefined };
    if (this.#newest) this.#newest.newer = link;
    else this.#oldest = link;
    return (this.#newest = link);
  }

  /** Takes a link that is in this chain, once. */
  remove(link: Link<T> | undefined): void {
    if (!link) return;
    const { older, newer } = link;
    if (older) older.newer = newer;
    else this.#oldest = newer;
    if (newer) newer.older = older;
    else this.#newest = older;
    link.older = link.newer = undefined;
  }
}
