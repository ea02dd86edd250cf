/** What the reporters say of a run as a whole. */
import { couldNotStart } from '../report.ts';
import { assess, countOf, verdictsOf } from '../summary.ts';
import type { Checked } from './grouping.ts';

/** How to gate on the newest revision, for a server that fails only under older ones. */
export function gatingAdvice({ report, policy }: Checked): string | undefined {
  const verdicts = Object.entries(verdictsOf(report, policy));
  const [newest, verdict] = verdicts[0] ?? [];
  if (verdict !== 'pass' || !verdicts.some(([, each]) => each === 'fail')) return undefined;
  return `The exit code is for all revisions. To gate on one, add --protocol-version ${newest}`;
}

/** The outcome for several servers, in one sentence. */
export function overallText(servers: readonly Checked[]): string {
  const outcomes = servers.map(({ report, policy }) => {
    const { passed, failures } = assess(report, policy);
    if (couldNotStart(report)) return 'could not start';
    if (failures.length > 0) return 'failed';
    if (report.crashes?.length) return 'crashed';
    return passed ? 'passed' : 'not fully checked';
  });
  const figures = ['failed', 'could not start', 'crashed', 'not fully checked', 'passed'].flatMap((outcome) => {
    const { length } = outcomes.filter((each) => each === outcome);
    return length > 0 ? [`${length} ${outcome}`] : [];
  });
  return `${countOf(servers.length, 'server')}: ${figures.join(', ')}.`;
}

/** A revision's verdict in words. One under which the server crashed is never a plain pass. */
export function verdictText({ report, policy }: Checked, revision: string): string | undefined {
  const verdict = verdictsOf(report, policy)[revision];
  const crashed = report.crashes?.some((crash) => crash.revision === revision);
  return verdict === 'pass' && crashed ? 'crashed' : verdict;
}

/** The revisions that any of them has a verdict for, newest first. */
export function allRevisions(servers: readonly Checked[]): string[] {
  const revisions = new Set(servers.flatMap(({ report }) => Object.keys(verdictsOf(report))));
  return [...revisions].sort((a, b) => b.localeCompare(a));
}
