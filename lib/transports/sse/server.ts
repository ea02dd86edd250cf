/**
 * Server end of HTTP+SSE (2024-11-05, Transports, "HTTP with SSE").
 *
 *   GET  /sse               ->  event: endpoint   data: ?sessionId=…
 *   POST /sse?sessionId=…   ->  202, no answer
 *   (on the GET stream)     ->  event: message    data: {the answer}
 *
 * The endpoint is only a query, so it keeps whatever host and path prefix the client used. The stream is the session,
 * and stays on the replica that opened it; a POST that lands on another travels there over the store's bus.
 */
import { isRequest } from '../../jsonrpc/messages.ts';
import type { Principal } from '../../protocol/principal.ts';
import { findRevision, HEADERLESS_REVISION } from '../../protocol/revisions.ts';
import { storeFailed } from '../../protocol/server-seam.ts';
import type { Store } from '../../store/contract.ts';
import { SSE_TYPE } from '../../wire/header-values.ts';
import { formatEvent } from '../../wire/sse-writer.ts';
import { Malformed, messagesIn, parseFrame } from '../server-frames.ts';
import { accepts, readBody } from '../http/server-body.ts';
import { Refusal } from '../http/server-reply.ts';
import { newSessionId, type Site, type Visit } from '../http/server-site.ts';

/** Each POST has its own token, which may have more scopes than the one that opened the stream. */
interface Posted {
  readonly frame: string;
  readonly principal: Principal | undefined;
}

export class SseEnd {
  readonly #site: Site;
  readonly #inboxes = new Map<string, (posted: Posted) => void>();

  constructor(site: Site) {
    this.#site = site;
  }

  serve(visit: Visit): Promise<void> {
    const { method } = visit.reply.request;
    if (method === 'GET') return this.#stream(visit);
    if (method === 'POST') return this.#post(visit);
    throw new Refusal(405, 'This is an HTTP+SSE endpoint, which takes GET and POST.', { allow: 'GET, POST' });
  }

  async #stream({ reply }: Visit): Promise<void> {
    if (!accepts(reply.header('accept'), SSE_TYPE)) throw new Refusal(406, `Accept must allow ${SSE_TYPE}.`);
    const id = await newSessionId();
    const address = addressOf(id, reply.principal);
    const unsubscribe = await this.#site.store
      .subscribe(address, (posted) => {
        // If posts may have been lost, their calls would hang. Ending the stream fails them.
        if (posted === undefined) reply.cut();
        else this.#inboxes.get(address)?.(JSON.parse(posted) as Posted);
      })
      .catch(storeFailed);

    const duplex = {
      principal: reply.principal,
      run: (onFrame: (frame: string) => void) => {
        this.#inboxes.set(address, ({ frame, principal }) => {
          duplex.principal = principal;
          onFrame(frame);
        });
        reply.write(formatEvent(`?sessionId=${id}`, { event: 'endpoint' }));
        return reply.closed;
      },
      send(frame: string): undefined {
        reply.write(formatEvent(frame, { event: 'message' }));
      },
      room: () => reply.room(),
      close: async () => reply.end(),
    };
    try {
      this.#site.requireVacancy();
      await this.#site.serve(duplex);
    } finally {
      this.#inboxes.delete(address);
      unsubscribe();
    }
  }

  async #post(visit: Visit): Promise<void> {
    const { reply, parsedBody } = visit;
    const { limits } = this.#site;
    const id = /[?&]sessionId=([^&]+)/.exec(reply.request.url ?? '')?.[1];
    if (!id)
      throw new Refusal(400, 'This is an HTTP+SSE endpoint: GET it first, then POST to the endpoint that it names.');

    const text = await readBody(reply, limits, parsedBody);
    const frame = parseFrame(text, limits);
    if (frame instanceof Malformed) {
      if (frame.substitute) await this.#deliver(id, JSON.stringify(frame.substitute), reply.principal);
      const revision = findRevision(reply.header('mcp-protocol-version')) ?? HEADERLESS_REVISION;
      return reply.respond(frame.response(revision), 400);
    }
    reply.requestId = !Array.isArray(frame) && isRequest(frame) ? frame.id : undefined;
    this.#site.admit(visit, messagesIn(frame));
    await this.#deliver(id, text, reply.principal);
    reply.empty(202);
  }

  async #deliver(id: string, frame: string, principal: Principal | undefined): Promise<void> {
    const address = addressOf(id, principal);
    const inbox = this.#inboxes.get(address);
    if (inbox) return inbox({ frame, principal });

    const { store } = this.#site;
    await requireReachable(store);
    const posted: Posted = { frame, principal: principal && { ...principal, revoked: undefined } };
    const heard = await store.publish(address, JSON.stringify(posted)).catch(() => {
      throw new Refusal(500, "The server's store failed while passing the message on.");
    });
    if (!heard) throw new Refusal(404, 'Session not found: its stream has ended.');
  }
}

/** A 503 invites the client to send again, so only a harmless read may cause one: a failed publish may have arrived. */
async function requireReachable(store: Store): Promise<void> {
  await store.hasLease('').catch(storeFailed);
}

/** The owner is part of the address, so to another principal the session does not exist. */
function addressOf(id: string, owner: Principal | undefined): string {
  return JSON.stringify(['sse', id, owner?.id]);
}
