/** What the reporters share: one fault under five revisions is one finding to a reader. */
import { fixFor } from '../checks.ts';
import type { CheckResult, TranscriptLine, Verdict } from '../report.ts';

export const GRAVEST_FIRST: readonly Verdict[] = ['fail', 'warn', 'inconclusive', 'pass', 'not-applicable'];

export const ARROWS: Record<TranscriptLine['direction'], string> = { sent: '→', received: '←', note: '·' };

/** A check's result under the newest of the revisions in which it got that verdict. */
export interface Group {
  result: CheckResult;
  revisions: string[];
}

export function groupResults(results: readonly CheckResult[]): Group[] {
  const groups = new Map<string, Group>();
  for (const result of results) {
    const key = `${result.id} ${result.verdict}`;
    groups.set(key, { result, revisions: [...(groups.get(key)?.revisions ?? []), result.revision] });
  }
  const rank = ({ result }: Group): number => GRAVEST_FIRST.indexOf(result.verdict);
  return [...groups.values()].sort((a, b) => rank(a) - rank(b));
}

/** The labelled lines that explain a result. */
export function factsOf({ id, expected, actual, spec }: CheckResult): [label: string, text: string][] {
  const facts = { expected, actual, fix: expected === undefined ? undefined : fixFor(id), spec };
  return Object.entries(facts).filter((fact): fact is [string, string] => Boolean(fact[1]));
}

export function transcriptText({ transcript = [] }: CheckResult): string[] {
  return transcript.flatMap(({ direction, text }) => text.split('\n').map((line) => `${ARROWS[direction]} ${line}`));
}
