/**
 * Server end of WebSocket. No revision defines it; this is the common convention (Transports, "Custom Transports").
 *
 *   GET /mcp   Upgrade: websocket, Sec-WebSocket-Protocol: mcp   ->  101
 *   one message per text frame, in both directions and in either era
 *
 * The upgrade passes the same guards as any request. Its token stands for the life of the socket, which therefore
 * ends when the token does.
 */
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import type { WebSocket, WebSocketServer } from 'ws';
import type { Principal } from '../../protocol/principal.ts';
import { BoundedOutbox } from '../server-backlog.ts';
import { hasLapsed, type Reply } from '../http/server-reply.ts';
import type { Site } from '../http/server-site.ts';

const GOING_AWAY = 1001;
const POLICY_VIOLATION = 1008;
const CLOSE_TIMEOUT_MS = 500;
/** A peer from which nothing has come for this many pings has vanished. */
const MAX_UNANSWERED_PINGS = 4;

export class WebSocketEnd {
  readonly #site: Site;
  #upgrader: WebSocketServer | undefined;

  constructor(site: Site) {
    this.#site = site;
  }

  /** `reply` is for refusing the upgrade, and has no part in it. */
  upgrade({ request, response, principal }: Reply, socket: Socket, head: Buffer): void {
    this.#site.requireVacancy();
    response.detachSocket(socket);
    this.#upgrader ??= this.#createUpgrader();
    this.#upgrader.handleUpgrade(request, socket, head, (webSocket) => void this.#serve(webSocket, socket, principal));
  }

  #createUpgrader(): WebSocketServer {
    const ws = createRequire(import.meta.url)('ws') as typeof import('ws');
    const options = {
      noServer: true,
      clientTracking: false,
      maxPayload: this.#site.limits.maxMessageBytes,
      closeTimeout: CLOSE_TIMEOUT_MS,
      handleProtocols: (offered: Set<string>) => offered.has('mcp') && 'mcp',
    };
    return new ws.WebSocketServer(options);
  }

  async #serve(webSocket: WebSocket, socket: Socket, principal: Principal | undefined): Promise<void> {
    const { limits, chores } = this.#site;
    const outbox = new BoundedOutbox(socket, limits.maxUnsentBytes, () => webSocket.terminate());
    const closed = new Promise<void>((resolve) => webSocket.once('close', () => resolve()));
    // ws has already closed the socket with the right code, such as 1009 for a message past the limit.
    webSocket.on('error', () => {});

    function usable(): boolean {
      if (hasLapsed(principal)) webSocket.close(POLICY_VIOLATION, 'The token has expired or was revoked.');
      return webSocket.readyState === webSocket.OPEN;
    }
    const beat = heartbeat(webSocket, socket, limits.keepAliveMs);
    function chore(now: number): void {
      if (usable()) beat(now);
    }

    chores.add(chore);
    await this.#site.serve({
      principal,
      run(onFrame) {
        webSocket.on('message', (data: Buffer) => usable() && onFrame(data.toString()));
        return closed;
      },
      send(frame) {
        if (!usable() || !outbox.admits(frame)) return;
        outbox.join();
        webSocket.send(frame);
      },
      room: () => outbox.room(),
      close() {
        webSocket.close(GOING_AWAY, 'The server is shutting down.');
        return closed;
      },
    });
    chores.delete(chore);
  }
}

/** Any byte counts as a sign of life, since a pong has to wait behind a long message. */
function heartbeat(webSocket: WebSocket, socket: Socket, intervalMs: number): (now: number) => void {
  let lastAt = performance.now();
  let bytesRead = socket.bytesRead;
  let unanswered = 0;
  return (now) => {
    if (now - lastAt < intervalMs) return;
    unanswered = socket.bytesRead === bytesRead ? unanswered + 1 : 0;
    lastAt = now;
    bytesRead = socket.bytesRead;
    if (unanswered > MAX_UNANSWERED_PINGS) webSocket.terminate();
    else webSocket.ping();
  };
}
