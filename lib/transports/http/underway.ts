/** Requests that should get out before a transport closes, such as a last cancellation, but must not hold it for long. */

const FINISH_MS = 1000;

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
