/**
 * A POST that belongs to no session: every modern request (2026-07-28, Streamable HTTP), and legacy ones when the
 * server is `stateless`.
 *
 *   POST tools/call   ->  200 application/json     {the response}
 *                     or  200 text/event-stream    data: {progress} … data: {the response}
 *
 * There is no dispatcher, since the ids of different callers collide, and there are no event ids, since nothing can
 * be resumed. A modern client cancels by closing the connection. A legacy one that disconnects has cancelled nothing.
 */
import { answer, Incoming } from '../../jsonrpc/dispatcher.ts';
import { encodeResponse, errorResponse, McpwireError, METHOD_NOT_FOUND } from '../../jsonrpc/errors.ts';
import { isRequest } from '../../jsonrpc/messages.ts';
import type { Message, Notification, Request, Response } from '../../jsonrpc/messages.ts';
import type { Cancel, Route } from '../../jsonrpc/transport.ts';
import { MISSING_CAPABILITY, UNSUPPORTED_VERSION } from '../../protocol/meta.ts';
import type { Revision } from '../../protocol/revisions.ts';
import type { Caller } from '../../protocol/serving.ts';
import { formatEvent } from '../../wire/sse-writer.ts';
import { answerBatch, Malformed, underRevision } from '../frames.ts';
import type { Batch } from '../frames.ts';
import type { Reply } from '../http/server-reply.ts';
import type { Site } from '../http/server-site.ts';

const MODERN_STATUS = new Map([
  [METHOD_NOT_FOUND, 404],
  [MISSING_CAPABILITY, 400],
  [UNSUPPORTED_VERSION, 400],
]);

export class StatelessPosts {
  readonly #site: Site;
  /** By peer, which with no session is the principal, or failing that the address. */
  readonly #inFlight = new Map<string | undefined, number>();

  constructor(site: Site) {
    this.#site = site;
  }

  async modern(reply: Reply, request: Request): Promise<void> {
    const { listens, limits, service } = this.#site;
    const route = new PlainAnswer(reply, limits.keepAliveMs);
    const incoming = new CancelledByClosing({ route, principal: reply.principal, listens }, reply);
    reply.whenAbandoned = (reason) => {
      route.finish(errorResponse(request.id, reason));
      incoming.abort(new McpwireError('CLOSED', reason));
    };
    // A listen is as long-lived as a session, and is counted as one.
    const listening = request.method === 'subscriptions/listen';
    if (listening) this.#site.requireVacancy();
    const response = await (listening
      ? answer(service.answer, request, incoming)
      : this.#answer(reply, request, incoming));
    incoming.answered = true;
    route.finish(response, response && 'error' in response ? MODERN_STATUS.get(response.error.code) : 200);
  }

  async legacy(reply: Reply, posted: Message | Batch, revision: Revision): Promise<void> {
    const frame = underRevision(posted, revision);
    if (frame instanceof Malformed) return reply.respond(frame.response(revision), 400);
    const route = new PlainAnswer(reply, this.#site.limits.keepAliveMs);
    const incoming = new Incoming<Caller>({ route, principal: reply.principal, revision });
    reply.whenAbandoned = (reason) => {
      route.finish(errorResponse(reply.requestId, reason));
      incoming.abort(new McpwireError('CLOSED', reason));
    };

    if (Array.isArray(frame)) {
      const deliver = (message: Message): Promise<Response | undefined> | undefined =>
        isRequest(message) ? this.#answer(reply, message, incoming) : undefined;
      const responses = await answerBatch(frame, deliver);
      return responses ? route.finish(responses) : reply.empty(202);
    }
    return isRequest(frame) ? route.finish(await this.#answer(reply, frame, incoming)) : reply.empty(202);
  }

  async #answer(reply: Reply, request: Request, incoming: Incoming<Caller>): Promise<Response | undefined> {
    const { service, limits } = this.#site;
    const peer = reply.principal?.id ?? reply.request.socket.remoteAddress;
    const others = this.#inFlight.get(peer) ?? 0;
    if (others >= limits.maxInFlight) {
      return errorResponse(
        request.id,
        `More than ${limits.maxInFlight} requests are in flight (maxInFlight); this one was not run.`,
      );
    }
    this.#inFlight.set(peer, others + 1);
    const response = await answer(service.answer, request, incoming);
    const left = (this.#inFlight.get(peer) ?? 1) - 1;
    if (left === 0) this.#inFlight.delete(peer);
    else this.#inFlight.set(peer, left);
    return response;
  }
}

/** The way back for one POST. It becomes a stream at its first notification, or before a proxy would cut it. */
class PlainAnswer implements Route {
  readonly #reply: Reply;

  constructor(reply: Reply, silentMs: number) {
    this.#reply = reply;
    reply.whenSilent = { ms: silentMs, run: () => reply.write('') };
  }

  async notify(notification: Notification): Promise<void> {
    this.#reply.write(formatEvent(JSON.stringify(notification)));
    await this.#reply.room();
  }

  call({ method }: Request): Cancel {
    throw new McpwireError('UNSUPPORTED', `With no session, the answer to ${method} could not find its way back.`);
  }

  /** Takes a response, those of a batch as text, or nothing if the request was cancelled. */
  finish(response: Response | string | undefined, status?: number): void {
    const reply = this.#reply;
    if (response === undefined) return reply.end();
    if (!reply.streaming)
      return typeof response === 'string' ? reply.json(200, response) : reply.respond(response, status);
    reply.write(formatEvent(typeof response === 'string' ? response : encodeResponse(response)));
    reply.end();
  }
}

/** Watches the connection only for a handler that looks at its signal. */
class CancelledByClosing extends Incoming<Caller> {
  answered = false;
  readonly #reply: Reply;
  #watching = false;

  constructor(caller: Caller, reply: Reply) {
    super(caller);
    this.#reply = reply;
  }

  override get signal(): AbortSignal {
    const { response } = this.#reply;
    const cancel = (): void => {
      if (!this.answered) this.abort(new McpwireError('ABORTED', 'The client closed the connection.'));
    };
    if (response.destroyed) cancel();
    else if (!this.#watching) response.once('close', cancel);
    this.#watching = true;
    return super.signal;
  }
}
