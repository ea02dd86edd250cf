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
import type { Session } from './session.ts';
import type { Subject } from './subject.ts';
import {
  agreedRevision,
  reach,
  refuseDetours,
  speaksModern,
  unreachable,
  wantsCredentials,
  wasAnswered,
} from './survey.ts';
import { TOUR } from './tour.ts';
import { Traffic } from './traffic.ts';
import { Visit } from './visit.ts';

export class Run {
  readonly #subject: Subject;
  readonly #pinned: Revision | undefined;
  readonly #results: Results;
  readonly #visits: Visit[] = [];
  #incomplete: Report['incomplete'];
  #lastStep = 'the first connection';

  constructor(subject: Subject, checks: readonly Check[], pinned: Revision | undefined) {
    this.#subject = subject;
    this.#pinned = pinned;
    this.#results = new Results(subject, checks);
  }

  async report(): Promise<Report> {
    const subject = this.#subject;
    const first = await reach(subject, this.#pinned ?? NEWEST_LEGACY);
    refuseDetours(subject, first);
    if (wantsCredentials(first)) return this.#withoutCredentials(first);

    if (!first.modern) await this.#visitLegacy(first);
    for (const visit of this.#visits) await this.#probe(visit, 'apart');
    const last = this.#pinned && !first.modern ? first : await this.#visitModern(first);
    if (this.#visits.length === 0) return this.#withoutHandshake(first, last);

    for (const visit of this.#visits.filter(({ modern }) => modern)) await this.#probe(visit, 'apart');
    for (const visit of this.#visits) await this.#probe(visit, 'hazard');
    for (const visit of this.#visits) await this.#observe(visit);
    const incomplete = this.#incomplete ?? partlyLocked(this.#visits) ?? unknownTool(subject, this.#visits);
    return this.#results.report(this.#visits, incomplete);
  }

  async #visitLegacy(first: Session): Promise<void> {
    for (const asked of this.#pinned ? [this.#pinned] : LEGACY.toReversed()) {
      const isFirst = asked === (this.#pinned ?? NEWEST_LEGACY);
      if (!isFirst && (this.#incomplete || this.#visits.some(({ revision }) => revision === asked))) continue;
      const session = isFirst ? first : await this.#subject.connect(asked);
      if (!isFirst) await session.initialize();

      const agreed = agreedRevision(session);
      const wanted = agreed && (this.#pinned ?? agreed) === agreed;
      if (wanted && !this.#visits.some(({ revision }) => revision === agreed)) {
        session.revision = agreed;
        const { status = 200 } = await session.confirm();
        const hollow = status >= 400 && !this.#pinned && (await this.#agreesToAnything());
        if (!hollow) await this.#visit(session);
      }
      await this.#subject.disconnect();
      if (this.#visits.length > 0 && !this.#pinned && (await this.#agreesToAnything())) return;
      if (!agreed) await this.#lookForLife();
      // What is silent, or has no channel, is so for every version, and each would cost a timeout.
      const { answer, over, unsent } = session.opening!;
      if (unsent || (!answer && over === undefined)) return;
    }
  }

  /** Such a server's agreement means nothing, and holding it to every revision would multiply its one fault. */
  async #agreesToAnything(): Promise<boolean> {
    return (
      !this.#incomplete && (await this.#subject.offer(NO_SUCH_VERSION)).result?.protocolVersion === NO_SUCH_VERSION
    );
  }

  async #visitModern(first: Session): Promise<Session> {
    if (this.#incomplete || first.opening!.unsent) return first;
    if (first.modern) {
      // Several modern rules depend on whether there is a legacy era too, so that is asked even when it is not checked.
      await first.close();
      if (wasAnswered(first)) await this.#subject.offer(NEWEST_LEGACY);
    }
    const session = await this.#subject.connect(NEWEST);
    const speaksLegacy = this.#visits.length > 0;
    this.#lastStep = `server/discover (${NEWEST})`;
    this.#subject.options.onProgress?.({ revision: NEWEST, name: 'server/discover' });
    // Many legacy servers ignore a method that they do not know, so the wait is cut to what their `initialize` took.
    await session.settle(session.start(), speaksLegacy ? patience(first) : this.#subject.openingMs);
    const modern = await speaksModern(session, speaksLegacy);
    if (modern) await this.#visit(session);
    await this.#subject.disconnect();
    if (!modern && this.#subject.transport !== 'stdio') await this.#lookForLife();
    return session;
  }

  async #visit(session: Session): Promise<void> {
    const visit = new Visit(this.#subject, session);
    this.#visits.push(visit);
    for (const [name, step] of Object.entries(TOUR)) {
      await this.#attempt(visit, name, async () => {
        await step(visit, await visit.session());
        return undefined;
      });
    }
    await this.#probe(visit, 'shared');
    await visit.leave();
    // A server that can hold only one session in its life is gone from here, through no probe's doing.
    this.#lastStep = `its first session at ${visit.revision} ended`;
  }

  async #probe(visit: Visit, stage: 'shared' | 'apart' | 'hazard'): Promise<void> {
    for (const check of this.#results.due(visit, this.#visits)) {
      if (!('probe' in check) || check.stage !== stage) continue;
      const finding = await this.#attempt(visit, check.id, () => check.probe(visit), stage === 'hazard');
      if (finding) this.#results.record(visit, check, finding);
      if (stage !== 'shared') await visit.leave();
    }
  }

  /** Runs a step, and sees whether the server and the connection came through it. */
  async #attempt(
    visit: Visit,
    name: string,
    step: () => Promise<Finding | undefined>,
    hazard = false,
  ): Promise<Finding | undefined> {
    if (this.#incomplete) return undefined;
    this.#subject.options.onProgress?.({ revision: visit.revision, name });
    const before = new Set(visit.sessions.flatMap(({ recorder }) => recorder.exchanges));
    const known = visit.sessions.length;
    const finding = await settled(step);

    const sent = visit.sessions.flatMap(({ recorder }) => recorder.exchanges).filter((each) => !before.has(each));
    // A step that could not even connect did no harm. If the server is dead, the one before it is to blame.
    const turnedAway = visit.sessions.length > known && sent.every(({ result, succeeded }) => !result && !succeeded);
    if (sent.length > 0 && !turnedAway) this.#lastStep = `${name} (${visit.revision})`;

    const session = visit.current;
    const troubled = sent.some(({ answer, status }) => (status === undefined ? !answer : status >= 500));
    if (!session) {
      if (troubled || turnedAway) await this.#lookForLife();
      return finding;
    }
    const suspect = hazard || troubled || session.recorder.ended !== undefined;
    if (!suspect || (await session.barrier())) return finding;

    const last = session.recorder.exchanges.at(-1)!;
    await visit.leave();
    await this.#lookForLife();
    if (!finding || finding.state === 'not-applicable' || session.recorder.overflowed) return finding;
    const aftermath = `${this.#incomplete ? 'The server' : 'The connection'} did not survive this probe.`;
    if (finding.state === 'held')
      return doubtful(`${aftermath} The next request got ${last.outcome}`, ...finding.proof, last);
    return { ...finding, actual: `${aftermath} ${finding.actual}`, proof: [...finding.proof, last] };
  }

  /** Opens a connection in a way that has worked. */
  async #lookForLife(): Promise<void> {
    const [visit] = this.#visits;
    if (!visit || this.#incomplete) return;
    await this.#subject.disconnect(this.#visits.at(-1)!.current);
    const session = await this.#subject.connect(visit.revision);
    const alive = await session.open();
    await session.close();
    if (alive) return;
    const detail = `The server stopped answering after ${this.#lastStep}. A new connection got ${session.door.outcome}`;
    this.#incomplete = { cause: 'died', detail };
  }

  async #observe(visit: Visit, wanted: (finding: Finding) => boolean = () => true): Promise<void> {
    const traffic = new Traffic(visit.sessions);
    for (const check of this.#results.due(visit, this.#visits)) {
      if (!('judge' in check)) continue;
      const finding = await settled(async () => check.judge(traffic, visit));
      // That a thing was never seen means little when the run was cut short.
      const cut =
        this.#incomplete?.detail ?? visit.sessions.find(({ recorder }) => recorder.overflowed)?.recorder.ended;
      const unseen = cut !== undefined && finding.state === 'not-applicable';
      const judged: Finding = unseen
        ? { state: 'inconclusive', actual: `Not seen before the run was cut short. ${cut}`, proof: [] }
        : finding;
      if (wanted(judged)) this.#results.record(visit, check, judged);
    }
  }

  async #withoutCredentials(first: Session): Promise<Report> {
    const visit = new Visit(this.#subject, first);
    await visit.leave();
    for (const check of this.#results.due(visit, [visit])) {
      if ('probe' in check && check.id.startsWith('auth/')) {
        this.#results.record(visit, check, await settled(() => check.probe(visit)));
      }
    }
    const detail = `The server wants credentials: it answered HTTP ${first.door.status}.`;
    return { ...this.#results.report([visit], { cause: 'credentials', detail }), revisions: [] };
  }

  /** No revision was agreed. What can be seen to be wrong with the first attempt is reported, and nothing passes. */
  async #withoutHandshake(first: Session, last: Session): Promise<Report> {
    const subject = this.#subject;
    if (!wasAnswered(first) && !wasAnswered(last)) {
      throw unreachable(subject, first.door.over ?? 'it did not answer in time');
    }
    if (this.#pinned && (await this.#speaksAnother(first))) {
      const message = `${subject.label} does not accept revision ${this.#pinned}. Name none, and each that it accepts is checked.`;
      throw new McpwireError('UNSUPPORTED', message);
    }
    const detail = `No revision could be agreed: ${first.door.method} got ${first.door.outcome}`;
    const visit = new Visit(subject, first);
    this.#visits.push(visit);
    await this.#observe(visit, ({ state }) => state === 'broken' || state === 'doubtful');
    return { ...this.#results.report([visit], { cause: 'handshake', detail }), revisions: [] };
  }

  async #speaksAnother(first: Session): Promise<boolean> {
    if (first.opening!.result || first.opening!.code === -32022) return true;
    for (const revision of LEGACY.toReversed()) if ((await this.#subject.offer(revision)).result) return true;
    if (isModern(first.revision)) return false;
    const session = await this.#subject.connect(NEWEST);
    return (await session.open()) && speaksModern(session, false);
  }
}

/** Some servers let anyone in, and want credentials only for what they offer. */
function partlyLocked(visits: Visit[]): Report['incomplete'] {
  const sent = visits.flatMap(({ sessions }) => sessions[0]!.recorder.exchanges);
  const refused = sent.find(({ kind, unusual, status }) => kind === 'request' && !unusual && status === 401);
  return refused && { cause: 'credentials', detail: `The server wants credentials: ${refused.method} got HTTP 401.` };
}

/** A slip of the keys, or a tool that was renamed, must not turn its checks off unnoticed. A tool may be unlisted. */
function unknownTool({ options }: Subject, visits: Visit[]): Report['incomplete'] {
  const known = new Set(visits.flatMap((visit) => visit.items('tools').map(({ name }) => name)));
  const exchanges = visits.flatMap(({ sessions }) => sessions.flatMap(({ recorder }) => recorder.exchanges));
  for (const { method, sent, result } of exchanges) {
    if (method === 'tools/call' && result && !result.isError) known.add(at(sent, 'params', 'name'));
  }
  const unknown = options.calls?.find(({ name }) => !known.has(name));
  return unknown && { cause: 'unknown-tool', detail: `The server neither lists nor runs the tool ${unknown.name}.` };
}

function patience({ opening }: Session): number {
  const tookMs = (opening!.answer?.frame.entry.time ?? Infinity) - opening!.start.time;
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
