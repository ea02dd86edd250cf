/**
 * One server of a toolset, kept connected for as long as the toolset is open.
 *
 * A client mends its own broken connections. What is left for this file is the time when there is no client: before
 * the first success, and after a client has given up.
 *
 *   connecting -> connected <-> reconnecting
 *        \            ^              /
 *         `------> failed <---------'      tried again, ever more slowly
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, McpwireError, type Client, type ConnectOptions, type Target, type Tool } from '../index.ts';

export interface ServerStatus {
  name: string;
  state: 'connecting' | 'connected' | 'reconnecting' | 'failed' | 'closed';
  /** For its resources, prompts and facts. The toolset closes it. */
  client?: Client;
  /** How many tools it lists, before any filter. */
  toolCount: number;
  /** From the start of the successful attempt until its tools were listed. */
  connectMs?: number;
  /** Why it is not connected. */
  error?: Error;
}

export interface MemberListener {
  toolsChanged(): void;
  warn(cause: string): void;
}

/** Time cures none of these, and a refused authorization that is tried again would open one browser after another. */
const LASTING_FAULTS = ['INVALID_TARGET', 'INVALID_ARGUMENT', 'UNAUTHORIZED'];
/** A connection that lived this long was a recovery, and the next failure starts the backoff afresh. */
const STABLE_MS = 30_000;

export class Member {
  readonly name: string;
  /** Resolves when the first attempt has listed its tools or failed. */
  readonly tried: Promise<void>;
  tools: readonly Tool[] = [];
  #status: Omit<ServerStatus, 'name' | 'toolCount'> = { state: 'connecting' };
  #markTried!: () => void;
  readonly #listener: MemberListener;
  readonly #closing = new AbortController();
  readonly #running: Promise<void>;

  constructor(name: string, target: Target, options: ConnectOptions, listener: MemberListener) {
    this.name = name;
    this.#listener = listener;
    this.tried = new Promise((resolve) => (this.#markTried = resolve));
    this.#running = this.#keepConnected(target, { ...options, signal: this.#closing.signal });
  }

  get status(): ServerStatus {
    return { name: this.name, toolCount: this.tools.length, ...this.#status };
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#running;
    this.#status = { state: 'closed' };
    this.tools = [];
    this.#markTried();
  }

  async #keepConnected(target: Target, options: ConnectOptions): Promise<void> {
    const { signal } = this.#closing;
    const { reconnect = true } = options;
    const backoff = typeof reconnect === 'object' ? reconnect : {};
    const { initialDelayMs = 500, maxDelayMs = 30_000, maxAttempts = reconnect ? Infinity : 1 } = backoff;

    for (let failures = 1; !signal.aborted; failures++) {
      const started = performance.now();
      const error = await this.#serve(target, options).catch((thrown: Error) => thrown);
      if (signal.aborted) return;
      if (this.#status.client && performance.now() - started > STABLE_MS) failures = 1;
      this.#fail(error ?? new McpwireError('CLOSED', 'The connection was closed.'));
      if (failures >= maxAttempts || (error instanceof McpwireError && LASTING_FAULTS.includes(error.code))) return;

      // The jitter keeps a fleet of agents from returning to a server all at once.
      const delayMs = Math.min(maxDelayMs, initialDelayMs * 2 ** (failures - 1)) * (1 + Math.random() / 4);
      const askedMs = (error instanceof McpwireError && error.retryAfterMs) || 0;
      await sleep(Math.min(Math.max(delayMs, askedMs), 2 ** 31 - 1), undefined, { signal }).catch(() => {});
    }
  }

  /** The life of one client. Gives what ended it. */
  async #serve(target: Target, options: ConnectOptions): Promise<Error | undefined> {
    const started = performance.now();
    const { signal } = this.#closing;
    const client = await connect(target, options);
    const close = (): void => void client.close();
    signal.addEventListener('abort', close);
    try {
      let announced: Tool[] | undefined;
      client.on('warning', ({ message }) => this.#listener.warn(message));
      client.on('toolsChanged', (tools) => {
        announced = tools;
        if (this.#status.client === client) this.#setTools(tools);
      });
      const ended = this.#followState(client);
      const listed = await client.listTools({ signal });

      this.#status = { state: 'connected', client, connectMs: Math.round(performance.now() - started) };
      // A server that adds tools as it starts may have announced a newer list while the first was on its way.
      this.#setTools(announced ?? listed);
      this.#markTried();
      return await ended;
    } finally {
      signal.removeEventListener('abort', close);
      await client.close();
    }
  }

  #followState(client: Client): Promise<Error | undefined> {
    return new Promise((resolve) => {
      client.on('state', (state, error) => {
        if (state === 'closed') return resolve(error);
        if (this.#status.client !== client) return;
        this.#status = { state, client, connectMs: this.#status.connectMs, ...(error && { error }) };
        if (state === 'reconnecting' && error) this.#listener.warn(error.message);
      });
    });
  }

  #fail(error: Error): void {
    const isNews = this.#status.error?.message !== error.message;
    this.#status = { state: 'failed', error };
    this.#setTools([]);
    if (isNews) this.#listener.warn(error.message);
    this.#markTried();
  }

  #setTools(tools: readonly Tool[]): void {
    if (tools.length === 0 && this.tools.length === 0) return;
    this.tools = tools;
    this.#listener.toolsChanged();
  }
}
