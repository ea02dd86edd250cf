import t from 'tap';
import { faultsOf, runSuite, scoredScenarios } from '../../fixtures/conformance/suite.js';

process.env.NODE_OPTIONS = '--require ./fixtures/conformance/loopback.cjs';
// The suite starts every scenario's client at once, which on a busy machine takes longer than it allows by default.
const CLIENT = ['client', '--command', 'node fixtures/conformance/client.js', '--timeout', '120000'];
const EXTENSIONS = [
  'client-credentials-basic',
  'client-credentials-jwt',
  'dpop',
  'dpop-nonce',
  'enterprise-managed-authorization',
  'wif-jwt-bearer',
].map((name) => `auth/${name}`);

async function passes(t, revision, count) {
  const scored = await scoredScenarios('client', revision);
  t.equal(scored.length, count, 'scored scenarios');
  const { code, output, scenarios } = await runSuite(...CLIENT, '--requirements', revision);
  for (const name of [...scored, ...EXTENSIONS]) t.strictSame(faultsOf(scenarios.get(name)), [], name);
  t.equal(code, 0, 'the suite agrees', { output: output.slice(-4000) });
}

t.test('the official suite passes every client scenario of 2025-11-25, and its six extensions', (t) =>
  passes(t, '2025-11-25', 18),
);

t.test('the official suite passes every client scenario of 2026-07-28, and its six extensions', (t) =>
  passes(t, '2026-07-28', 32),
);

t.test("the official suite passes both scenarios of 2025-03-26's authorization", async (t) => {
  const { code, scenarios } = await runSuite(...CLIENT, '--suite', 'backcompat');
  t.strictSame([code, [...scenarios.values()].map(faultsOf)], [0, [[], []]]);
});
