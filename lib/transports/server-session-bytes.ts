/**
 * Bounds what a server remembers for its clients.
 *
 *   maxSessionBytes         one session's capabilities, name and roots
 *   maxSubscriptionBytes    the URIs that one session or one listen subscribes to
 *   maxCallerSessionBytes   both, for all the sessions of a caller
 *   maxTotalSessionBytes    both, for all callers
 *
 * The store counts Streamable HTTP sessions. Channels and listens live in this process, and are counted here.
 */
import { INVALID_PARAMS, RpcError } from '../jsonrpc/errors.ts';
import type { Topic } from '../protocol/caller.ts';
import { storeFailed, unavailable } from '../protocol/refusals.ts';
import { LimitReached, type StoreLimits } from '../store/contract.ts';
import { bytesOfFields, bytesOfTopics, SessionBudget, UNCHARGED_BYTES } from '../store/session-bytes.ts';
import type { Limits } from './server-limits.ts';

/** Throws if one session may not remember this. Gives its size. */
export function checkState(state: object, { maxSessionBytes }: Limits): number {
  const bytes = bytesOfFields(state);
  if (bytes <= maxSessionBytes) return bytes;
  const what = "the client's capabilities, name and roots";
  throw new RpcError(INVALID_PARAMS, `A session keeps at most ${maxSessionBytes} bytes of ${what} (maxSessionBytes).`);
}

export function checkTopics(bytes: number, limits: Limits): void {
  if (bytes > limits.maxSubscriptionBytes) throw refusalFor('maxSubscriptionBytes', limits);
}

export function bytesOf(topics: readonly Topic[]): number {
  return bytesOfTopics(topics.map(({ name }) => name));
}

/** For `.catch` on a call to the store that may reach a limit. */
export function storeRefused(error: unknown, limits: Limits): never {
  throw error instanceof LimitReached ? refusalFor(error.limit, limits) : storeFailed();
}

function refusalFor(limit: keyof StoreLimits, limits: Limits): RpcError {
  const max = limits[limit];
  switch (limit) {
    case 'maxSubscriptionBytes':
      return new RpcError(INVALID_PARAMS, `Subscriptions may take at most ${max} bytes (${limit}).`);
    case 'maxSessionsPerPrincipal':
      return unavailable(`This caller already has ${max} sessions in use (${limit}).`);
    case 'maxCallerSessionBytes':
      return unavailable(`This caller's sessions would take more than ${max} bytes (${limit}).`);
    default:
      return unavailable(`The server's sessions would take more than ${max} bytes (${limit}).`);
  }
}

/** What one channel or one listen remembers. */
export interface Tally {
  /** These throw, and change nothing, past a limit. */
  setState(state: object): void;
  addTopics(topics: readonly Topic[]): void;
  removeTopics(topics: readonly Topic[]): void;
  release(): void;
}

export class SessionBytes {
  readonly #limits: Limits;
  readonly #budget = new SessionBudget();

  constructor(limits: Limits) {
    this.#limits = limits;
  }

  /** What is not counted as a session, such as a channel's second listen, is charged from its first byte. */
  open(caller: string | undefined, countsAsSession = true): Tally {
    const limits = this.#limits;
    const base = countsAsSession ? 0 : UNCHARGED_BYTES;
    let [stateBytes, topicBytes, released] = [0, 0, false];
    const resize = (state: number, topics: number): void => {
      if (released) return;
      checkTopics(topics, limits);
      const passed = this.#budget.resize(caller, base + stateBytes + topicBytes, base + state + topics, limits);
      if (passed) throw refusalFor(passed, limits);
      [stateBytes, topicBytes] = [state, topics];
    };
    return {
      setState: (state) => resize(checkState(state, limits), topicBytes),
      addTopics: (topics) => resize(stateBytes, topicBytes + bytesOf(topics)),
      removeTopics: (topics) => resize(stateBytes, topicBytes - bytesOf(topics)),
      release() {
        resize(0, 0);
        released = true;
      },
    };
  }
}
