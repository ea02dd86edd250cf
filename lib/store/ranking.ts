/** Says which member has the most of something, without a search: a binary heap whose amounts can change. */

interface Place<T> {
  readonly member: T;
  amount: number;
  index: number;
}

export class Ranking<T> {
  readonly #heap: Place<T>[] = [];
  readonly #places = new Map<T, Place<T>>();

  get first(): T | undefined {
    return this.#heap[0]?.member;
  }

  /** A member that has none leaves the ranking. */
  set(member: T, amount: number): void {
    const heap = this.#heap;
    let place = this.#places.get(member);
    if (amount === (place?.amount ?? 0)) return;
    if (!place) {
      place = { member, amount, index: heap.length };
      this.#places.set(member, place);
      heap.push(place);
    }
    place.amount = amount;
    if (amount > 0) return this.#settle(place);

    const last = heap.at(-1)!;
    this.#swap(place, last);
    heap.pop();
    this.#places.delete(member);
    if (last !== place) this.#settle(last);
  }

  #settle(place: Place<T>): void {
    const heap = this.#heap;
    for (;;) {
      const parent = heap[(place.index - 1) >> 1];
      const [left, right] = [heap[2 * place.index + 1], heap[2 * place.index + 2]];
      const child = left && right && right.amount > left.amount ? right : left;
      if (parent && parent.amount < place.amount) this.#swap(place, parent);
      else if (child && child.amount > place.amount) this.#swap(place, child);
      else return;
    }
  }

  #swap(a: Place<T>, b: Place<T>): void {
    [a.index, b.index] = [b.index, a.index];
    this.#heap[a.index] = a;
    this.#heap[b.index] = b;
  }
}
