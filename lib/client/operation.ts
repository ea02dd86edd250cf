/**
 * One request as its caller sees it. It may cross the wire several times, after a reconnect or with answers to the
 * server's questions, but it has one deadline, one signal and one stream of progress.
 */
import { McpwireError, restate } from '../jsonrpc/errors.ts';
import type { JsonObject } from '../jsonrpc/messages.ts';
import { metaOf } from '../protocol/meta.ts';
import type { Progress } from '../protocol/types.ts';
import { Alarm } from './clock.ts';
import type { Connection } from './connection.ts';
import type { Context } from './context.ts';
import type { RequestOptions } from './options.ts';
import { positive } from './settings.ts';

let lastProgressToken = 0;

export class Operation {
  readonly method: string;
  /** What to send next. */
  params: JsonObject | undefined;
  /** The server may have acted on an earlier sending, so whatever goes wrong now, the outcome is unknown. */
  mayHaveRun = false;
  readonly #context: Context;
  readonly #options: RequestOptions;
  readonly #timeoutMs: number;
  readonly #maxTotalMs: number;
  readonly #alarm: Alarm;
  readonly #progressToken: number | undefined;
  /** Ends whatever the operation is waiting for now. */
  #interrupt: ((why: McpwireError) => void) | undefined;
  #stopped: McpwireError | undefined;

  constructor(context: Context, method: string, params?: JsonObject, options: RequestOptions = {}) {
    this.method = method;
    this.params = params;
    this.#context = context;
    this.#options = options;
    this.#timeoutMs = positive('timeoutMs', options.timeoutMs) ?? context.settings.timeoutMs;
    this.#maxTotalMs = positive('maxTotalMs', options.maxTotalMs) ?? context.settings.maxTotalMs;
    this.#alarm = new Alarm(context.clock, Math.min(this.#timeoutMs, this.#maxTotalMs), () => this.#timeOut());

    // A tool is always invited to report progress, since progress is what keeps a long call alive.
    if (options.onProgress || (method === 'tools/call' && metaOf(params)?.progressToken === undefined)) {
      this.#progressToken = ++lastProgressToken;
      this.params = Object.assign({}, params, { _meta: { ...metaOf(params), progressToken: this.#progressToken } });
      context.progress.set(this.#progressToken, this);
    }
    if (options.signal?.aborted) this.handleEvent();
    else options.signal?.addEventListener('abort', this);
  }

  /** Runs one request on one connection, with no second try. */
  static async once(
    context: Context,
    connection: Connection,
    method: string,
    params?: JsonObject,
    options?: RequestOptions,
  ): Promise<JsonObject> {
    const operation = new Operation(context, method, params, options);
    return operation.send(connection, params).finally(() => operation.end());
  }

  send(connection: Connection, params: JsonObject | undefined, mirrored?: Record<string, string>): Promise<JsonObject> {
    if (this.#stopped) return Promise.reject(this.#stopped);
    const { id, result } = connection.call(this.method, params, mirrored);
    this.#interrupt = (why) => connection.dispatcher.cancel(id, why.message, (outcome) => restate(why, { outcome }));
    return result;
  }

  /** Waits for something other than a response. `work` gets a signal that aborts if the operation stops first. */
  wait<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    if (this.#stopped) return Promise.reject(this.#stopped);
    const controller = new AbortController();
    const { signal: lifetime } = this.#context.lifetime;
    const onClose = (): void => this.#stop(lifetime.reason as McpwireError);
    lifetime.addEventListener('abort', onClose);
    return new Promise<T>((resolve, reject) => {
      this.#interrupt = (why) => {
        reject(why);
        controller.abort(why);
      };
      work(controller.signal).then(resolve, reject);
    }).finally(() => lifetime.removeEventListener('abort', onClose));
  }

  /** Waits for requests that are sent on this one's behalf, and that go on if it stops. */
  delegate<T>(work: () => Promise<T>): Promise<T> {
    return this.wait((signal) => {
      signal.addEventListener('abort', () => (this.mayHaveRun = true));
      return work();
    });
  }

  progressed(progress: Progress): void {
    const { clock, events } = this.#context;
    this.#alarm.dueAt = Math.min(clock.now() + this.#timeoutMs, this.#alarm.setAt + this.#maxTotalMs);
    events.guard('onProgress', () => this.#options.onProgress?.(progress));
  }

  /** The caller's signal aborted. The operation is its own listener, which saves a closure on every call. */
  handleEvent(): void {
    this.#stop(new McpwireError('ABORTED', 'The caller aborted it.', { cause: this.#options.signal?.reason }));
  }

  end(): void {
    this.#alarm.clear();
    this.#options.signal?.removeEventListener('abort', this);
    if (this.#progressToken !== undefined) this.#context.progress.delete(this.#progressToken);
  }

  #timeOut(): void {
    const total = this.#alarm.dueAt >= this.#alarm.setAt + this.#maxTotalMs;
    const limit = total ? `${this.#maxTotalMs} ms (maxTotalMs)` : `${this.#timeoutMs} ms (timeoutMs)`;
    this.#stop(new McpwireError('TIMEOUT', `It timed out after ${limit}.`));
  }

  #stop(why: McpwireError): void {
    this.#stopped ??= why;
    this.#interrupt?.(why);
  }
}
