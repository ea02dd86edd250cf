/** From verdicts to a decision: which results count against the server, and whether it passed. */
import type { CheckResult, Report, Verdict } from './report.ts';

/** A failure that is put up with: under one revision or, with none given, under all. */
export interface KnownFailure {
  id: string;
  revision?: string;
}

export interface Policy {
  /** Warnings count as failures. */
  strict?: boolean;
  baseline?: readonly KnownFailure[];
}

export interface Summary {
  /** Nothing counts against the server, the run was finished, and something was seen to hold. */
  passed: boolean;
  /** The results that count against it. */
  failures: CheckResult[];
  /** Those that would, but are known. */
  excused: CheckResult[];
  counts: Record<Verdict, number>;
  /** All this in a sentence or two. */
  text: string;
}

export function summarize({ results, incomplete }: Report, { strict = false, baseline = [] }: Policy = {}): Summary {
  const counts = { pass: 0, fail: 0, warn: 0, 'not-applicable': 0, inconclusive: 0 };
  for (const { verdict } of results) counts[verdict]++;
  const against = results.filter(({ verdict }) => verdict === 'fail' || (strict && verdict === 'warn'));
  const excused = against.filter((result) => baseline.some((entry) => covers(entry, result)));
  const failures = against.filter((result) => !excused.includes(result));
  const passed = failures.length === 0 && !incomplete && counts.pass + counts.warn + excused.length > 0;

  const rules = new Set(failures.map(({ id }) => id)).size;
  let headline = excused.length > 0 ? 'No new failure.' : 'Passed.';
  if (!passed) headline = incomplete ? 'Not fully checked.' : 'Nothing could be judged.';
  if (rules > 0) headline = `Failed: the server breaks ${rules} ${rules === 1 ? 'rule' : 'rules'}.`;

  const figures = [
    `${counts.fail} fail`,
    `${counts.warn} warn`,
    // A run that was cut short must not read as a pass, even to a script that looks for the word.
    ...(counts.pass > 0 ? [`${counts.pass} ${incomplete ? 'held' : 'pass'}`] : []),
    `${counts.inconclusive} inconclusive`,
    `${counts['not-applicable']} not applicable`,
  ];
  const known = excused.length > 0 ? ` (${excused.length} in the baseline)` : '';
  return { passed, failures, excused, counts, text: `${headline} ${figures.join(', ')}${known}.` };
}

export function covers({ id, revision }: KnownFailure, result: CheckResult): boolean {
  return id === result.id && (revision === undefined || revision === result.revision);
}
