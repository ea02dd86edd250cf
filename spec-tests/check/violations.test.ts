import t from 'tap';
import { CHECKS } from '../../dist/check/checks.js';

import { checkFixture, idsWith, VIOLATIONS } from '../../fixtures/check/violations.js';

// A run is mostly waiting, for silences that only time can show.
t.jobs = 6;
t.setTimeout(480_000);

const explain = ({ results, incomplete }) => ({
  incomplete,
  found: results
    .filter(({ verdict }) => verdict === 'fail' || verdict === 'warn')
    .map(({ id, actual }) => `${id}: ${actual}`),
});

t.test(
  'a server that keeps every rule gets no failure or warning, and every check passes on it somewhere',
  async (t) => {
    const reports = await Promise.all(
      [
        { transport: 'streamable-http', polls: true, token: 'the-right-token', auth: 'the-right-token' },
        { transport: 'streamable-http', versions: ['2026-07-28'] },
        { transport: 'sse' },
        { transport: 'websocket' },
        { transport: 'websocket', versions: ['2026-07-28', '2025-11-25'], calls: [{ name: 'slow' }] },
        { transport: 'stdio', versions: ['2026-07-28', '2025-03-26'] },
      ].map((setup) => checkFixture(setup)),
    );
    for (const report of reports) t.strictSame(idsWith(report, 'fail', 'warn'), [], report.transport, explain(report));
    t.equal(reports[0].revisions.length, 5);
    const passed = reports.flatMap((report) => idsWith(report, 'pass'));
    const neverPassed = CHECKS.map(({ id }) => id).filter((id) => !passed.includes(id));
    t.strictSame(neverPassed, ['subscriptions/ends-gracefully'], 'but for one that needs the server to shut down');
  },
);

// The list is made from the catalogue, so a check whose rule the server cannot break fails here.
for (const violation of VIOLATIONS) {
  const { fault, rule, alsoWarns } = violation;
  t.test(`breaking ${fault} makes that check fire, and no other`, async (t) => {
    const report = await checkFixture(violation);
    const fired = idsWith(report, 'fail', 'warn').filter((id) => id !== alsoWarns);
    t.strictSame(fired, [rule.id], 'it alone', explain(report));
    const verdict = rule.level === 'MUST' ? 'fail' : 'warn';
    const result = report.results.find((each) => each.id === rule.id && each.verdict === verdict);
    t.ok(
      result?.expected && result.actual && result.transcript.length > 0,
      `as a ${verdict}, with its proof`,
      explain(report),
    );
  });
}
