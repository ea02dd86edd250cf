/** The report as JUnit XML, with a suite for each revision. Only a pass is a bare test case. */
import type { CheckResult, Report } from '../report.ts';
import { summarize } from '../summary.ts';
import type { Policy } from '../summary.ts';
import { factsOf, transcriptText } from './grouping.ts';
import { escapeMarkup } from './markup.ts';

export function junitReport(report: Report, policy?: Policy): string {
  const { results, incomplete, target } = report;
  const { failures } = summarize(report, policy);
  const totals = (some: CheckResult[], errors: number): string => {
    const failed = some.filter((result) => failures.includes(result)).length;
    const skipped = some.filter(({ verdict }) => verdict !== 'pass').length - failed;
    return `tests="${some.length + errors}" failures="${failed}" errors="${errors}" skipped="${skipped}"`;
  };

  const suites = [...new Set(results.map(({ revision }) => revision))].flatMap((revision) => {
    const own = results.filter((result) => result.revision === revision);
    const cases = own.map((result) => `    ${testCase(result, failures.includes(result))}`);
    return [`  <testsuite name="${escapeMarkup(`MCP ${revision}`)}" ${totals(own, 0)}>`, ...cases, '  </testsuite>'];
  });
  // Skips alone would read as success.
  if (incomplete) {
    const error = `<error message="${escapeMarkup(incomplete.detail)}"/>`;
    const finished = `    <testcase classname="run" name="the run was finished">${error}</testcase>`;
    suites.push(`  <testsuite name="run" ${totals([], 1)}>`, finished, '  </testsuite>');
  }
  const root = `<testsuites name="${escapeMarkup(`mcpwire check ${target}`)}" ${totals(results, incomplete ? 1 : 0)}>`;
  return ['<?xml version="1.0" encoding="UTF-8"?>', root, ...suites, '</testsuites>', ''].join('\n');
}

function testCase(result: CheckResult, counts: boolean): string {
  const { id, revision, title, verdict, level, actual = '' } = result;
  const start = `<testcase classname="${escapeMarkup(revision)}" name="${escapeMarkup(`${id}: ${title}`)}"`;
  if (verdict === 'pass') return `${start}/>`;
  const lines = [...factsOf(result).map(([label, fact]) => `${label}: ${fact}`), ...transcriptText(result)];
  const details = escapeMarkup(lines.join('\n'));
  if (counts)
    return `${start}><failure type="${escapeMarkup(level)}" message="${escapeMarkup(actual)}">${details}</failure></testcase>`;
  const reason = escapeMarkup(`${verdict === 'fail' ? 'in the baseline' : verdict}: ${actual}`);
  const output = result.expected === undefined ? '' : `<system-out>${details}</system-out>`;
  return `${start}><skipped message="${reason}"/>${output}</testcase>`;
}
