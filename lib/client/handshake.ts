/**
 * Finds the era that a server speaks (2026-07-28, Basic, "Versioning", on backward compatibility).
 *
 *   server/discover  ->  a result that lists a modern revision, or a modern error   modern
 *                    ->  any other answer, or silence                               initialize
 *                    ->  the server dies                                            start it again, initialize
 *
 * Legacy servers were never told what to do with a request before `initialize`, and do all of these.
 */
import { McpwireError, messageOf, RpcError } from '../jsonrpc/errors.ts';
import { newestRevision, type Revision } from '../protocol/revisions.ts';
import type { Candidate } from './candidates.ts';
import { Connection } from './connection.ts';
import type { Context } from './context.ts';
import type { Era } from './era.ts';
import { initialize, pingWhileIdle } from './legacy.ts';
import { callModern, ModernEra } from './modern.ts';
import { isModernError, judgeError, judgeResult, type Finding } from './probe.ts';

const SILENCE_MS = 3000;

/** One step of a handshake: how it went, and a line that also says what it was. */
export interface Attempt {
  how: string;
  line: string;
}

export class Handshake {
  readonly #context: Context;
  readonly #candidate: Candidate;
  readonly #signal: AbortSignal;
  readonly #attempts: Attempt[];
  #connection!: Connection;

  constructor(context: Context, candidate: Candidate, signal: AbortSignal, attempts: Attempt[] = []) {
    this.#context = context;
    this.#candidate = candidate;
    this.#signal = signal;
    this.#attempts = attempts;
  }

  /** `known` is what an earlier connection found. A failed handshake leaves no process or socket behind. */
  async run(known?: Revision): Promise<Era> {
    const abort = (): void => void this.#connection.close(this.#signal.reason as McpwireError);
    this.#signal.addEventListener('abort', abort);
    try {
      await this.#open();
      const era = await this.#negotiate(known);
      if (this.#connection.cause) throw this.#connection.cause;
      return era;
    } catch (error) {
      const { cause } = this.#connection;
      await this.#connection.close();
      throw cause ?? error;
    } finally {
      this.#signal.removeEventListener('abort', abort);
    }
  }

  async #open(): Promise<void> {
    const connection = (this.#connection = new Connection(this.#context));
    const transport = await this.#candidate.open(connection);
    this.#signal.throwIfAborted();
    connection.start(transport);
  }

  async #negotiate(known: Revision | undefined): Promise<Era> {
    const pinned = this.#context.settings.pinnedRevision;
    if (pinned?.era === 'legacy') return this.#initialize(pinned);
    if (pinned) return this.#modern(await this.#probe(pinned));
    try {
      if (known?.era === 'legacy') return await this.#initialize(known);
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
    }
    try {
      return await this.#findEra();
    } catch (error) {
      if (!(error instanceof McpwireError && ['CONNECTION_LOST', 'SESSION_LOST'].includes(error.code))) throw error;
      await this.#connection.close();
      await this.#open();
      return this.#initialize(newestRevision('legacy'));
    }
  }

  async #findEra(): Promise<Era> {
    let finding: Finding | undefined;
    await this.#orSilence(this.#probe(newestRevision('modern')).then((found) => (finding = found)));
    if (finding?.discovered) return this.#modern(finding);
    try {
      return await this.#initialize(finding?.revision ?? newestRevision('legacy'));
    } catch (error) {
      // A modern server that was only slow has answered the probe by now, or says what it is in refusing this.
      if (!finding?.discovered && isModernError(error)) finding = await this.#probe(newestRevision('modern'));
      if (!finding?.discovered) throw error;
      return this.#modern(finding);
    }
  }

  async #initialize(offer: Revision): Promise<Era> {
    const era = await this.#noted('initialize', initialize(this.#context, this.#connection, offer));
    this.#note('initialize', `agreed on ${era.revision.version}`);
    // A probe that met silence would pass for a request in flight for as long as the connection lasts.
    this.#connection.dispatcher.failAll(new McpwireError('ABORTED', 'The era was found without it.'));
    if (this.#candidate.transport === 'sse') pingWhileIdle(this.#context, this.#connection);
    return era;
  }

  #modern({ revision, discovered }: Finding): Era {
    if (!discovered) {
      const pinned = this.#context.settings.protocolVersion;
      throw new McpwireError('UNSUPPORTED', `${pinned} is pinned, but the server does not speak it.`);
    }
    const overHttp = this.#candidate.transport === 'streamable-http';
    return new ModernEra(this.#context, this.#connection, revision, discovered, overHttp);
  }

  /** After silence the probe is left in flight: a cancellation would be one more line to choke on. */
  #orSilence(probe: Promise<unknown>): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const silence = this.#connection.after(SILENCE_MS, () => {
        resolve(this.#note('server/discover', `no answer in ${SILENCE_MS} ms`));
      });
      void probe.then(resolve, reject).finally(() => silence.clear());
    });
  }

  async #probe(asked: Revision, mayAskAgain = true): Promise<Finding> {
    const connection = this.#connection;
    const { result } = callModern(this.#context, connection, asked, 'server/discover');
    const finding = await this.#noted('server/discover', result).then(
      (discovered) => {
        const finding = judgeResult(discovered);
        this.#note('server/discover', `offers ${finding.discovered ? finding.revision.version : 'no modern revision'}`);
        return finding;
      },
      (error: unknown) => {
        const finding = judgeError(error, asked);
        if (finding.discovered) connection.forgive(`refused server/discover: ${connection.quote(messageOf(error))}`);
        return finding;
      },
    );
    if (finding.discovered || finding.revision.era === 'legacy') return finding;
    if (mayAskAgain) return this.#probe(finding.revision, false);
    throw new McpwireError('UNSUPPORTED', `The server lists ${finding.revision.version} as supported, but refuses it.`);
  }

  async #noted<T>(method: string, step: Promise<T>): Promise<T> {
    try {
      return await step;
    } catch (error) {
      this.#note(method, describeFailure(error, this.#connection));
      throw error;
    }
  }

  #note(method: string, how: string): void {
    // A probe that was given up on may still settle.
    if (this.#connection.revision && method !== 'initialize') return;
    const { transport, label } = this.#candidate;
    const where = how.includes(label) ? transport : `${transport} ${label}`;
    this.#attempts.push({ how, line: this.#context.secrets.redact(`${where}, ${method}: ${how}`) });
  }
}

function describeFailure(error: unknown, connection: Connection): string {
  if (error === connection.cause) return connection.briefCause;
  if (!(error instanceof RpcError)) return messageOf(error);
  return error.cause ? messageOf(error.cause) : `error ${error.code}, ${connection.quote(error.message)}`;
}
