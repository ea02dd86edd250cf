/**
 * Server end of Streamable HTTP (Transports, "Streamable HTTP"): one endpoint, and two eras on it.
 *
 *   POST a request        ->  200, its response as JSON, or an event stream if there is more to say than that
 *   POST anything else    ->  202
 *   GET, DELETE           ->  a legacy session's streams, and its end
 *
 * This file reads a request and decides whose it is. A modern one stands alone (server-stateless.ts). A legacy one
 * belongs to a session (server-sessions.ts), unless the server keeps none.
 */
import { isRequest, isResponse, type Message } from '../../jsonrpc/messages.ts';
import { isModern, unsupportedVersion } from '../../protocol/envelope.ts';
import { findRevision, HEADERLESS_REVISION, type Revision } from '../../protocol/revisions.ts';
import { JSON_TYPE, SSE_TYPE } from '../../wire/header-values.ts';
import { Malformed, messagesIn, parseFrame, unwantedBatch } from '../server-frames.ts';
import { accepts, readBody } from '../http/server-body.ts';
import { Refusal, type Reply } from '../http/server-reply.ts';
import type { Site, Visit } from '../http/server-site.ts';
import { checkModernRequest } from './server-headers.ts';
import { Sessions } from './server-sessions.ts';
import { StatelessPosts } from './server-stateless.ts';

const USUAL_ACCEPT = `${JSON_TYPE}, ${SSE_TYPE}`;

export class StreamableHttpEnd {
  readonly #site: Site;
  readonly #stateless: StatelessPosts;
  readonly #sessions: Sessions | undefined;

  constructor(site: Site, keepsSessions: boolean) {
    this.#site = site;
    this.#stateless = new StatelessPosts(site);
    this.#sessions = keepsSessions ? new Sessions(site) : undefined;
  }

  serve(visit: Visit): Promise<void> {
    const { reply } = visit;
    const { method } = reply.request;
    if (method === 'POST') return this.#post(visit);

    const sessions = declaredRevision(reply)?.era === 'modern' ? undefined : this.#sessions;
    if (sessions && method === 'DELETE') return sessions.delete(reply);
    if (sessions && method === 'GET') {
      if (!accepts(reply.header('accept'), SSE_TYPE)) throw new Refusal(406, `Accept must allow ${SSE_TYPE}.`);
      return sessions.get(reply);
    }
    const allow = sessions ? 'GET, POST, DELETE' : 'POST';
    throw new Refusal(405, `This endpoint takes ${allow}.`, { allow });
  }

  close(): void {
    this.#sessions?.close();
  }

  async #post(visit: Visit): Promise<void> {
    const { reply, parsedBody } = visit;
    const { limits } = this.#site;
    const accept = reply.header('accept');
    if (accept !== USUAL_ACCEPT && !(accepts(accept, JSON_TYPE) && accepts(accept, SSE_TYPE))) {
      throw new Refusal(406, `Accept must allow both ${JSON_TYPE} and ${SSE_TYPE}.`);
    }

    const frame = parseFrame(await readBody(reply, limits, parsedBody), limits);
    const named = findRevision(reply.header('mcp-protocol-version'));
    if (frame instanceof Malformed) {
      if (frame.substitute && reply.header('mcp-session-id')) await this.#sessions?.forward(reply, frame.substitute);
      return reply.respond(frame.response(named ?? HEADERLESS_REVISION), 400);
    }
    if (Array.isArray(frame)) {
      const revision = this.#sessions && named?.era !== 'modern' ? await this.#sessions.revisionOf(reply) : named;
      if (revision && !revision.batches) return reply.respond(unwantedBatch().response(revision), 400);
    } else {
      reply.requestId = isRequest(frame) ? frame.id : undefined;
      const modern = named?.era === 'modern' || ('params' in frame && isModern(frame.params));
      if (modern) return this.#postModern(visit, frame);
    }

    const revision = declaredRevision(reply) ?? HEADERLESS_REVISION;
    this.#site.admit(visit, messagesIn(frame));
    return this.#sessions ? this.#sessions.post(reply, frame) : this.#stateless.legacy(reply, frame, revision);
  }

  #postModern(visit: Visit, message: Message): Promise<void> | void {
    const { reply } = visit;
    if (isResponse(message)) throw new Refusal(400, 'Under this protocol version a client sends no responses.');
    if (!isRequest(message)) return reply.empty(202);
    checkModernRequest(reply, message, this.#site.service.mirroredBy(message));
    this.#site.admit(visit, [message]);
    return this.#stateless.modern(reply, message);
  }
}

function declaredRevision(reply: Reply): Revision | undefined {
  const version = reply.header('mcp-protocol-version');
  const revision = findRevision(version);
  if (version !== undefined && !revision) throw new Refusal(400, unsupportedVersion(version));
  return revision;
}
