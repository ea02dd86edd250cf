/** The report as TAP 14. What was not judged is a skip, and what does not count against the server is a to-do. */
import { excerpt, printable } from '../../wire/text.ts';
import type { CheckResult, Report } from '../report.ts';
import { summarize } from '../summary.ts';
import type { Policy } from '../summary.ts';
import { factsOf, transcriptText } from './grouping.ts';

export function tapReport(report: Report, policy?: Policy): string {
  const { failures, text } = summarize(report, policy);
  const points = report.results.map((result, index) => point(index + 1, result, failures.includes(result)));
  // Skips alone would read as success.
  if (report.incomplete) {
    points.push([
      `not ok ${points.length + 1} - the run was finished`,
      '  ---',
      `  actual: ${quote(report.incomplete.detail)}`,
      '  ...',
    ]);
  }
  return [
    'TAP version 14',
    `# ${excerpt(report.target, 500)}`,
    `1..${points.length}`,
    ...points.flat(),
    `# ${text}`,
    '',
  ].join('\n');
}

function point(number: number, result: CheckResult, counts: boolean): string[] {
  const { id, revision, title, verdict, actual = '' } = result;
  const name = `${number} - ${inLine(`${id} (${revision}): ${title}`)}`;
  if (verdict === 'pass') return [`ok ${name}`];
  if (verdict !== 'fail' && verdict !== 'warn') return [`ok ${name} # SKIP ${verdict}: ${inLine(actual)}`];
  const transcript = transcriptText(result).map((line) => `    - ${quote(line)}`);
  return [
    `not ok ${name}${counts ? '' : ` # TODO ${verdict === 'warn' ? 'warning' : 'in the baseline'}`}`,
    '  ---',
    ...factsOf(result).map(([label, fact]) => `  ${label}: ${quote(fact)}`),
    ...(transcript.length > 0 ? ['  transcript:', ...transcript] : []),
    '  ...',
  ];
}

/** A `#` would start a directive, and a `{` at the end of the line a subtest. */
function inLine(text: string): string {
  return excerpt(text, 300).replace(/[\\#]/g, '\\$&').replace(/\{$/, '{…');
}

/** A JSON string is a YAML scalar on one line, once the separators that only YAML breaks at are gone. */
function quote(text: string): string {
  return JSON.stringify(printable(text).replace(/[\u2028\u2029]/g, ' '));
}
