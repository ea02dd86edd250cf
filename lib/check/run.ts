/**
 * The order of a run, from the gentlest request to the roughest.
 *
 *   each legacy revision, as it is found:   the tour, then the probes that share its connection
 *   each legacy revision:                   the probes that need a connection of their own
 *   the modern revision:                    all three
 *   every revision:                         the hazards, each on a new connection
 *   every revision:                         the checks on all the traffic recorded so far
 *
 * After a probe that may have done harm the server is asked for a sign of life. If a new connection gets none, the run
 * stops and names that probe.
 */
import { McpwireError } from '../jsonrpc/errors.ts';
import { doubtful, Unjudged } from './finding.ts';
import type { Finding } from './finding.ts';
import { at } from './json.ts';
import type { Report } from './report.ts';
import { Results } from './results.ts';
import { isModern, LEGACY, NEWEST, NEWEST_LEGACY, NO_SUCH_VERSION } from './revisions.ts';
import type { Revision } from './revisions.ts';
import type { Check } from './rule.ts';
import type { Connection } from './connection.ts';
import type { Target } from './target.ts';
import {
  agreedRevision,
  reach,
  refuseDetours,
  speaksModern,
  unreachable,
  wantsCredentials,
  wasAnswered,
} from './detection.ts';
import { ORDINARY_USE } from './ordinary-use.ts';
import { Traffic } from './traffic.ts';
import { ServerAtRevision } from './server-at-revision.ts';

export class Run {
  readonly #target: Target;
  readonly #pinned: Revision | undefined;
  readonly #results: Results;
  readonly #visits: ServerAtRevision[] = [];
  #incomplete: Report['incomplete'];
  #lastStep = 'the first connection';

  constructor(target: Target, checks: readonly Check[], pinned: Revision | undefined) {
    this.#target = target;
    this.#pinned = pinned;
    this.#results = new Results(target, checks);
  }

  async report(): Promise<Report> {
    const target = this.#target;
    const first = await reach(target, this.#pinned ?? NEWEST_LEGACY);
    refuseDetours(target, first);
    if (wantsCredentials(first)) return this.#withoutCredentials(first);

    if (!first.modern) await this.#visitLegacy(first);
    for (const server of this.#visits) await this.#probe(server, 'separate');
    const last = this.#pinned && !first.modern ? first : await this.#visitModern(first);
    if (this.#visits.length === 0) return this.#withoutHandshake(first, last);

    for (const server of this.#visits.filter(({ modern }) => modern)) await this.#probe(server, 'separate');
    for (const server of this.#visits) await this.#probe(server, 'risky');
    for (const server of this.#visits) await this.#observe(server);
    const incomplete = this.#incomplete ?? partlyLocked(this.#visits) ?? unknownTool(target, this.#visits);
    return this.#results.report(this.#visits, incomplete);
  }

  async #visitLegacy(first: Connection): Promise<void> {
    for (const asked of this.#pinned ? [this.#pinned] : LEGACY.toReversed()) {
      const isFirst = asked === (this.#pinned ?? NEWEST_LEGACY);
      if (!isFirst && (this.#incomplete || this.#visits.some(({ revision }) => revision === asked))) continue;
      const connection = isFirst ? first : await this.#target.connect(asked);
      if (!isFirst) await connection.initialize();

      const agreed = agreedRevision(connection);
      const wanted = agreed && (this.#pinned ?? agreed) === agreed;
      if (wanted && !this.#visits.some(({ revision }) => revision === agreed)) {
        connection.revision = agreed;
        const { status = 200 } = await connection.sendInitialized();
        const hollow = status >= 400 && !this.#pinned && (await this.#agreesToAnything());
        if (!hollow) await this.#visit(connection);
      }
      await this.#target.disconnect();
      if (this.#visits.length > 0 && !this.#pinned && (await this.#agreesToAnything())) return;
      if (!agreed) await this.#lookForLife();
      // What is silent, or has no channel, is so for every version, and each would cost a timeout.
      const { response, noResponseReason, unsent } = connection.opening!;
      if (unsent || (!response && noResponseReason === undefined)) return;
    }
  }

  /** Such a server's agreement means nothing, and holding it to every revision would multiply its one fault. */
  async #agreesToAnything(): Promise<boolean> {
    return (
      !this.#incomplete &&
      (await this.#target.initializeAt(NO_SUCH_VERSION)).result?.protocolVersion === NO_SUCH_VERSION
    );
  }

  async #visitModern(first: Connection): Promise<Connection> {
    if (this.#incomplete || first.opening!.unsent) return first;
    if (first.modern) {
      // Several modern rules depend on whether there is a legacy era too, so that is asked even when it is not checked.
      await first.close();
      if (wasAnswered(first)) await this.#target.initializeAt(NEWEST_LEGACY);
    }
    const connection = await this.#target.connect(NEWEST);
    const speaksLegacy = this.#visits.length > 0;
    this.#lastStep = `server/discover (${NEWEST})`;
    this.#target.options.onProgress?.({ revision: NEWEST, name: 'server/discover' });
    // Many legacy servers ignore a method that they do not know, so the wait is cut to what their `initialize` took.
    await connection.awaitResponse(connection.start(), speaksLegacy ? waitMs(first) : this.#target.openingMs);
    const modern = await speaksModern(connection, speaksLegacy);
    if (modern) await this.#visit(connection);
    await this.#target.disconnect();
    if (!modern && this.#target.transport !== 'stdio') await this.#lookForLife();
    return connection;
  }

  async #visit(connection: Connection): Promise<void> {
    const server = new ServerAtRevision(this.#target, connection);
    this.#visits.push(server);
    for (const [name, step] of Object.entries(ORDINARY_USE)) {
      await this.#attempt(server, name, async () => {
        await step(server, await server.connection());
        return undefined;
      });
    }
    await this.#probe(server, 'shared');
    await server.disconnect();
    // A server that can hold only one session in its life is gone from here, through no probe's doing.
    this.#lastStep = `its first session at ${server.revision} ended`;
  }

  async #probe(server: ServerAtRevision, stage: 'shared' | 'separate' | 'risky'): Promise<void> {
    for (const check of this.#results.due(server, this.#visits)) {
      if (!('probe' in check) || check.stage !== stage) continue;
      const finding = await this.#attempt(server, check.id, () => check.probe(server), stage === 'risky');
      if (finding) this.#results.record(server, check, finding);
      if (stage !== 'shared') await server.disconnect();
    }
  }

  /** Runs a step, and sees whether the server and the connection came through it. */
  async #attempt(
    server: ServerAtRevision,
    name: string,
    step: () => Promise<Finding | undefined>,
    hazard = false,
  ): Promise<Finding | undefined> {
    if (this.#incomplete) return undefined;
    this.#target.options.onProgress?.({ revision: server.revision, name });
    const before = new Set(server.connections.flatMap(({ recorder }) => recorder.exchanges));
    const known = server.connections.length;
    const finding = await settled(step);

    const sent = server.connections.flatMap(({ recorder }) => recorder.exchanges).filter((each) => !before.has(each));
    // A step that could not even connect did no harm. If the server is dead, the one before it is to blame.
    const turnedAway =
      server.connections.length > known && sent.every(({ result, succeeded }) => !result && !succeeded);
    if (sent.length > 0 && !turnedAway) this.#lastStep = `${name} (${server.revision})`;

    const connection = server.current;
    const troubled = sent.some(({ response, status }) => (status === undefined ? !response : status >= 500));
    if (!connection) {
      if (troubled || turnedAway) await this.#lookForLife();
      return finding;
    }
    const suspect = hazard || troubled || connection.recorder.ended !== undefined;
    if (!suspect || (await connection.roundTrip())) return finding;

    const last = connection.recorder.exchanges.at(-1)!;
    await server.disconnect();
    await this.#lookForLife();
    if (!finding || finding.state === 'not-applicable' || connection.recorder.overflowed) return finding;
    const aftermath = `${this.#incomplete ? 'The server' : 'The connection'} did not survive this probe.`;
    if (finding.state === 'held')
      return doubtful(`${aftermath} The next request got ${last.outcome}`, ...finding.proof, last);
    return { ...finding, actual: `${aftermath} ${finding.actual}`, proof: [...finding.proof, last] };
  }

  /** Opens a connection in a way that has worked. */
  async #lookForLife(): Promise<void> {
    const [server] = this.#visits;
    if (!server || this.#incomplete) return;
    await this.#target.disconnect(this.#visits.at(-1)!.current);
    const connection = await this.#target.connect(server.revision);
    const alive = await connection.open();
    await connection.close();
    if (alive) return;
    const detail = `The server stopped answering after ${this.#lastStep}. A new connection got ${connection.firstExchange.outcome}`;
    this.#incomplete = { cause: 'died', detail };
  }

  async #observe(server: ServerAtRevision, wanted: (finding: Finding) => boolean = () => true): Promise<void> {
    const traffic = new Traffic(server.connections);
    for (const check of this.#results.due(server, this.#visits)) {
      if (!('judge' in check)) continue;
      const finding = await settled(async () => check.judge(traffic, server));
      // That a thing was never seen means little when the run was cut short.
      const cut =
        this.#incomplete?.detail ?? server.connections.find(({ recorder }) => recorder.overflowed)?.recorder.ended;
      const unseen = cut !== undefined && finding.state === 'not-applicable';
      const judged: Finding = unseen
        ? { state: 'inconclusive', actual: `Not seen before the run was cut short. ${cut}`, proof: [] }
        : finding;
      if (wanted(judged)) this.#results.record(server, check, judged);
    }
  }

  async #withoutCredentials(first: Connection): Promise<Report> {
    const server = new ServerAtRevision(this.#target, first);
    await server.disconnect();
    for (const check of this.#results.due(server, [server])) {
      if ('probe' in check && check.id.startsWith('auth/')) {
        this.#results.record(server, check, await settled(() => check.probe(server)));
      }
    }
    const detail = `The server wants credentials: it answered HTTP ${first.firstExchange.status}.`;
    return { ...this.#results.report([server], { cause: 'credentials', detail }), revisions: [] };
  }

  /** No revision was agreed. What can be seen to be wrong with the first attempt is reported, and nothing passes. */
  async #withoutHandshake(first: Connection, last: Connection): Promise<Report> {
    const target = this.#target;
    if (!wasAnswered(first) && !wasAnswered(last)) {
      throw unreachable(target, first.firstExchange.noResponseReason ?? 'it did not answer in time');
    }
    if (this.#pinned && (await this.#speaksAnother(first))) {
      const message = `${target.label} does not accept revision ${this.#pinned}. Name none, and each that it accepts is checked.`;
      throw new McpwireError('UNSUPPORTED', message);
    }
    const detail = `No revision could be agreed: ${first.firstExchange.method} got ${first.firstExchange.outcome}`;
    const server = new ServerAtRevision(target, first);
    this.#visits.push(server);
    await this.#observe(server, ({ state }) => state === 'broken' || state === 'doubtful');
    return { ...this.#results.report([server], { cause: 'handshake', detail }), revisions: [] };
  }

  async #speaksAnother(first: Connection): Promise<boolean> {
    if (first.opening!.result || first.opening!.code === -32022) return true;
    for (const revision of LEGACY.toReversed()) if ((await this.#target.initializeAt(revision)).result) return true;
    if (isModern(first.revision)) return false;
    const connection = await this.#target.connect(NEWEST);
    return (await connection.open()) && speaksModern(connection, false);
  }
}

/** Some servers let anyone in, and want credentials only for what they offer. */
function partlyLocked(servers: ServerAtRevision[]): Report['incomplete'] {
  const sent = servers.flatMap(({ connections }) => connections[0]!.recorder.exchanges);
  const refused = sent.find(({ kind, unusual, status }) => kind === 'request' && !unusual && status === 401);
  return refused && { cause: 'credentials', detail: `The server wants credentials: ${refused.method} got HTTP 401.` };
}

/** A slip of the keys, or a tool that was renamed, must not turn its checks off unnoticed. A tool may be unlisted. */
function unknownTool({ options }: Target, servers: ServerAtRevision[]): Report['incomplete'] {
  const known = new Set(servers.flatMap((server) => server.items('tools').map(({ name }) => name)));
  const exchanges = servers.flatMap(({ connections }) => connections.flatMap(({ recorder }) => recorder.exchanges));
  for (const { method, sent, result } of exchanges) {
    if (method === 'tools/call' && result && !result.isError) known.add(at(sent, 'params', 'name'));
  }
  const unknown = options.calls?.find(({ name }) => !known.has(name));
  return unknown && { cause: 'unknown-tool', detail: `The server neither lists nor runs the tool ${unknown.name}.` };
}

function waitMs({ opening }: Connection): number {
  const tookMs = (opening!.response?.frame.entry.time ?? Infinity) - opening!.start.time;
  return Math.min(3000 + 3 * tookMs, 60_000);
}

/** A check that ends early has still found something. */
async function settled<Found extends Finding | undefined>(step: () => Promise<Found>): Promise<Found | Finding> {
  try {
    return await step();
  } catch (error) {
    if (error instanceof Unjudged) return error.finding;
    // A value nested deeply enough overflows the stack of whatever walks it.
    if (error instanceof RangeError) return { state: 'inconclusive', actual: error.message, proof: [] };
    throw error;
  }
}
