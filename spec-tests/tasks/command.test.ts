// `mcpwire call` with a task, and `mcpwire task`.
import t from 'tap';
import { listen } from 'mcpwire/server';
import { onTerminal, run, start, withoutTerminal } from '../../fixtures/cli/run.js';
import { LEGACY, MODERN } from '../../fixtures/server/raw.js';
import { createGates } from '../../fixtures/server/subject.js';
import { createTaskSubject } from '../../fixtures/tasks/server.js';

const gates = createGates();
const { url, close } = await listen(createTaskSubject({ gates }), { shutdownMs: 0 });
t.teardown(close);

for (const version of [MODERN, LEGACY]) {
  const words = (command, ...more) => [command, url, ...more, '--protocol-version', version];

  t.test(`${version}: call shows the status as it goes, and an interruption cancels the task`, async (t) => {
    const key = `shown${version}`;
    const command = start(words('call', 'gated', JSON.stringify({ key, steps: ['Reading', 'Writing'] })));
    await command.until('Reading\n', 'stderr');
    gates.open(`${key}:Reading`);
    await command.until('Writing\n', 'stderr');
    command.child.kill('SIGINT');
    await gates.opened(`${key}:aborted`);
    t.matchStrict(await command.ended, { code: 130, stderr: /^Running as the task [\da-f-]{36}\nReading\nWriting\n/ });
  });

  t.test(`${version}: --detach prints the id, and task waits for it or cancels it`, async (t) => {
    const key = `detached${version}`;
    const detached = await run(words('call', 'gated', JSON.stringify({ key, steps: ['Reading'] }), '--detach'));
    t.matchStrict(detached, { code: 0, stdout: /^[\da-f-]{36}\n$/, stderr: /^$/ });
    const id = detached.stdout.trim();

    const interrupted = start(words('task', id));
    await interrupted.until('Reading', 'stderr');
    interrupted.child.kill('SIGINT');
    await interrupted.ended;
    gates.open(`${key}:Reading`);
    gates.open(key);
    t.hasStrict(await run(words('task', id)), { code: 0, stdout: `${key} opened\n` });
    t.hasStrict(await run(words('task', id, '--cancel')), { code: 0, stdout: 'The task had already completed.\n' });

    const { taskId } = JSON.parse(
      (await run(words('call', 'gated', `key=never${version}`, '--detach', '--json'))).stdout,
    );
    t.strictSame(JSON.parse((await run(words('task', taskId, '--cancel', '--json'))).stdout), {
      taskId,
      status: 'cancelled',
    });
    t.matchStrict(await run(words('task', taskId)), { code: 1, stderr: /was cancelled/ });
  });
}

t.test('an id that the server does not know, and --detach with a plain tool, are explained', async (t) => {
  t.matchStrict(await run(['task', url, 'none']), { code: 1, stderr: /Unknown task/ });
  const plain = await run(['call', url, 'echo', 'message=hi', '--detach']);
  t.matchStrict(plain, { code: 0, stdout: /^hi\n$/, stderr: /did not run echo as a task/ });
});

t.test('on a terminal the status is one line that is redrawn', { skip: withoutTerminal }, async (t) => {
  const session = onTerminal(['call', url, 'gated', '{"key":"drawn","steps":["Reading"]}']);
  await session.until('100%  Reading');
  gates.open('drawn:Reading');
  gates.open('drawn');
  t.matchStrict(await session.ended, { code: 0, stdout: /drawn opened/ });
});
