/** How long to wait before trying again, for a stream, a subscription or a whole connection. */

export interface Delays {
  initialDelayMs: number;
  maxDelayMs: number;
}

export const DEFAULT_DELAYS: Delays = { initialDelayMs: 100, maxDelayMs: 10_000 };

/** Whatever lasted this long was healthy, so the backoff starts again from its first delay. */
export const LONG_LIVED_MS = 10_000;

/** The longest delay that a timer can hold; a longer one would fire at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export type Timer = ReturnType<typeof setTimeout>;

/** Doubles with each failure. Jitter only lengthens it, and it is never less than the server asked for. */
export function backoffMs(failures: number, askedMs = 0, delays = DEFAULT_DELAYS): number {
  const delay = Math.min(delays.initialDelayMs * 2 ** Math.min(failures, 30), delays.maxDelayMs);
  return Math.min(Math.max(askedMs, delay * (1 + Math.random() / 4)), MAX_TIMER_MS);
}

/** Resolves after `ms`, or as soon as the signal aborts. */
export function sleep(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const wake = (): void => {
      clearTimeout(timer);
      signal.removeEventListener('abort', wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal.addEventListener('abort', wake);
  });
}

/** Resolves when `work` has settled either way, or after `ms`. */
export function waitAtMost(ms: number, work: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms);
    const settled = (): void => resolve(clearTimeout(timer));
    work.then(settled, settled);
  });
}
