/**
 * What callers make the server hold, in bytes: bodies on their way in, parsed messages until their response, and
 * output that has not been read. It is bounded for each caller (`maxCallerBytes`) and for all together
 * (`maxTotalBytes`). A caller is a principal or, with no tokens, an address.
 *
 * The last eighth of each limit is kept for small messages, so that large ones cannot shut out ordinary calls.
 */
import type { RpcError } from '../jsonrpc/errors.ts';
import { InFlight } from '../jsonrpc/in-flight.ts';
import { unavailable } from '../protocol/refusals.ts';
import type { Limits } from './server-limits.ts';

export const SMALL_BYTES = 64 * 1024;
const SHARE_FOR_LARGE = 7 / 8;

interface Account {
  readonly caller: string | undefined;
  holds: number;
  bytes: number;
  /** Its requests that belong to no session, and its large bodies on their way in. */
  requests: number;
}

export class Usage {
  readonly limits: Limits;
  readonly accounts = new InFlight<string | undefined, Account>();
  bytes = 0;

  constructor(limits: Limits) {
    this.limits = limits;
  }
}

/** The bytes and requests that one HTTP request or connection adds to its caller's account, until `release`. */
export class Hold {
  readonly #usage: Usage;
  readonly #account: Account;
  #input = 0;
  #output = 0;
  #requests = 0;
  #released = false;

  constructor(usage: Usage, caller: string | undefined) {
    let account = usage.accounts.get(caller);
    if (!account) usage.accounts.set(caller, (account = { caller, holds: 0, bytes: 0, requests: 0 }));
    account.holds++;
    this.#usage = usage;
    this.#account = account;
  }

  /** Sets how much input is held. Gives the refusal, and changes nothing, if that would pass a limit. */
  setInput(wanted: number): RpcError | undefined {
    const { maxCallerBytes, maxTotalBytes } = this.#usage.limits;
    const share = wanted > SMALL_BYTES ? SHARE_FOR_LARGE : 1;
    const bytes = this.#chargeFor(wanted);
    const more = bytes - this.#input;
    if (more > 0 && this.#account.bytes + more > maxCallerBytes * share) {
      return unavailable(`This caller would make the server hold more than ${maxCallerBytes} bytes (maxCallerBytes).`);
    }
    if (more > 0 && this.#usage.bytes + more > maxTotalBytes * share) {
      return unavailable(`The server would hold more than ${maxTotalBytes} bytes for its callers (maxTotalBytes).`);
    }
    this.#input = bytes;
    this.#add(more);
    return undefined;
  }

  /** Sets how much output is unsent, which cannot be refused. Gives how full the limits are: past 1, too full. */
  setOutput(unsent: number, largestMessage = 0): number {
    const bytes = Math.max(0, unsent - largestMessage) + this.#chargeFor(Math.min(unsent, largestMessage));
    this.#add(bytes - this.#output);
    this.#output = bytes;
    const { maxCallerBytes, maxTotalBytes } = this.#usage.limits;
    const own = this.#account.bytes / maxCallerBytes;
    // A caller that holds little is not the cause of a full server.
    return own > 1 - SHARE_FOR_LARGE ? Math.max(own, this.#usage.bytes / maxTotalBytes) : own;
  }

  /** Counts one more request of the caller's. False if it already has `maxInFlight`. */
  addRequest(): boolean {
    if (this.#account.requests >= this.#usage.limits.maxInFlight) return false;
    this.#addRequests(1);
    return true;
  }

  removeRequest(): void {
    this.#addRequests(-1);
  }

  release(): void {
    if (this.#released) return;
    this.#add(-this.#input - this.#output);
    this.#addRequests(-this.#requests);
    this.#released = true;
    if (--this.#account.holds === 0) this.#usage.accounts.delete(this.#account.caller);
  }

  /**
   * What one message counts for is capped below the limits, so that the largest fits if its caller holds little else.
   */
  #chargeFor(messageBytes: number): number {
    const { maxCallerBytes, maxTotalBytes } = this.#usage.limits;
    return Math.min(messageBytes, Math.min(maxCallerBytes, maxTotalBytes) * SHARE_FOR_LARGE ** 2);
  }

  #add(bytes: number): void {
    if (this.#released) return;
    this.#account.bytes += bytes;
    this.#usage.bytes += bytes;
  }

  #addRequests(count: number): void {
    if (this.#released) return;
    this.#requests += count;
    this.#account.requests += count;
  }
}
