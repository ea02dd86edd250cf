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
import { errorResponse, McpwireError, METHOD_NOT_FOUND } from '../../jsonrpc/errors.ts';
import { isRequest, type Message, type Request, type Response } from '../../jsonrpc/messages.ts';
import type { Route } from '../../jsonrpc/transport.ts';
import { MISSING_CAPABILITY, UNSUPPORTED_VERSION } from '../../protocol/meta.ts';
import type { Revision } from '../../protocol/revisions.ts';
import type { Caller } from '../../protocol/server-seam.ts';
import { formatEvent } from '../../wire/sse-writer.ts';
import { answerFrame, type Batch, type Deliver } from '../server-frames.ts';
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
    const { listens, service } = this.#site;
    const incoming = new CancelledByClosing({ route: routeOf(reply), principal: reply.principal, listens }, reply);
    this.#attend(reply, incoming);
    // A listen is as long-lived as a session, and is counted as one.
    const listening = request.method === 'subscriptions/listen';
    if (listening) this.#site.requireVacancy();
    const response = await (listening
      ? answer(service.answer, request, incoming)
      : this.#answer(reply, request, incoming));
    incoming.answered = true;
    reply.finish(response, response && 'error' in response ? MODERN_STATUS.get(response.error.code) : 200);
  }

  async legacy(reply: Reply, frame: Message | Batch, revision: Revision): Promise<void> {
    const incoming = new Incoming<Caller>({ route: routeOf(reply), principal: reply.principal, revision });
    this.#attend(reply, incoming);
    const deliver: Deliver = (message) => (isRequest(message) ? this.#answer(reply, message, incoming) : undefined);
    const response = await answerFrame(frame, deliver);
    if (response) reply.finish(response);
    else reply.empty(202);
  }

  /** A silent call becomes a stream before a proxy would cut it, and one that outlasts a shutdown fails. */
  #attend(reply: Reply, incoming: Incoming<Caller>): void {
    reply.silentMs = this.#site.limits.keepAliveMs;
    reply.whenSilent = () => reply.write('');
    reply.whenAbandoned = (reason) => {
      reply.finish(errorResponse(reply.requestId, reason));
      incoming.abort(new McpwireError('CLOSED', reason));
    };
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

function routeOf(reply: Reply): Route {
  return {
    async notify(notification) {
      reply.write(formatEvent(JSON.stringify(notification)));
      await reply.room();
    },
    call({ method }) {
      throw new McpwireError('UNSUPPORTED', `With no session, the answer to ${method} could not find its way back.`);
    },
  };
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
    const cancel = (): void => {
      if (!this.answered) this.abort(new McpwireError('ABORTED', 'The client closed the connection.'));
    };
    if (this.#reply.gone) cancel();
    else if (!this.#watching) void this.#reply.closed.then(cancel);
    this.#watching = true;
    return super.signal;
  }
}
