/** Requests that should get out before a transport closes, such as a last cancellation, but must not hold it for long. */
import type { McpwireError } from '../../jsonrpc/errors.ts';

const FINISH_MS = 1000;
const MAX_TELLINGS = 3;

/** A notification or a response does no harm by arriving twice, so one lost on the way or in a gateway is sent again. */
export async function persistently(tell: () => Promise<void>): Promise<void> {
  for (let tellings = 1; ; tellings++) {
    try {
      return await tell();
    } catch (error) {
      const { code, status = 0, retryAfterMs } = error as McpwireError;
      const lost = code === 'CONNECTION_LOST' || (code === 'HTTP_STATUS' && status >= 502 && !retryAfterMs);
      if (!lost || tellings === MAX_TELLINGS) throw error;
    }
  }
}

export class Underway {
  #count = 0;
  #onIdle: (() => void) | undefined;

  async add(work: Promise<void>): Promise<void> {
    this.#count++;
    try {
      await work;
    } finally {
      if (--this.#count === 0) this.#onIdle?.();
    }
  }

  async finish(): Promise<void> {
    if (this.#count === 0) return;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      this.#onIdle = resolve;
      timer = setTimeout(resolve, FINISH_MS);
    });
    clearTimeout(timer);
  }
}
