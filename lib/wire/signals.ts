/** Signals that are handed to a user's code. */

type Listener = Parameters<AbortSignal['addEventListener']>[1];

/**
 * Node, Bun and Deno end the process when a signal's listener throws or rejects. On this signal the failure goes to
 * `report` instead. Node sets `onabort` through `addEventListener`, so that is covered too.
 */
export function guardListeners(signal: AbortSignal, report: (error: unknown) => void): AbortSignal {
  if (Object.hasOwn(signal, 'addEventListener')) return signal;
  const guards = new WeakMap<Listener, Listener>();

  function guardOf(listener: Listener): Listener {
    // What is not a listener is left for the runtime to refuse.
    if (Object(listener) !== listener) return listener;
    const call = (event: Event): unknown =>
      typeof listener === 'function' ? listener.call(signal, event) : listener.handleEvent(event);
    const guard = guards.get(listener) ?? ((event) => void new Promise((done) => done(call(event))).catch(report));
    guards.set(listener, guard);
    return guard;
  }

  for (const name of ['addEventListener', 'removeEventListener'] as const) {
    const original = signal[name].bind(signal);
    signal[name] = (type: string, listener: Listener, options?: boolean | EventListenerOptions) =>
      original(type, guardOf(listener), options);
  }
  return signal;
}
