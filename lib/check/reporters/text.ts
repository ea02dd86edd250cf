/** The report for a terminal: failures with their proof, then warnings, then what could not be told. */
import { excerpt } from '../../wire/text.ts';
import type { CheckResult, Report } from '../report.ts';
import { summarize } from '../summary.ts';
import type { Policy } from '../summary.ts';
import { ARROWS, factsOf, groupResults } from './grouping.ts';
import type { Group } from './grouping.ts';

export type Tone = 'bold' | 'dim' | 'red' | 'yellow' | 'green';

/** How a terminal shows it. Without one, the text is plain and its lines are not wrapped. */
export interface Screen {
  paint(tone: Tone, text: string): string;
  wrap(text: string, margin: number): string[];
  width: number;
}

const PLAIN: Screen = { paint: (_tone, text) => text, wrap: (text) => [text], width: Infinity };
const INDENT = ' '.repeat(6);
const LABEL_WIDTH = 10;
const MAX_FACT_LENGTH = 240;
const MAX_PROOF_WIDTH = 160;
const MAX_PROOF_LINES = 8;
/** Beyond this many checks with one reason, their number is given in place of their ids. */
const MAX_NAMED = 6;

export function textReport(report: Report, policy?: Policy): string {
  return renderText(report, policy, PLAIN);
}

export function renderText(report: Report, policy: Policy | undefined, screen: Screen): string {
  const { passed, failures, excused, text } = summarize(report, policy);
  const groups = groupResults(report.results.filter((result) => !excused.includes(result)));
  const faults = groups.filter(({ result }) => result.verdict === 'fail' || result.verdict === 'warn');
  const revisions = report.revisions.join(', ') || 'no revision agreed';
  const outcome: Tone = passed ? 'green' : failures.length > 0 ? 'red' : 'yellow';

  const blocks = [
    [screen.paint('bold', excerpt(report.target, 500)), screen.paint('dim', `${report.transport} · ${revisions}`)],
    ...faults.map((group) => describeFault(group, failures.includes(group.result), screen)),
    groupResults(excused).map((group) => heading(screen.paint('dim', 'KNOWN'), group, screen)),
    describeUnjudged(groups, screen),
    [
      ...(report.incomplete ? screen.wrap(excerpt(report.incomplete.detail, 700), 0) : []),
      ...screen.wrap(text, 0).map((line) => screen.paint(outcome, line)),
    ],
  ];
  const paragraphs = blocks.filter((lines) => lines.length > 0).map((lines) => lines.join('\n'));
  return `${paragraphs.join('\n\n')}\n`;
}

function heading(badge: string, { result, revisions }: Group, screen: Screen): string {
  const span = revisions.length > 2 ? `${revisions.length} revisions, to ${revisions.at(-1)}` : revisions.join(', ');
  return `${badge} ${screen.paint('bold', result.id)}  ${screen.paint('dim', `${result.level} · ${span}`)}`;
}

function describeFault(group: Group, withProof: boolean, screen: Screen): string[] {
  const { result } = group;
  const badge = result.verdict === 'fail' ? screen.paint('red', 'FAIL ') : screen.paint('yellow', 'WARN ');
  const facts = factsOf(result).flatMap(([label, fact]) => {
    // A link that is broken over lines cannot be followed.
    const lines = label === 'spec' ? [fact] : screen.wrap(excerpt(fact, MAX_FACT_LENGTH), INDENT.length + LABEL_WIDTH);
    return lines.map(
      (line, index) => INDENT + screen.paint('dim', (index === 0 ? label : '').padEnd(LABEL_WIDTH)) + line,
    );
  });
  return [
    heading(badge, group, screen),
    ...screen.wrap(result.title, INDENT.length).map((line) => INDENT + line),
    ...facts,
    ...(withProof ? describeProof(result, screen) : []),
  ];
}

/** One line for each entry, and the last entries if there are many: the fault is usually at the end. */
function describeProof({ transcript = [] }: CheckResult, screen: Screen): string[] {
  const width = Math.min(screen.width - INDENT.length - 4, MAX_PROOF_WIDTH);
  const lines = transcript.map(
    ({ direction, text }) => `${ARROWS[direction]} ${excerpt(text.replaceAll('\n', ' | '), width)}`,
  );
  const omitted = lines.length - MAX_PROOF_LINES;
  const shown = omitted > 1 ? [`… ${omitted} earlier lines are in --json and --html`, ...lines.slice(omitted)] : lines;
  return shown.map((line) => INDENT + screen.paint('dim', line));
}

function describeUnjudged(groups: Group[], screen: Screen): string[] {
  const byReason = new Map<string, string[]>();
  for (const { result } of groups.filter((group) => group.result.verdict === 'inconclusive')) {
    const reason = excerpt(result.actual ?? '', MAX_FACT_LENGTH);
    byReason.set(reason, [...(byReason.get(reason) ?? []), result.id]);
  }
  const lines = [...byReason].flatMap(([reason, ids]) => {
    const named = ids.length > MAX_NAMED ? `${ids.length} checks` : ids.join(', ');
    return screen.wrap(`${named}: ${reason}`, INDENT.length).map((line) => INDENT + line);
  });
  return lines.length > 0 ? [screen.paint('bold', 'INCONCLUSIVE'), ...lines] : [];
}
