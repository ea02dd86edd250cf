/** A longer delay would make a timer fire at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Resolves when the work settles, the time is up or the signal aborts, whichever is first. The work goes on. */
export function waitAtMost(work: Promise<unknown>, ms: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve) => {
    const finish = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', finish);
      resolve();
    };
    const timer = setTimeout(finish, Math.min(ms, MAX_TIMER_MS));
    if (signal?.aborted) finish();
    else signal?.addEventListener('abort', finish);
    work.then(finish, finish);
  });
}
