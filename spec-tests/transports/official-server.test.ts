import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import t from 'tap';
import { faultsOf, runSuite, scoredScenarios } from '../../fixtures/conformance/suite.js';

const child = spawn(process.execPath, ['fixtures/conformance/server.js', '0'], {
  stdio: ['ignore', 'pipe', 'inherit'],
});
t.teardown(() => child.kill());
const [url] = await once(createInterface(child.stdout), 'line');

async function passes(t, revision, count, unscored) {
  const scored = await scoredScenarios('server', revision);
  t.equal(scored.length, count, 'scored scenarios');
  const { code, output, scenarios } = await runSuite('server', '--url', url, '--requirements', revision);
  for (const name of [...scored, ...unscored]) t.strictSame(faultsOf(scenarios.get(name)), [], name);
  t.equal(code, 0, 'the suite agrees', { output: output.slice(-4000) });
}

t.test('the official suite passes every server scenario of 2025-11-25', (t) =>
  passes(t, '2025-11-25', 30, ['server-session-lifecycle', 'server-sse-polling', 'json-schema-2020-12']),
);

t.test('the official suite passes every server scenario of 2026-07-28, and those of the tasks extension', (t) =>
  passes(t, '2026-07-28', 37, [
    'http-header-validation',
    'http-custom-header-server-validation',
    'json-schema-2020-12',
    'tasks-lifecycle',
    'tasks-capability-negotiation',
    'tasks-wire-fields',
    'tasks-request-state-removal',
    'tasks-mrtr-input',
    'tasks-request-headers',
    'tasks-dispatch-and-envelope',
    'tasks-required-task-error',
    'tasks-mrtr-composition',
  ]),
);
