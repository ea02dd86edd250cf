// Short forms of spec-tests/bench/chaos.js and cycles.js.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import t from 'tap';
import { NETWORK_CASES, overNetwork, overStdio } from '../../fixtures/chaos/run.js';

t.jobs = 3;

for (const where of NETWORK_CASES) {
  t.test(
    `through cuts, every call settles, none runs twice, and unsent is true: ${where.transport}, ${where.revision}`,
    async (t) => {
      const { faults, cuts } = await overNetwork(where, { calls: 600, cuts: 12, seed: 1 });
      t.strictSame([faults, cuts], [[], 12]);
    },
  );
}

for (const revision of ['2025-11-25', '2026-07-28']) {
  t.test(`through kills, every call settles, none runs twice, and unsent is true: stdio, ${revision}`, async (t) => {
    const { faults, cuts } = await overStdio({ revision }, { kills: 6, seed: 1 });
    t.strictSame([faults, cuts], [[], 6]);
  });
}

t.test('closed clients leave no socket, timer, listener or child, and their program exits by itself', async (t) => {
  const { stdout, stderr } = await promisify(execFile)(process.execPath, [
    '--expose-gc',
    'spec-tests/bench/cycles.js',
    '20',
    '3',
  ]);
  const { before, after } = JSON.parse(stdout);
  t.strictSame(
    after.resources.filter((name) => name !== 'PipeWrap'),
    [],
  );
  t.strictSame([after.resources, after.listeners, stderr], [before.resources, before.listeners, '']);
});
