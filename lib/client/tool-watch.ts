/** Emits `toolsChanged` with the fresh list: when the server says that it changed, and after a gap if it did. */
import { messageOf } from '../jsonrpc/errors.ts';
import type { Tool } from '../protocol/types.ts';
import type { Context } from './context.ts';

export class ToolWatch {
  readonly #context: Context;
  readonly #list: () => Promise<Tool[]>;
  /** The last list, as text. */
  #known: string | undefined;
  #refreshing = false;
  /** Why another refresh is due after this one. However many causes come meanwhile, there is one. */
  #due: 'changed' | 'doubted' | undefined;

  constructor(context: Context, list: () => Promise<Tool[]>) {
    this.#context = context;
    this.#list = list;
    context.signals.on('gap', () => this.#refresh('doubted'));
    context.signals.on('notification', ({ method }) => {
      if (method === 'notifications/tools/list_changed') this.#refresh('changed');
    });
  }

  /** The caller listed the tools. While a refresh is under way, that one decides what has changed. */
  saw(tools: Tool[]): void {
    if (!this.#refreshing || this.#known === undefined) this.#known = JSON.stringify(tools);
  }

  /** There is a listener now, which needs a list to compare with. */
  watched(): void {
    if (this.#known === undefined) this.#refresh('doubted');
  }

  #refresh(why: 'changed' | 'doubted'): void {
    if (!this.#context.events.has('toolsChanged') && (why === 'changed' || this.#known === undefined)) return;
    if (this.#due !== 'changed') this.#due = why;
    if (!this.#refreshing) void this.#catchUp();
  }

  async #catchUp(): Promise<void> {
    const { events, lifetime } = this.#context;
    this.#refreshing = true;
    while (this.#due) {
      const announced = this.#due === 'changed';
      this.#due = undefined;
      try {
        const tools = await this.#list();
        const text = JSON.stringify(tools);
        const differs = this.#known !== undefined && text !== this.#known;
        this.#known = text;
        if (announced || differs) events.emit('toolsChanged', tools);
      } catch (error) {
        if (!lifetime.signal.aborted) events.warn('BACKGROUND_FAILURE', messageOf(error));
      }
    }
    this.#refreshing = false;
  }
}
