/**
 * Server end of WebSocket. No revision defines it; this is the common convention (Transports, "Custom Transports").
 *
 *   GET /mcp   Upgrade: websocket, Sec-WebSocket-Protocol: mcp   ->  101
 *   one message per text frame, in both directions and in either era
 *
 * The upgrade passes the same guards as any request. Its token stands for the life of the socket, which therefore
 * ends when the token does.
 */
import type { ServerOptions, WebSocket } from 'ws';
import { isExpiredOrRevoked } from '../../protocol/principal.ts';
import { TOKEN_ENDED } from '../../protocol/refusals.ts';
import type { Connections } from '../http/server-connections.ts';
import type { Reply } from '../http/server-reply.ts';
import { Backlog } from '../server-backlog.ts';
import type { Limits } from '../server-limits.ts';
import type { ServerState } from '../server-state.ts';
import { Hold, SMALL_BYTES } from '../server-usage.ts';

const SUBPROTOCOL = 'mcp';
const GOING_AWAY = 1001;
const POLICY_VIOLATION = 1008;
const TRY_AGAIN_LATER = 1013;
const MADE_ROOM = 'This idle connection made room for a newer one (maxSessionsPerPrincipal).';
const CONTROL_FRAME_HEADER_BYTES = 6;
const AS_TEXT = { binary: false };
const CLOSE_TIMEOUT_MS = 500;
/** A peer from which nothing has come for this many pings is gone. */
const MAX_UNANSWERED_PINGS = 4;

/** The connection under a WebSocket. */
export interface UpgradedSocket {
  readonly bytesRead: number;
  /** The listener is called for each chunk, before ws reads it. */
  onData(listener: (chunk: Uint8Array) => void): void;
  /** Joins the writes of one tick, and gives the frame in the form in which it is best kept until it is sent. */
  prepare(frame: string): string | Uint8Array;
  room(): Promise<void> | undefined;
}

export function webSocketOptions({ maxMessageBytes }: Limits): ServerOptions {
  const options = {
    noServer: true,
    clientTracking: false,
    maxPayload: maxMessageBytes,
    closeTimeout: CLOSE_TIMEOUT_MS,
    handleProtocols: (offered: Set<string>) => offered.has(SUBPROTOCOL) && SUBPROTOCOL,
  };
  return options;
}

/** Serves until the socket closes. `upgrade` is the request that opened it. */
export async function serveWebSocket(
  webSocket: WebSocket,
  socket: UpgradedSocket,
  upgrade: Reply,
  connections: Connections,
  { limits, usage }: ServerState,
): Promise<void> {
  const { principal, callerId } = upgrade;
  const hold = new Hold(usage, callerId);
  const output = {
    get unsent() {
      return webSocket.bufferedAmount;
    },
    destroy: () => webSocket.terminate(),
  };
  const backlog = new Backlog(output, limits.maxUnsentBytes, hold);
  const closed = new Promise<void>((resolve) => webSocket.once('close', () => resolve()));
  // ws has already closed the socket with the right code, such as 1009 for a message past the limit.
  webSocket.on('error', () => {});

  function usable(): boolean {
    if (isExpiredOrRevoked(principal)) webSocket.close(POLICY_VIOLATION, TOKEN_ENDED);
    return webSocket.readyState === webSocket.OPEN;
  }
  const ping = heartbeat(webSocket, socket, limits.keepAliveMs);
  function tick(now: number): void {
    if (usable()) ping(now);
  }

  chargePartialMessages(webSocket, socket, hold);
  connections.timers.add(tick);
  await connections.serveChannel(upgrade, {
    principal,
    callerId,
    headers: upgrade,
    run(onFrame) {
      webSocket.on('message', (data: { toString(): string }) => usable() && onFrame(data.toString()));
      return closed;
    },
    send(frame) {
      if (!usable()) return;
      const { unsent } = output;
      webSocket.send(socket.prepare(frame), AS_TEXT);
      backlog.afterWrite(unsent);
    },
    isClosed: () => webSocket.readyState !== webSocket.OPEN,
    room: () => socket.room(),
    pause: () => webSocket.pause(),
    resume: () => webSocket.resume(),
    close() {
      webSocket.close(GOING_AWAY, connections.closing ? 'The server is shutting down.' : MADE_ROOM);
      return closed;
    },
  });
  connections.timers.delete(tick);
  hold.release();
}

/** ws holds a message until it is whole. Part of one cannot be refused alone, so past a limit the socket closes. */
function chargePartialMessages(webSocket: WebSocket, socket: UpgradedSocket, hold: Hold): void {
  let held = 0;
  socket.onData(({ length }) => {
    // What came before is charged, since this chunk may hold only whole messages.
    const refusal = hold.setInput(held);
    if (refusal && held > SMALL_BYTES) webSocket.close(TRY_AGAIN_LATER, refusal.message);
    held += length;
  });
  webSocket.on('message', () => hold.setInput((held = 0)));
  const discount = ({ length }: Uint8Array): void =>
    void (held = Math.max(0, held - length - CONTROL_FRAME_HEADER_BYTES));
  webSocket.on('ping', discount).on('pong', discount);
}

/** Any byte counts as a sign of life, since a pong has to wait behind a long message. */
function heartbeat(webSocket: WebSocket, socket: UpgradedSocket, intervalMs: number): (now: number) => void {
  let pingedAt = performance.now();
  let bytesRead = socket.bytesRead;
  let unanswered = 0;
  webSocket.on('pong', () => (unanswered = 0));
  return (now) => {
    if (now - pingedAt < intervalMs) return;
    unanswered = socket.bytesRead === bytesRead ? unanswered + 1 : 0;
    pingedAt = now;
    bytesRead = socket.bytesRead;
    if (unanswered > MAX_UNANSWERED_PINGS) webSocket.terminate();
    else webSocket.ping();
  };
}
