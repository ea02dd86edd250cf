/** Timers that work on every runtime. */

export type Timer = ReturnType<typeof setTimeout>;

/** Lets the process exit while the timer is pending. Where a timer is a number, nothing waits for it anyway. */
export function unref(timer: Timer): Timer {
  timer.unref?.();
  return timer;
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
