// The bridge between software that others wrote: the official clients before it, and real servers behind it.
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { connect } from 'mcpwire';
import t from 'tap';
import { caller, eventually, serveBridge } from '../../fixtures/bridge/setup.js';
import { startEverything, startSdk2, stdio, withoutPython } from '../../fixtures/peers/launch.js';
import { Inbox, LEGACY, MODERN, serve, textOf, TRANSPORTS, urlFor } from '../../fixtures/server/raw.js';

const WITHOUT_WEBSOCKET = ['stdio', 'streamable-http', 'sse'];
const ASKED = { tool: 'echo', echo: 'Grüße, 世界 🌍', sum: 3, asked: 'Hello, Ada', errors: [] };
const MCPWIRE = new URL('../../dist/', import.meta.url);

for (const [client, transports] of Object.entries({
  sdk1: TRANSPORTS,
  'sdk2-legacy': WITHOUT_WEBSOCKET,
  'sdk2-modern': WITHOUT_WEBSOCKET,
})) {
  t.test(`${client} calls tools and answers questions through it, with an upstream of either era`, async (t) => {
    const remote = (await serve(t)).url;
    const script = (protocolVersion) => `
      import { createBridge } from '${new URL('bridge/index.js', MCPWIRE)}';
      import { serveStdio } from '${new URL('server/index.js', MCPWIRE)}';
      await serveStdio(createBridge('${remote}', { protocolVersion: '${protocolVersion}' }));`;
    const folder = t.testdir({ [`${LEGACY}.mjs`]: script(LEGACY), [`${MODERN}.mjs`]: script(MODERN) });
    const targets = [];
    for (const protocolVersion of [LEGACY, MODERN]) {
      const { url } = await serveBridge(t, remote, { protocolVersion });
      targets.push(
        ...transports.map((way) => (way === 'stdio' ? join(folder, `${protocolVersion}.mjs`) : urlFor(url, way))),
      );
    }
    const { stdout } = await promisify(execFile)(process.execPath, ['fixtures/peers/clients.js', client, ...targets]);
    const results = stdout.trim().split('\n');
    for (const [index, target] of targets.entries()) {
      const { revision, ...result } = JSON.parse(results[index]);
      t.strictSame({ ...result, counted: undefined }, { ...ASKED, counted: undefined }, target);
      if (client !== 'sdk1') t.equal(revision, client === 'sdk2-modern' ? MODERN : LEGACY);
    }
  });
}

const text = ({ content }) => content.map((block) => block.text).join('\n');

async function updateAfter(mcp, uri, tool) {
  const updates = new Inbox();
  await mcp.subscribe(uri, updates.push);
  await mcp.callTool(tool);
  return updates.next();
}

t.test('all that server-everything offers reaches a caller of either era', async (t) => {
  const { url } = await serveBridge(t, stdio.everything);
  async function use(protocolVersion) {
    const mcp = await connect(url, {
      protocolVersion,
      onElicit: () => ({ action: 'accept', content: { name: 'Ada', interpretation: 'programming' } }),
      onSample: () => ({ role: 'assistant', model: 'test', content: { type: 'text', text: 'A poem' } }),
      roots: [{ uri: 'file:///work', name: 'work' }],
    });
    t.equal(mcp.serverInfo.name, 'mcp-servers/everything', protocolVersion);
    t.ok(mcp.instructions.length > 100);
    await eventually(async () => (await mcp.listTools()).some(({ name }) => name === 'trigger-elicitation-request'));
    t.match(text(await mcp.callTool('trigger-elicitation-request')), 'Ada');
    t.match(text(await mcp.callTool('trigger-sampling-request', { prompt: 'Write' })), 'A poem');
    t.match(text(await mcp.callTool('get-roots-list')), 'file:///work');

    const progress = [];
    await mcp.callTool(
      'trigger-long-running-operation',
      { duration: 0.1, steps: 2 },
      { onProgress: (step) => progress.push(step.progress) },
    );
    t.strictSame(progress, [1, 2]);
    const [{ uri }] = await mcp.listResources();
    t.equal((await mcp.readResource(uri)).contents[0].uri, uri);
    t.equal(await updateAfter(mcp, uri, 'toggle-subscriber-updates'), uri);
    t.ok((await mcp.listResourceTemplates()).length > 0);
    const completion = await mcp.complete(
      { type: 'ref/prompt', name: 'completable-prompt' },
      { name: 'department', value: 'E' },
    );
    t.strictSame(completion.values, ['Engineering']);
    t.match(
      text(await mcp.callTool('simulate-research-query', { topic: 'python', ambiguous: true })),
      /Research Report: python \(programming\)/,
    );
    await mcp.close();
  }
  await Promise.all([LEGACY, MODERN].map(use));
});

t.test('a server on SDK 2 that refuses the legacy era serves a legacy caller', async (t) => {
  const remote = await startSdk2('modern');
  t.teardown(remote.stop);
  for (const target of [remote.url, stdio.sdk2('modern')]) {
    const { url, close } = await serveBridge(t, target);
    const mcp = await connect(url, {
      protocolVersion: '2025-06-18',
      onElicit: () => ({ action: 'accept', content: { name: 'Ada' } }),
    });
    t.equal(text(await mcp.callTool('greet')), 'Hello, Ada');
    t.equal(text(await mcp.callTool('region', { region: 'é' })), 'é');
    t.equal(await updateAfter(mcp, 'note://one', 'touch'), 'note://one');
    await mcp.close();
    await close();
  }
});

t.test(
  'SDK 2 keeps no legacy session over HTTP, so the bridge speaks the modern era to it and questions pass',
  async (t) => {
    const remote = await startSdk2('both');
    t.teardown(remote.stop);
    const { url } = await serveBridge(t, remote.url);
    const mcp = await connect(url, {
      protocolVersion: LEGACY,
      onElicit: () => ({ action: 'accept', content: { name: 'Ada' } }),
    });
    t.equal(text(await mcp.callTool('greet')), 'Hello, Ada');
    await mcp.close();
  },
);

t.test('a remote server-everything that is killed fails the call in flight', async (t) => {
  const remote = await startEverything('streamable-http');
  const peer = await caller(t, (await serveBridge(t, remote.url)).url, 'websocket', LEGACY);
  const running = peer.tool('trigger-long-running-operation', { duration: 600, steps: 6000 }, { progressToken: 1 });
  await peer.notified('progress');
  await remote.stop();
  t.matchStrict((await running).error, { code: -32603, message: /may have had its effect/ });
});

t.test('server-memory 0.6, server-everything’s HTTP+SSE and the Python SDK serve a modern caller', async (t) => {
  const remote = await startEverything('sse');
  t.teardown(remote.stop);
  const env = { MEMORY_FILE_PATH: join(t.testdir(), 'memory.json') };
  const cases = [
    [stdio.oldMemory, 'read_graph', {}, /entities/],
    [remote.url, 'echo', { message: 'hi' }, /hi/],
    ...(withoutPython ? [] : [[stdio.python, 'echo', { message: 'hi' }, /hi/]]),
  ];
  for (const [target, tool, args, expected] of cases) {
    const { url, close } = await serveBridge(t, target, { env });
    t.match(textOf(await (await caller(t, url, 'streamable-http', MODERN)).tool(tool, args)), expected);
    await close();
  }
});
