/**
 * Client end of WebSocket. No revision defines it; this is the convention that the official SDKs began.
 *
 *   GET /mcp   Upgrade: websocket   Sec-WebSocket-Protocol: mcp   ->  101
 *   one message per text frame, both ways
 *
 * The socket is the connection: when it closes or stops answering pings, so does this transport.
 */
import type { Agent, IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { WebSocket } from 'ws';
import { McpwireError } from '../../jsonrpc/errors.ts';
import type { Transport } from '../../jsonrpc/transport.ts';
import { MAX_TIMER_MS } from '../../protocol/backoff.ts';
import { describeUrl } from '../../wire/redaction.ts';
import type { Duplex } from '../channel.ts';
import { clientChannel, tooLarge } from '../client-channel.ts';
import type { Access } from '../http/client-access.ts';
import { proxyFor } from '../http/agent.ts';
import { networkFailure, refusal, type Answer } from '../http/client-answer.ts';
import { assumeSubprotocol } from '../client-leniency.ts';
import type { Link } from '../client-link.ts';
import { Outbox } from '../../platform/node-outbox.ts';

const SUBPROTOCOL = 'mcp';
const CLOSE_WAIT_MS = 1000;
/** A ping waits behind what is being uploaded, so a backlog earns this many beats of patience. */
const BEATS_WITH_BACKLOG = 4;

export interface WebSocketOptions {
  url: URL;
  access: Access;
  heartbeatMs: number;
}

export function webSocketClient(options: WebSocketOptions, link: Link): Transport {
  return clientChannel(new SocketDuplex(options, link), link);
}

class SocketDuplex implements Duplex {
  readonly #options: WebSocketOptions;
  readonly #link: Link;
  #webSocket: WebSocket | undefined;
  #outbox: Outbox | undefined;
  #opening: Promise<void> | undefined;
  #closing = false;

  constructor(options: WebSocketOptions, link: Link) {
    this.#options = options;
    this.#link = link;
  }

  run(onFrame: (frame: string) => void): Promise<void> {
    // As `http:`, so that a redirect's location resolves to the same origin.
    const url = new URL(this.#options.url.href.replace(/^ws/, 'http').replace(/#.*/, ''));
    return new Promise((_resolve, fail) => {
      this.#opening = new Promise((opened) => {
        const upgraded = this.#options.access.request(url, (url, headers) =>
          this.#upgrade(url, headers, onFrame, fail),
        );
        upgraded.then((answer) => (answer.status === 101 ? opened() : fail(this.#refusal(answer))), fail);
      });
    });
  }

  send(frame: string): Promise<void> | undefined {
    if (this.#webSocket?.readyState !== WebSocket.OPEN) {
      return Promise.reject(new McpwireError('CONNECTION_LOST', 'The WebSocket is closing.'));
    }
    this.#link.observe?.({ type: 'send', text: frame });
    this.#outbox?.join();
    this.#webSocket.send(frame);
    return undefined;
  }

  room(): Promise<void> | undefined {
    return this.#outbox ? this.#outbox.room() : this.#opening;
  }

  async close(): Promise<void> {
    this.#closing = true;
    const webSocket = this.#webSocket;
    if (!webSocket || webSocket.readyState === WebSocket.CLOSED) return;
    const timer = setTimeout(() => webSocket.terminate(), CLOSE_WAIT_MS);
    await new Promise((resolve) => webSocket.once('close', resolve).close(1000));
    clearTimeout(timer);
  }

  #refusal(answer: Answer): McpwireError {
    const bareHost = answer.status === 404 && answer.url.pathname === '/';
    return refusal(answer, this.#link, undefined, bareHost ? '. The endpoint is commonly /mcp.' : '');
  }

  async #upgrade(
    url: URL,
    headers: Record<string, string>,
    onFrame: (frame: string) => void,
    fail: (cause: Error) => void,
  ): Promise<Answer> {
    const link = this.#link;
    const agent = await proxyAgent(url, this.#options.access);
    if (this.#closing) throw new McpwireError('CLOSED', 'The transport was closed.');

    const options = { ...this.#options.access.tls, agent, headers, maxPayload: link.maxMessageBytes };
    const webSocket = (this.#webSocket = new WebSocket(url, SUBPROTOCOL, { ...options, perMessageDeflate: false }));
    const exchange = { method: 'GET', url: describeUrl(url) };
    link.observe?.({ type: 'request', ...exchange, headers: { ...headers, 'sec-websocket-protocol': SUBPROTOCOL } });

    return new Promise((resolve, reject) => {
      const answer = ({ statusCode: status = 0, headers }: IncomingMessage): Answer => {
        link.observe?.({ type: 'response', ...exchange, status, headers });
        return { method: 'GET', url, status, headers, body: '' };
      };
      webSocket.on('error', (error) => reject(networkFailure('GET', url, error, 'unsent')));
      webSocket.once('unexpected-response', (_request, response) => {
        resolve(answer(response));
        webSocket.terminate();
      });
      webSocket.once('upgrade', (response) => {
        const upgraded = answer(response);
        assumeSubprotocol(response.headers, SUBPROTOCOL);
        webSocket.once('open', () => {
          this.#listen(webSocket, response.socket, onFrame, fail);
          resolve(upgraded);
        });
      });
    });
  }

  #listen(webSocket: WebSocket, socket: Socket, onFrame: (frame: string) => void, fail: (cause: Error) => void): void {
    const lost = (how: string): void =>
      fail(new McpwireError('CONNECTION_LOST', `The WebSocket ${how}.`, { outcome: 'unknown' }));
    this.#outbox = new Outbox(socket);
    const heartbeat = this.#heartbeat(webSocket, socket, () => {
      lost(`did not answer a ping within ${this.#options.heartbeatMs} ms (heartbeatMs)`);
      webSocket.terminate();
    });

    webSocket.on('message', (data: Buffer) => {
      const text = data.toString();
      this.#link.observe?.({ type: 'receive', text });
      onFrame(text);
    });
    webSocket.on('error', ({ code, message }: NodeJS.ErrnoException) => {
      if (code === 'WS_ERR_UNSUPPORTED_MESSAGE_LENGTH') fail(tooLarge(this.#link));
      else lost(`failed: ${message}`);
    });
    webSocket.on('close', (code, reason) => {
      clearInterval(heartbeat);
      const said = code === 1009 ? "a message was over the server's size limit" : this.#link.quote(reason.toString());
      lost(`closed with code ${code}${said && `: ${said}`}`);
    });
  }

  /** Any byte is a sign of life, so a long download is not taken for silence. */
  #heartbeat(webSocket: WebSocket, socket: Socket, onSilence: () => void): NodeJS.Timeout {
    let bytesRead = -1;
    let silentBeats = 0;
    const beat = (): void => {
      silentBeats = socket.bytesRead === bytesRead ? silentBeats + 1 : 0;
      bytesRead = socket.bytesRead;
      if (silentBeats > (socket.writableLength > 0 ? BEATS_WITH_BACKLOG : 0)) onSilence();
      else webSocket.ping();
    };
    // After a stall of our own, timers run before the socket is read. An immediate runs after.
    return setInterval(() => setImmediate(beat), Math.min(this.#options.heartbeatMs, MAX_TIMER_MS));
  }
}

/** `ws` ignores the proxy variables. */
async function proxyAgent(url: URL, { tls }: Access): Promise<Agent | undefined> {
  const proxy = proxyFor(url);
  if (proxy === undefined) return undefined;
  const { HttpsProxyAgent } = await import('https-proxy-agent');
  return new HttpsProxyAgent(proxy, { ca: tls?.ca });
}
