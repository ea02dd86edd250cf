/**
 * The rule for sending a request again, which keeps a tool from running twice.
 *
 * A request is sent again, under a new id, only when its connection failed and it is known not to have run, or
 * running it twice does no harm: it only reads, or its caller said `idempotent`. The 2026-07-28 changelog has clients
 * reissue any request whose stream broke; for `tools/call` we depart from that on purpose.
 */
import { McpwireError } from '../jsonrpc/errors.ts';
import type { JsonObject } from '../jsonrpc/messages.ts';
import { METHODS } from '../protocol/methods.ts';
import type { Context } from './context.ts';
import type { Era } from './era.ts';
import { Operation } from './operation.ts';
import type { CallOptions } from './options.ts';
import type { Supervisor } from './supervisor.ts';

const MAX_SENDINGS = 4;

export class Requests {
  /** While set, requests wait for it: a subscription that is opening should hear of what they cause. */
  gate: Promise<void> | undefined;
  readonly #context: Context;
  readonly #supervisor: Supervisor;

  constructor(context: Context, supervisor: Supervisor) {
    this.#context = context;
    this.#supervisor = supervisor;
  }

  request(method: string, params?: JsonObject, options?: CallOptions): Promise<JsonObject> {
    return this.run(method, params, options, (era, operation) => era.request(operation));
  }

  /** Runs `attempt` on the current connection, and again on the next where the rule allows. */
  async run<T>(
    method: string,
    params: JsonObject | undefined,
    options: CallOptions | undefined,
    attempt: (era: Era, operation: Operation) => Promise<T>,
  ): Promise<T> {
    const supervisor = this.#supervisor;
    const operation = new Operation(this.#context, method, params, options);
    let last: McpwireError | undefined;
    try {
      const { gate } = this;
      if (gate) await operation.wait(() => gate);
      for (let sendings = 1; ; sendings++) {
        const era = supervisor.state === 'connected' ? supervisor.era : await this.#nextConnection(operation);
        try {
          return await attempt(era, operation);
        } catch (error) {
          if (!isConnectionFailure(error) && !brokeBehindGateway(error)) throw error;
          const unsent = error.outcome === 'unsent';
          const harmless = options?.idempotent || METHODS.get(method)?.repeatable;
          // A server that forgets even a new session will forget the next.
          const hopeless = sendings === MAX_SENDINGS || (error.code === 'SESSION_LOST' && last?.code === error.code);
          if ((unsent && isConnectionFailure(error)) || error.code === 'SESSION_LOST')
            supervisor.broken(era.connection, error);
          if (!unsent) operation.mayHaveRun = true;
          if (hopeless || !(unsent || harmless) || !this.#context.settings.backoff) throw error;
          last = error;
        }
      }
    } catch (error) {
      throw this.#context.failure(this.describe(method, params), error, operation.mayHaveRun ? 'unknown' : undefined);
    } finally {
      operation.end();
    }
  }

  describe(method: string, params?: JsonObject): string {
    const name = method === 'tools/call' ? ` ${String(params?.name)}` : '';
    return `${method}${name} on ${this.#context.target} failed`;
  }

  /** Whatever ends the wait, the request was not sent, and the real cause is why there is no connection. */
  async #nextConnection(operation: Operation): Promise<Era> {
    const supervisor = this.#supervisor;
    try {
      return await operation.wait(() => supervisor.connected());
    } catch (error) {
      const { code, message, cause } = error as McpwireError;
      // The code is the wait's, and the status is the connection's.
      const { status, retryAfterMs, message: why } = supervisor.cause ?? {};
      const waited = code === 'TIMEOUT' && why ? ` The client is still reconnecting: ${why}` : '';
      throw new McpwireError(code, message + waited, { outcome: 'unsent', status, retryAfterMs, cause });
    }
  }
}

/** A 502 is how a broken connection looks from in front of a balancer. Ours to the balancer is sound. */
function brokeBehindGateway(error: unknown): error is McpwireError {
  return error instanceof McpwireError && error.status === 502 && !error.retryAfterMs;
}

export function isConnectionFailure(error: unknown): error is McpwireError {
  return error instanceof McpwireError && ['CONNECTION_LOST', 'CONNECT_FAILED', 'SESSION_LOST'].includes(error.code);
}
