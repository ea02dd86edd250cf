// The bridge's own end conforms, whatever is behind it.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { check } from 'mcpwire/check';
import t from 'tap';
import { serveBridge } from '../../fixtures/bridge/setup.js';
import { faultsOf, runSuite, scoredScenarios } from '../../fixtures/conformance/suite.js';
import { startEverything } from '../../fixtures/peers/launch.js';

// Over HTTP it breaks rules of the transport that it has no chance to break over stdio, and it starts only once.
t.test('the checker finds no failure at any revision, with server-everything behind it', async (t) => {
  const remote = await startEverything('streamable-http');
  const { url } = await serveBridge(t, remote.url);
  t.teardown(remote.stop);
  const { results, revisions, crashes } = await check(url, { calls: [{ name: 'echo', arguments: { message: 'hi' } }] });
  t.strictSame([results.filter(({ verdict }) => verdict === 'fail'), crashes, revisions.length], [[], [], 5]);
});

const SKIPPED_BY_THE_SUITE = 'tasks-status-notifications';

const child = spawn(process.execPath, ['fixtures/conformance/server.js', '0'], {
  stdio: ['ignore', 'pipe', 'inherit'],
});
t.teardown(() => child.kill());
const [behind] = await once(createInterface(child.stdout), 'line');

for (const [revision, upstream] of [
  ['2025-11-25', '2025-11-25'],
  ['2025-11-25', '2026-07-28'],
  ['2026-07-28', '2026-07-28'],
]) {
  t.test(`the official server suite passes at ${revision}, with the upstream at ${upstream}`, async (t) => {
    const { url } = await serveBridge(t, behind, revision === upstream ? {} : { protocolVersion: upstream });
    const { code, output, scenarios } = await runSuite('server', '--url', url, '--requirements', revision);
    const scored = await scoredScenarios('server', revision);
    const wanted = new Set([...scored, ...[...scenarios.keys()].filter((name) => name !== SKIPPED_BY_THE_SUITE)]);
    t.strictSame(
      [...wanted].flatMap((name) => faultsOf(scenarios.get(name)).map((fault) => `${name}: ${fault}`)),
      [],
    );
    t.equal(code, 0, 'the suite agrees', { output: output.slice(-4000) });
  });
}
