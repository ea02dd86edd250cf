/**
 * The report as one page that needs nothing else. It has no script, and its policy forbids any, so text from a server
 * could do no harm even if it were not escaped.
 */
import type { CheckResult, Report, Verdict } from '../report.ts';
import { summarize } from '../summary.ts';
import type { Policy } from '../summary.ts';
import { ARROWS, factsOf, GRAVEST_FIRST, groupResults } from './grouping.ts';
import type { Group } from './grouping.ts';
import { escapeMarkup as escape } from './markup.ts';

const HEADINGS: Record<Verdict, string> = {
  fail: 'Failures',
  warn: 'Warnings',
  inconclusive: 'Inconclusive',
  pass: 'Held',
  'not-applicable': 'Not applicable',
};

const STYLE = `
:root { color-scheme: light dark; --ink: light-dark(#1c2128, #e6e9ee); --soft: light-dark(#59636e, #9aa4b1);
  --line: light-dark(#d8dde3, #343b45); --well: light-dark(#f5f7f9, #1a1f26); }
.fail { --tone: light-dark(#c4222f, #ff7b82); }
.warn { --tone: light-dark(#8f6000, #e3b341); }
.pass { --tone: light-dark(#1a7337, #5cc97a); }
.inconclusive { --tone: light-dark(#5b4bc4, #b0a5ff); }
.not-applicable { --tone: var(--soft); }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: light-dark(#fff, #11151a);
  max-width: 62rem; margin: 2.5rem auto; padding: 0 1.25rem; overflow-wrap: anywhere; }
code, pre, h1 { font-family: ui-monospace, Menlo, Consolas, monospace; }
code { font-size: .9em; }
h1 { font-size: 1.35rem; margin: .1rem 0; }
h2 { font-size: 1.05rem; margin: 2.2rem 0 .6rem; color: var(--tone); }
header p, dt { color: var(--soft); margin: 0; }
.outcome { border-left: 4px solid var(--tone); background: var(--well); padding: .7rem 1rem; margin: 1.2rem 0; }
.outcome p { margin: 0; }
.outcome p:first-child { color: var(--tone); font-weight: 600; }
nav { display: flex; flex-wrap: wrap; gap: .6rem; }
nav a { flex: 1 1 7rem; border: 1px solid var(--line); border-radius: 6px; padding: .5rem .8rem;
  color: var(--soft); text-decoration: none; }
nav b { display: block; font-size: 1.5rem; color: var(--tone); }
details { border-top: 1px solid var(--line); padding: .5rem 0; }
summary { cursor: pointer; }
.id { color: var(--tone); font-weight: 600; margin-right: .6rem; }
.tag { font-size: .7rem; border: 1px solid var(--line); border-radius: 4px; padding: 0 .3rem; margin-left: .4rem;
  color: var(--soft); white-space: nowrap; }
dl { display: grid; grid-template-columns: 5.5rem 1fr; gap: .15rem .5rem; margin: .6rem 0 .6rem 1rem; }
dd, pre { margin: 0; white-space: pre-wrap; }
.transcript { background: var(--well); border-radius: 6px; margin: 0 0 .5rem 1rem; padding: .5rem .7rem;
  max-height: 26rem; overflow: auto; }
.transcript div { display: grid; grid-template-columns: 1.3rem 1fr; font-size: 12.5px; padding: .12rem 0; }
.sent { color: light-dark(#0a5cad, #79b8ff); }
.note { color: var(--soft); font-style: italic; }
`;

export function htmlReport(report: Report, policy?: Policy): string {
  const { passed, failures, excused, counts, text } = summarize(report, policy);
  const groups = groupResults(report.results);
  const tone = passed ? 'pass' : failures.length > 0 ? 'fail' : 'inconclusive';
  const remark = report.incomplete?.detail ?? 'A rule is counted once for each revision in which it was judged.';
  const tiles = GRAVEST_FIRST.map(
    (verdict) => `<a class="${verdict}" href="#${verdict}"><b>${counts[verdict]}</b>${HEADINGS[verdict]}</a>`,
  );
  const sections = GRAVEST_FIRST.filter((verdict) => counts[verdict] > 0).map((verdict) => {
    const entries = groups.filter(({ result }) => result.verdict === verdict).map((group) => entry(group, excused));
    return `<section class="${verdict}" id="${verdict}"><h2>${HEADINGS[verdict]}</h2>\n${entries.join('\n')}</section>`;
  });

  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>mcpwire check: ${escape(report.target)}</title>
<style>${STYLE}</style>
<header>
<p>MCP conformance report</p>
<h1>${escape(report.target)}</h1>
<p>${escape(`${report.transport} · ${report.revisions.join(', ') || 'no revision agreed'}`)}</p>
</header>
<div class="outcome ${tone}"><p>${escape(text)}</p><p>${escape(remark)}</p></div>
<nav>${tiles.join('')}</nav>
${sections.join('\n')}
</html>
`;
}

function entry({ result, revisions }: Group, excused: CheckResult[]): string {
  const { id, title, level, verdict, transcript = [] } = result;
  const known = excused.includes(result);
  const facts = [['revisions', revisions.join(', ')], ...factsOf(result)].map(([label, fact = '']) => {
    const linked = label === 'spec' && fact.startsWith('https://');
    return `<dt>${label}</dt><dd>${linked ? `<a href="${escape(fact)}">${escape(fact)}</a>` : escape(fact)}</dd>`;
  });
  const lines = transcript.map(
    ({ direction, text }) =>
      `<div class="${escape(direction)}"><span>${ARROWS[direction]}</span><pre>${escape(text)}</pre></div>`,
  );
  const tags = [level, ...(known ? ['in the baseline'] : [])].map((tag) => `<span class="tag">${escape(tag)}</span>`);
  const rule = escape(title).replace(/`([^`]+)`/g, '<code>$1</code>');
  return `<details${verdict === 'fail' && !known ? ' open' : ''}>
<summary><code class="id">${escape(id)}</code>${rule}${tags.join('')}</summary>
<dl>${facts.join('')}</dl>${lines.length > 0 ? `<div class="transcript">${lines.join('')}</div>` : ''}</details>`;
}
