/**
 * A map whose entries come and go with each request.
 *
 * When V8 rebuilds a Map's table, the old table keeps its entries and points to the new one. In a long-lived Map that
 * chain carries every request past the young collections, at a third of a call's time. So each value is in a cell,
 * which is emptied when it goes.
 */
import type { Id } from './messages.ts';

export class InFlight<Value> {
  readonly #cells = new Map<Id, { value: Value | undefined }>();

  get size(): number {
    return this.#cells.size;
  }

  get(id: Id): Value | undefined {
    return this.#cells.get(id)?.value;
  }

  set(id: Id, value: Value): void {
    this.#cells.set(id, { value });
  }

  delete(id: Id): void {
    const cell = this.#cells.get(id);
    if (cell) cell.value = undefined;
    this.#cells.delete(id);
  }

  ids(): Iterable<Id> {
    return this.#cells.keys();
  }

  values(): Value[] {
    return Array.from(this.#cells.values(), ({ value }) => value!);
  }
}
