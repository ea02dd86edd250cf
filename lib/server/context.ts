/**
 * What a handler is given beside its arguments. Every member that costs anything is made on first use, since most
 * handlers use none.
 */
import type { Incoming } from '../jsonrpc/dispatcher.ts';
import { isId } from '../jsonrpc/messages.ts';
import type { JsonObject, Request } from '../jsonrpc/messages.ts';
import { metaOf } from '../protocol/meta.ts';
import type { Principal } from '../protocol/principal.ts';
import type { ProtocolVersion, Revision } from '../protocol/revisions.ts';
import type { Caller } from '../protocol/serving.ts';
import { LOG_LEVELS } from '../protocol/types.ts';
import type { ClientCapabilities, LogLevel } from '../protocol/types.ts';
import type { Context } from './definitions.ts';
import { Questions } from './input.ts';

/** What the client has said of itself: once in `initialize`, or in this request's `_meta`. */
export interface Terms {
  readonly revision: Revision;
  readonly clientCapabilities: ClientCapabilities;
  /** The least severe level that it wants; undefined for no logs. */
  readonly logLevel: LogLevel | undefined;
}

export class RequestContext implements Context {
  readonly revision: Revision;
  readonly clientCapabilities: ClientCapabilities;
  /** Set when the response is ready. Nothing about a request may be sent after it. */
  answered = false;
  readonly #request: Request;
  readonly #incoming: Incoming<Caller>;
  readonly #logLevel: LogLevel | undefined;
  readonly #report: (error: unknown) => void;
  #input: Questions | undefined;
  #progress = -Infinity;

  constructor(request: Request, incoming: Incoming<Caller>, terms: Terms, report: (error: unknown) => void) {
    this.#request = request;
    this.#incoming = incoming;
    this.revision = terms.revision;
    this.clientCapabilities = terms.clientCapabilities;
    this.#logLevel = terms.logLevel;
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

  get input(): Questions {
    return (this.#input ??= new Questions(this.#request));
  }

  get progress(): Context['progress'] {
    return async (progress, total, message) => {
      const progressToken = metaOf(this.#request.params)?.progressToken;
      if (!isId(progressToken) || !Number.isFinite(progress) || progress <= this.#progress) return;
      this.#progress = progress;
      await this.#notify('notifications/progress', { progressToken, progress, total, message });
    };
  }

  get log(): Context['log'] {
    return async (level, data, logger) => {
      if (!LOG_LEVELS.includes(level))
        return this.report(new TypeError(`log takes a level first: ${LOG_LEVELS.join(', ')}.`));
      if (!this.#logLevel || LOG_LEVELS.indexOf(level) < LOG_LEVELS.indexOf(this.#logLevel)) return;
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
