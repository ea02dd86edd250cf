import { spawnSync } from 'node:child_process';
import t from 'tap';
import { call, initialize, modern, MODERN, openRaw, request, textOf } from '../../fixtures/server/raw.js';
import { SUBJECT } from '../../fixtures/server/subject.js';

t.test('what a handler prints goes to stderr, and stdout holds only messages', async (t) => {
  const peer = await openRaw(t, 'stdio');
  t.equal(textOf(await peer.ask(call(1, 'noisy'))), 'quiet');
  peer.child.stdin.end();
  t.strictSame(await peer.closed, { code: 0, stderr: 'from console.log\nfrom stdout.write\n' });
  t.strictSame(peer.inbox.items, []);
});

t.test('replies under way are finished when stdin ends, however the lines were saved', (t) => {
  const messages = [initialize(), call(1, 'flood', { count: 50, size: 1 }), call(2, 'big', { size: 2_000_000 })];
  const input = `\uFEFF${messages.map((message) => JSON.stringify(message)).join('\r\n\r\n')}`;
  const { status, stdout, stderr } = spawnSync(process.execPath, [SUBJECT], {
    input,
    encoding: 'utf8',
    maxBuffer: 1e7,
  });
  t.strictSame([status, stderr], [0, '']);
  const responses = new Map(
    stdout
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line))
      .map((response) => [response.id, response]),
  );
  t.strictSame([responses.size, textOf(responses.get(1)), textOf(responses.get(2)).length], [3, 'flooded', 2_000_000]);
  t.end();
});

t.test('when stdin ends, a listen gets its result and an open question fails its call', async (t) => {
  const peer = await openRaw(t, 'stdio', { capabilities: { elicitation: {} } });
  peer.send(modern(request(1, 'subscriptions/listen', { notifications: { toolsListChanged: true } })));
  peer.send(call(2, 'ask'));
  await peer.inbox.next(({ method }) => method === 'elicitation/create');
  peer.child.stdin.end();
  t.matchStrict((await peer.response(1)).result, {
    resultType: 'complete',
    _meta: { 'io.modelcontextprotocol/subscriptionId': 1 },
  });
  t.match(textOf(await peer.response(2)), /closed its side/);
  t.strictSame(await peer.closed, { code: 0, stderr: '' });
});

t.test('a call that outlasts shutdownMs after stdin ends is aborted, and the server exits', async (t) => {
  const peer = await openRaw(t, 'stdio', { version: MODERN, options: { shutdownMs: 50 } });
  peer.start(call(1, 'wait', { key: 'never' }));
  peer.child.stdin.end();
  t.strictSame(await peer.closed, { code: 0, stderr: '' });
});

t.test('when the client closes its read end the server stops, with no uncaught EPIPE', async (t) => {
  const peer = await openRaw(t, 'stdio');
  peer.child.stdout.destroy();
  peer.send(call(1, 'count', { to: 1000, size: 1000 }, { progressToken: 1 }));
  t.strictSame(await peer.closed, { code: 0, stderr: '' });
});

t.test('on stdio a tool that needs scopes is closed unless a principal is given', async (t) => {
  const anonymous = await openRaw(t, 'stdio');
  t.match(textOf(await anonymous.ask(call(1, 'secret'))), /Insufficient scope/);
  const trusted = await openRaw(t, 'stdio', { options: { principal: { id: 'me', scopes: ['vault'] } } });
  t.equal(textOf(await trusted.ask(call(1, 'secret'))), 'The vault is open.');
});
