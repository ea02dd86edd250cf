/** A server on a port of its own: `createHandler` in a `node:http` server, bound to loopback unless told otherwise. */
import { once } from 'node:events';
import { createServer as createHttpServer, type IncomingMessage, type Server as HttpServer } from 'node:http';
import { isIPv6, type AddressInfo } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Server } from './definitions.ts';
import { createHandler, type HandlerOptions } from './handler.ts';

export interface ListenOptions extends HandlerOptions {
  /** Default 0: any free port. */
  readonly port?: number | undefined;
  /** Default 127.0.0.1. */
  readonly host?: string | undefined;
}

export interface RunningServer extends AsyncDisposable {
  /** The MCP endpoint, such as `http://127.0.0.1:3000/mcp`. */
  readonly url: string;
  /** Refuses new work, gives calls `shutdownMs` to finish, and leaves nothing open. */
  close(this: void): Promise<void>;
}

/** Longer than clients and proxies keep an idle connection. If the server closed first, it could lose a request. */
const IDLE_CONNECTION_MS = 65_000;

export async function listen(server: Server, options: ListenOptions = {}): Promise<RunningServer> {
  const { port = 0, host = '127.0.0.1', prefix = '', allowedHosts = [] } = options;
  const name = nameOf(host);
  const handler = createHandler(server, { ...options, prefix, allowedHosts: [name, ...allowedHosts] });
  const http = createHttpServer({ keepAliveTimeout: IDLE_CONNECTION_MS }, handler);
  http.on(
    'upgrade',
    (request, socket, head) => handler.upgrade(request, socket, head) || declineUpgrade(http, request, socket, head),
  );
  try {
    await once(http.listen(port, host), 'listening');
  } catch (error) {
    await handler.close();
    throw error;
  }

  let closed: Promise<void> | undefined;
  async function shutDown(): Promise<void> {
    // The port stays open meanwhile: the answer that a call is waiting for may come on a new connection.
    await handler.close();
    const stopped = once(http.close(), 'close');
    http.closeAllConnections();
    await stopped;
  }
  const close = (): Promise<void> => (closed ??= shutDown());
  const path = ['', ...prefix.split('/').filter(Boolean), 'mcp'].join('/');
  return { url: `http://${name}:${(http.address() as AddressInfo).port}${path}`, close, [Symbol.asyncDispose]: close };
}

/** How a client on this machine writes the address. */
function nameOf(host: string): string {
  if (host === '0.0.0.0' || host === '::') return '127.0.0.1';
  return isIPv6(host) ? `[${host}]` : host;
}

/**
 * Serves the request as if it had offered no upgrade. Java's HTTP client offers h2c with every first request, and
 * Node, once it has an `upgrade` listener, takes them all out of HTTP.
 */
function declineUpgrade(http: HttpServer, request: IncomingMessage, socket: Duplex, head: Buffer): void {
  const lines = [`${request.method} ${request.url} HTTP/${request.httpVersion}`];
  for (const [name, values = []] of Object.entries(request.headersDistinct)) {
    if (name !== 'upgrade') lines.push(...values.map((value) => `${name}: ${value}`));
  }
  socket.unshift(Buffer.concat([Buffer.from(`${lines.join('\r\n')}\r\n\r\n`, 'latin1'), head]));
  http.emit('connection', socket);
}
