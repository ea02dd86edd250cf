/** Which checks are due under each revision, and how their findings become the report's results. */
import type { Finding } from './finding.ts';
import type { CheckResult, Report, Verdict } from './report.ts';
import { OLDEST, REVISIONS } from './revisions.ts';
import { levelIn, linkIn } from './rule.ts';
import type { Check } from './rule.ts';
import type { Subject } from './subject.ts';
import { shorten, transcribe } from './transcript.ts';
import type { Visit } from './visit.ts';

const MAX_ACTUAL_LENGTH = 600;

const NOT_REACHED = {
  credentials: 'Not checked: the server wants credentials.',
  handshake: 'Not checked: no revision could be agreed.',
  died: 'Not checked: the server had stopped answering.',
  'unknown-tool': 'Not checked: the server lacks a tool that was named.',
};

export class Results {
  readonly #subject: Subject;
  readonly #checks: readonly Check[];
  readonly #findings = new Map<string, Finding>();

  constructor(subject: Subject, checks: readonly Check[]) {
    this.#subject = subject;
    this.#checks = checks;
  }

  due(visit: Visit, visits: readonly Visit[]): Check[] {
    const { revision } = visit;
    const { transport } = this.#subject;
    const era = visits.filter(({ modern }) => modern === visit.modern).map((other) => other.revision);
    const isNewest = REVISIONS.findLast((each) => era.includes(each)) === revision;
    // Streamable HTTP is younger than the oldest revision. A server that pairs them and has no later one would go
    // unchecked, so it is held to the transport's first rules, though only to the point of a warning.
    const borrows = transport === 'streamable-http' && revision === OLDEST && visit === visits[0];

    return this.#checks.filter((check) => {
      if (!check.transports.includes(transport) || ('probe' in check && check.oncePerEra && !isNewest)) return false;
      const borrowed = borrows && check.id.startsWith('http/') && check.revisions.includes('2025-03-26');
      return borrowed || check.revisions.includes(revision);
    });
  }

  record({ revision }: Visit, { id }: Check, finding: Finding): void {
    this.#findings.set(`${id} ${revision}`, finding);
  }

  report(visits: readonly Visit[], incomplete: Report['incomplete']): Report {
    const { label: target, transport, secrets } = this.#subject;
    const ordered = REVISIONS.flatMap((revision) => visits.filter((visit) => visit.revision === revision));
    const notReached: Finding = { state: 'inconclusive', actual: NOT_REACHED[incomplete?.cause ?? 'died'], proof: [] };
    const results = ordered.flatMap((visit) =>
      this.due(visit, visits).map((check) =>
        this.#result(check, visit, this.#findings.get(`${check.id} ${visit.revision}`) ?? notReached),
      ),
    );
    const report: Report = { target, transport, revisions: ordered.map(({ revision }) => revision), results };
    if (incomplete)
      report.incomplete = { ...incomplete, detail: shorten(secrets.redact(incomplete.detail), MAX_ACTUAL_LENGTH) };
    return report;
  }

  #result(check: Check, { revision }: Visit, { state, actual, proof }: Finding): CheckResult {
    const { secrets } = this.#subject;
    const level = levelIn(check, revision);
    const verdicts: Record<Finding['state'], Verdict> = {
      held: 'pass',
      broken: level === 'MUST' ? 'fail' : 'warn',
      doubtful: 'warn',
      'not-applicable': 'not-applicable',
      inconclusive: 'inconclusive',
    };
    const transcript = transcribe(proof, secrets);
    return {
      id: check.id,
      revision,
      level,
      verdict: verdicts[state],
      title: check.title,
      spec: linkIn(check, revision),
      ...((state === 'broken' || state === 'doubtful') && { expected: check.expected }),
      ...(actual !== undefined && { actual: shorten(secrets.redact(actual), MAX_ACTUAL_LENGTH) }),
      ...(transcript.length > 0 && { transcript }),
    };
  }
}
