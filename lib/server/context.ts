/**
 * What a handler is given beside its arguments. Every member that costs anything is made on first use, since most
 * handlers use none.
 */
import type { Incoming } from '../jsonrpc/dispatcher.ts';
import { isId, type JsonObject, type Request } from '../jsonrpc/messages.ts';
import { metaOf } from '../protocol/meta.ts';
import type { Principal } from '../protocol/principal.ts';
import type { ProtocolVersion, Revision } from '../protocol/revisions.ts';
import type { Caller } from '../protocol/server-seam.ts';
import { LOG_LEVELS, type ClientCapabilities } from '../protocol/types.ts';
import type { HandlerContext } from './definitions.ts';
import { PendingInput, type Terms } from './input.ts';

export class RequestContext implements HandlerContext {
  readonly revision: Revision;
  readonly clientCapabilities: ClientCapabilities;
  /** Set when the response is ready. Nothing about a request may be sent after it. */
  answered = false;
  readonly #request: Request;
  readonly #incoming: Incoming<Caller>;
  readonly #terms: Terms;
  readonly #report: (error: unknown) => void;
  #input: PendingInput | undefined;
  #progress = -Infinity;

  constructor(request: Request, incoming: Incoming<Caller>, terms: Terms, report: (error: unknown) => void) {
    this.#request = request;
    this.#incoming = incoming;
    this.revision = terms.revision;
    this.clientCapabilities = terms.clientCapabilities;
    this.#terms = terms;
    this.#report = report;
  }

  get signal(): AbortSignal {
    return this.#incoming.signal;
  }

  get principal(): Principal | undefined {
    return this.#incoming.arrival.principal;
  }

  get protocolVersion(): ProtocolVersion {
    return this.revision.version;
  }

  get input(): PendingInput {
    return (this.#input ??= new PendingInput(this.#terms));
  }

  get progress(): HandlerContext['progress'] {
    return async (progress, total, message) => {
      const progressToken = metaOf(this.#request.params)?.progressToken;
      if (!isId(progressToken) || !Number.isFinite(progress) || progress <= this.#progress) return;
      this.#progress = progress;
      await this.#notify('notifications/progress', { progressToken, progress, total, message });
    };
  }

  get log(): HandlerContext['log'] {
    return async (level, data, logger) => {
      if (!LOG_LEVELS.includes(level))
        return this.report(new TypeError(`log takes a level first: ${LOG_LEVELS.join(', ')}.`));
      const { logLevel } = this.#terms;
      if (!logLevel || LOG_LEVELS.indexOf(level) < LOG_LEVELS.indexOf(logLevel)) return;
      await this.#notify('notifications/message', { level, logger, data: data ?? null });
    };
  }

  /** A handler that stops because it was aborted has done nothing wrong. */
  report(error: unknown): void {
    if (!this.#incoming.aborted) this.#report(error);
  }

  /** Never rejects, since a handler need not await it. */
  async #notify(method: string, params: JsonObject): Promise<void> {
    if (this.answered || this.#incoming.aborted) return;
    await this.#incoming.arrival.route.notify({ jsonrpc: '2.0', method, params }).catch(this.#report);
  }
}
