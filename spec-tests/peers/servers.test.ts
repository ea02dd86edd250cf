// Our client against servers that others wrote, with one string and no options.
import { pathToFileURL } from 'node:url';
import t from 'tap';
import { connect } from 'mcpwire';
import * as peers from '../../fixtures/peers/launch.js';
import { temporaryFolder, until } from '../../fixtures/scripted/index.js';

const MESSAGE = 'Grüße, 世界 🌍';
const command = (url) => async () => ({ url, stop() {} });
const bare = async () => {
  const peer = await peers.startEverything('streamable-http');
  return { ...peer, url: new URL(peer.url).origin };
};
const skip = peers.withoutPython;

const SERVERS = [
  ['server-everything', command(peers.stdio.everything), 'stdio', '2025-11-25'],
  ['server-everything', () => peers.startEverything('streamable-http'), 'streamable-http', '2025-11-25'],
  ['server-everything as a bare host', bare, 'streamable-http', '2025-11-25'],
  ['server-everything', () => peers.startEverything('sse'), 'sse', '2025-11-25'],
  ['a modern-only SDK 2 server', command(peers.stdio.sdk2('modern')), 'stdio', '2026-07-28'],
  ['a modern-only SDK 2 server', () => peers.startSdk2('modern'), 'streamable-http', '2026-07-28'],
  ['an SDK 2 server of both eras', () => peers.startSdk2('both'), 'streamable-http', '2026-07-28'],
  ['supergateway', () => peers.startSupergateway('websocket'), 'websocket', '2025-11-25'],
  ['the Python SDK', command(peers.stdio.python), 'stdio', '2025-11-25', skip],
  ['the Python SDK', () => peers.startPython('streamable-http'), 'streamable-http', '2025-11-25', skip],
  ['the Python SDK', () => peers.startPython('sse'), 'sse', '2025-11-25', skip],
  ['the Python SDK', () => peers.startPython('websocket'), 'websocket', '2025-11-25', skip],
];

async function open(t, start, options) {
  const peer = await start();
  t.teardown(peer.stop);
  const mcp = await connect(peer.url, options);
  t.teardown(() => mcp.close());
  return mcp;
}

for (const [name, start, transport, revision, skip] of SERVERS) {
  t.test(`one string reaches ${name} over ${transport}`, { skip }, async (t) => {
    const mcp = await open(t, start);
    t.strictSame([mcp.transport, mcp.protocolVersion], [transport, revision]);
    t.ok((await mcp.listTools()).some((tool) => tool.name === 'echo'));
    t.match((await mcp.callTool('echo', { message: MESSAGE })).content[0].text, MESSAGE);
  });
}

t.test('one string reaches server-memory 0.6.2, at the first revision', async (t) => {
  const mcp = await connect(peers.stdio.oldMemory);
  t.teardown(() => mcp.close());
  t.equal(mcp.protocolVersion, '2024-11-05');
  t.ok((await mcp.listTools()).some((tool) => tool.name === 'create_entities'));
  const created = await mcp.callTool('create_entities', {
    entities: [{ name: MESSAGE, entityType: 'x', observations: [] }],
  });
  await mcp.callTool('delete_entities', { entityNames: [MESSAGE] });
  t.match(JSON.stringify(created), MESSAGE);
});

const poet = { onSample: () => ({ role: 'assistant', model: 'script', content: { type: 'text', text: 'Roses' } }) };

for (const [transport, start] of [
  ['stdio', command(peers.stdio.sdk2('modern'))],
  ['Streamable HTTP', () => peers.startSdk2('modern')],
]) {
  t.test(`every feature works against SDK 2 in the modern era over ${transport}`, async (t) => {
    const mcp = await open(t, start, { ...poet, onElicit: () => ({ action: 'accept', content: { name: 'Ada' } }) });
    const text = async (...call) => (await mcp.callTool(...call)).content[0].text;

    t.equal(await text('region', { region: 'Zürich' }), 'Zürich', 'Mcp-Param-* before any listing');
    const steps = [];
    await mcp.callTool('count', { to: 3 }, { onProgress: ({ progress }) => steps.push(progress) });
    t.strictSame(steps, [1, 2, 3]);
    t.equal(await text('greet'), 'Hello, Ada', "elicitation, with the form's default");
    t.equal(await text('sample'), 'Roses');

    const controller = new AbortController();
    const options = { signal: controller.signal, onProgress: () => controller.abort() };
    await t.rejects(mcp.callTool('count', { to: 1, hang: true }, options), { code: 'ABORTED', outcome: 'unknown' });
    while ((await text('cancellations')) !== '1');

    let heard;
    const updated = new Promise((resolve) => (heard = resolve));
    await mcp.subscribe('note://one', heard);
    await mcp.callTool('touch');
    t.equal(await updated, 'note://one');
    t.equal((await mcp.readResource('note://one')).contents[0].text, 'one');
    t.equal((await mcp.getPrompt('hello')).messages[0].content.text, 'Hi');
  });
}

for (const [transport, start] of [
  ['stdio', command(peers.stdio.everything)],
  ['Streamable HTTP', () => peers.startEverything('streamable-http')],
]) {
  t.test(`every feature works against server-everything in the legacy era over ${transport}`, async (t) => {
    const sent = [];
    const mcp = await open(t, start, {
      ...poet,
      onElicit: () => ({ action: 'accept', content: { name: 'Ada' } }),
      observe: (event) => event.type === 'send' && sent.push(JSON.parse(event.text)),
    });
    const call = async (...call) => JSON.stringify(await mcp.callTool(...call));

    const steps = [];
    const onProgress = ({ progress }) => steps.push(progress);
    await mcp.callTool('trigger-long-running-operation', { duration: 0.06, steps: 3 }, { onProgress });
    t.strictSame(steps, [1, 2, 3]);
    t.match(await call('trigger-elicitation-request'), /Ada.*It was a dark and stormy night/);
    t.match(await call('trigger-sampling-request', { prompt: 'A poem' }), 'Roses');

    const controller = new AbortController();
    const options = { signal: controller.signal, onProgress: () => controller.abort() };
    await t.rejects(mcp.callTool('trigger-long-running-operation', { duration: 1, steps: 20 }, options), {
      code: 'ABORTED',
    });
    const cancelled = sent.findLast(({ method }) => method === 'tools/call');
    t.matchStrict(sent.at(-1), { method: 'notifications/cancelled', params: { requestId: cancelled.id } });

    const [{ uri }] = await mcp.listResources();
    let heard;
    const updated = new Promise((resolve) => (heard = resolve));
    await mcp.subscribe(uri, heard);
    await mcp.callTool('toggle-subscriber-updates');
    t.equal(await updated, uri);
    await mcp.callTool('toggle-subscriber-updates');

    const ref = { type: 'ref/prompt', name: 'completable-prompt' };
    t.strictSame((await mcp.complete(ref, { name: 'department', value: 'E' })).values, ['Engineering']);
  });
}

t.test('server-filesystem follows the roots when they change', async (t) => {
  const [first, second] = [temporaryFolder(t), temporaryFolder(t)];
  const rootsOf = (folder) => [{ uri: pathToFileURL(folder).href }];
  const mcp = await open(t, command(peers.stdio.filesystem), { roots: rootsOf(first) });
  const allowed = async () => (await mcp.callTool('list_allowed_directories')).content[0].text;
  await until(async () => (await allowed()).includes(first));
  await mcp.setRoots(rootsOf(second));
  await until(async () => (await allowed()).includes(second));
  t.notMatch(await allowed(), first);
});
