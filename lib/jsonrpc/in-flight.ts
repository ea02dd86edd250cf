/**
 * A map whose entries come and go with each request.
 *
 * When V8 rebuilds a Map's table, the old table keeps its entries and points to the new one. Once a Map has grown old,
 * every request that passes through it therefore outlives the young collections, which cost a third of a call's time.
 * Moving to a new Map now and then breaks that chain.
 */
import type { Id } from './messages.ts';

const DELETIONS_PER_MAP = 256;

export class InFlight<Value> {
  #entries = new Map<Id, Value>();
  #deletions = 0;

  get size(): number {
    return this.#entries.size;
  }

  get(id: Id): Value | undefined {
    return this.#entries.get(id);
  }

  set(id: Id, value: Value): void {
    this.#entries.set(id, value);
  }

  delete(id: Id): void {
    this.#entries.delete(id);
    if (++this.#deletions < DELETIONS_PER_MAP + this.size) return;
    this.#entries = new Map(this.#entries);
    this.#deletions = 0;
  }

  ids(): Id[] {
    return [...this.#entries.keys()];
  }

  values(): Value[] {
    return [...this.#entries.values()];
  }
}
