/**
 * Assembles a server and the three network ends into one request handler. Every request takes the same way in:
 *
 *   its path  ->  Host and Origin  ->  its token  ->  /mcp  Streamable HTTP, or the WebSocket upgrade
 *                                                     /sse  HTTP+SSE
 */
import { ServerResponse, type IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Limits } from '../protocol/server-limits.ts';
import { BearerGuard, METADATA_PATH, type BearerOptions, type Place } from '../transports/http/server-bearer.ts';
import { answerPreflight, OriginGuard, type OriginOptions } from '../transports/http/server-origin.ts';
import { Refusal, Reply } from '../transports/http/server-reply.ts';
import { Site } from '../transports/http/server-site.ts';
import { SseEnd } from '../transports/sse/server.ts';
import { StreamableHttpEnd } from '../transports/streamable-http/server.ts';
import { WebSocketEnd } from '../transports/websocket/server.ts';
import type { Server } from './definitions.ts';
import { catalogOf, startService, type StoreOption } from './service.ts';

export interface HandlerOptions extends Partial<Limits>, StoreOption, OriginOptions, BearerOptions {
  /** Serve legacy Streamable HTTP clients with no session. They then get no notifications of changes, logs or questions. */
  readonly stateless?: boolean | undefined;
  /** The path before `/mcp` and `/sse`. Without it `createHandler` takes any, and `listen` none. */
  readonly prefix?: string | undefined;
}

export interface HttpHandler {
  /** The third argument is Express's `next`, for paths that are not ours, or the body if it has been parsed. */
  (request: IncomingMessage, response: ServerResponse, nextOrBody?: unknown): void;
  /** For the server's `upgrade` event. Returns false, having touched nothing, if it is not a WebSocket to `/mcp`. */
  upgrade(this: void, request: IncomingMessage, socket: Duplex, head: Buffer): boolean;
  /** Refuses new work, gives calls `shutdownMs` to finish, then ends every stream and socket. */
  close(this: void): Promise<void>;
}

/** What Express adds to a request. */
type FrameworkRequest = IncomingMessage & { originalUrl?: string; body?: unknown };

export function createHandler(server: Server, options: HandlerOptions = {}): HttpHandler {
  const catalog = catalogOf(server);
  const prefix = options.prefix?.replace(/^\/*/, '/').replace(/\/+$/, '');
  const origins = new OriginGuard(options);
  const bearer = options.verifyToken && new BearerGuard(options.verifyToken, options, origins, catalog.report);
  if (!bearer && (options.scopes ?? options.authorizationServers)) {
    throw new TypeError('scopes and authorizationServers protect nothing without verifyToken.');
  }
  const running = startService(catalog, options);
  const site = new Site(running, bearer);
  const ends = { mcp: new StreamableHttpEnd(site, !options.stateless), sse: new SseEnd(site) };
  const webSockets = new WebSocketEnd(site);

  function locate(request: FrameworkRequest): (Place & { metadata: boolean }) | undefined {
    const place = placeOf(request.originalUrl ?? request.url ?? '', prefix);
    return place?.metadata && !bearer?.publishes ? undefined : place;
  }

  async function serve(reply: Reply, place: ReturnType<typeof locate>, parsedBody: unknown): Promise<void> {
    site.replies.add(reply);
    try {
      origins.check(reply);
      if (!place)
        throw new Refusal(404, `Not found. MCP is served at ${prefix ?? ''}/mcp, and HTTP+SSE at ${prefix ?? ''}/sse.`);
      if (reply.request.method === 'OPTIONS') return answerPreflight(reply);
      if (place.metadata) return bearer?.publish(reply, place);
      if (bearer) await bearer.authenticate(reply, place);
      await ends[place.endpoint].serve({ reply, place, parsedBody });
      if (!reply.response.writableFinished) await reply.closed;
    } catch (error) {
      reply.refuse(error);
    } finally {
      site.replies.delete(reply);
    }
  }

  function handle(request: FrameworkRequest, response: ServerResponse, nextOrBody?: unknown): void {
    const place = locate(request);
    const next = typeof nextOrBody === 'function' ? nextOrBody : undefined;
    if (next && !place) next();
    else
      void serve(new Reply(request, response, site.limits), place, next ? request.body : (nextOrBody ?? request.body));
  }

  async function admitUpgrade(reply: Reply, place: Place, socket: Socket, head: Buffer): Promise<void> {
    try {
      origins.check(reply);
      if (bearer) await bearer.authenticate(reply, place);
      webSockets.upgrade(reply, socket, head);
    } catch (error) {
      reply.refuse(error);
      socket.destroySoon();
    }
  }

  function upgrade(request: IncomingMessage, duplex: Duplex, head: Buffer): boolean {
    const place = locate(request);
    if (place?.endpoint !== 'mcp' || place.metadata || request.headers.upgrade?.toLowerCase() !== 'websocket')
      return false;
    // Node gives an upgrade no response and its socket no error listener. With these it is refused like any request.
    const socket = (duplex as Socket).on('error', () => {});
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    try {
      response.assignSocket(socket);
      void admitUpgrade(new Reply(request, response, site.limits), place, socket, head);
    } catch {
      // It was pipelined behind a request that is still being answered.
      socket.destroy();
    }
    return true;
  }

  let closed: Promise<void> | undefined;
  async function close(): Promise<void> {
    await site.close();
    ends.mcp.close();
    await running.stop();
  }
  return Object.assign(handle, { upgrade, close: () => (closed ??= close()) });
}

/** Resource metadata is found at the root (RFC 9728) and under the prefix: an endpoint's path with one part added. */
function placeOf(url: string, requiredPrefix: string | undefined): (Place & { metadata: boolean }) | undefined {
  const [fullPath = ''] = url.split('?', 1);
  const metadata = fullPath.includes(METADATA_PATH);
  const path = fullPath === METADATA_PATH ? `${requiredPrefix ?? ''}/mcp` : fullPath.replace(METADATA_PATH, '');
  const [, prefix, endpoint] = /^(|\/.*)\/(mcp|sse)\/?$/.exec(path) ?? [];
  if (prefix === undefined || prefix !== (requiredPrefix ?? prefix)) return undefined;
  return { prefix, endpoint: endpoint === 'sse' ? 'sse' : 'mcp', metadata };
}
