/** What the parts of one client share, for as long as the client lives and across its connections. */
import { EventEmitter, setMaxListeners } from 'node:events';
import { McpwireError, messageOf, restate, RpcError, type Outcome } from '../jsonrpc/errors.ts';
import { InFlight } from '../jsonrpc/in-flight.ts';
import type { Notification } from '../jsonrpc/messages.ts';
import type { LogLevel, Progress } from '../protocol/types.ts';
import { Secrets } from '../wire/redaction.ts';
import { printable } from '../wire/text.ts';
import { Clock } from './clock.ts';
import type { Connection } from './connection.ts';
import { Events } from './events.ts';
import { Answerer } from './answerer.ts';
import type { Settings } from './settings.ts';

/** What a connection tells the parts that outlive it. */
interface Signals {
  notification: [notification: Notification];
  /** Notifications may have been missed. */
  gap: [cause: string];
  /** A modern listen ended while it was still wanted. */
  unheard: [];
  broken: [connection: Connection, cause: McpwireError];
}

export class Context {
  readonly settings: Settings;
  readonly secrets = new Secrets();
  readonly clock = new Clock();
  readonly events = new Events((text) => this.secrets.redact(text));
  readonly signals = new EventEmitter<Signals>();
  readonly answerer: Answerer;
  /** Who is told of progress, by token. */
  readonly progress = new InFlight<number, { progressed(progress: Progress): void }>();
  /** Aborted when the client closes. */
  readonly lifetime = new AbortController();
  /** The target, as errors may show it. */
  target = 'the server';
  logLevel: LogLevel | undefined;
  /** Present during a connect or reconnect, whose requests share one allowance of authorizations. */
  opening: { renewals: number } | undefined;

  constructor(settings: Settings) {
    this.settings = settings;
    this.answerer = new Answerer(settings, this.clock);
    setMaxListeners(0, this.lifetime.signal);
  }

  /** Restates a failure for the caller: saying what failed, in printable text, with no credential. */
  failure(what: string, error: unknown, outcome?: Outcome): McpwireError | RpcError {
    const message = printable(this.secrets.redact(`${what}: ${messageOf(error)}`));
    if (error instanceof RpcError) return new RpcError(error.code, message, this.#redactData(error.data));
    if (!(error instanceof McpwireError)) {
      return new McpwireError('CONNECTION_LOST', message, { outcome: 'unknown', cause: error });
    }
    return restate(error, { message, outcome });
  }

  #redactData(data: unknown): unknown {
    const redact = (_key: string, value: unknown): unknown =>
      typeof value === 'string' ? this.secrets.redact(value) : value;
    return data === undefined ? undefined : JSON.parse(JSON.stringify(data, redact));
  }
}
