/** Which checks are due under each revision, and how their findings become the report's results. */
import type { Finding } from './finding.ts';
import type { CheckResult, Report, Verdict } from './report.ts';
import { OLDEST, REVISIONS } from './revisions.ts';
import { levelIn, linkIn } from './rule.ts';
import type { Check } from './rule.ts';
import type { Target } from './target.ts';
import { shorten, transcribe } from './transcript.ts';
import type { ServerAtRevision } from './server-at-revision.ts';

const MAX_ACTUAL_LENGTH = 600;

const NOT_REACHED = {
  credentials: 'Not checked: the server wants credentials.',
  handshake: 'Not checked: no revision could be agreed.',
  died: 'Not checked: the server had stopped answering.',
  'unknown-tool': 'Not checked: the server lacks a tool that was named.',
};

export class Results {
  readonly #target: Target;
  readonly #checks: readonly Check[];
  readonly #findings = new Map<string, Finding>();

  constructor(target: Target, checks: readonly Check[]) {
    this.#target = target;
    this.#checks = checks;
  }

  due(server: ServerAtRevision, servers: readonly ServerAtRevision[]): Check[] {
    const { revision } = server;
    const { transport } = this.#target;
    const era = servers.filter(({ modern }) => modern === server.modern).map((other) => other.revision);
    const isNewest = REVISIONS.findLast((each) => era.includes(each)) === revision;
    // Streamable HTTP is younger than the oldest revision. A server that pairs them and has no later one would go
    // unchecked, so it is held to the transport's first rules, though only to the point of a warning.
    const borrows = transport === 'streamable-http' && revision === OLDEST && server === servers[0];

    return this.#checks.filter((check) => {
      if (!check.transports.includes(transport) || ('probe' in check && check.oncePerEra && !isNewest)) return false;
      const borrowed = borrows && check.id.startsWith('http/') && check.revisions.includes('2025-03-26');
      return borrowed || check.revisions.includes(revision);
    });
  }

  record({ revision }: ServerAtRevision, { id }: Check, finding: Finding): void {
    this.#findings.set(`${id} ${revision}`, finding);
  }

  report(servers: readonly ServerAtRevision[], incomplete: Report['incomplete']): Report {
    const { label: target, transport, secrets } = this.#target;
    const ordered = REVISIONS.flatMap((revision) => servers.filter((server) => server.revision === revision));
    const notReached: Finding = { state: 'inconclusive', actual: NOT_REACHED[incomplete?.cause ?? 'died'], proof: [] };
    const results = ordered.flatMap((server) =>
      this.due(server, servers).map((check) =>
        this.#result(check, server, this.#findings.get(`${check.id} ${server.revision}`) ?? notReached),
      ),
    );
    const report: Report = { target, transport, revisions: ordered.map(({ revision }) => revision), results };
    if (incomplete)
      report.incomplete = { ...incomplete, detail: shorten(secrets.redact(incomplete.detail), MAX_ACTUAL_LENGTH) };
    return report;
  }

  #result(check: Check, { revision }: ServerAtRevision, { state, actual, proof }: Finding): CheckResult {
    const { secrets } = this.#target;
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
