// Our server with software that others wrote: clients, web frameworks and nginx.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import t from 'tap';
import { connect } from 'mcpwire';
import { createHandler } from 'mcpwire/server';
import { nginxMissing, startNginx } from '../../fixtures/nginx.js';
import { startExpress, startFastify } from '../../fixtures/peers/frameworks.js';
import { withoutPython } from '../../fixtures/peers/launch.js';
import * as raw from '../../fixtures/server/raw.js';
import { createSubject, SUBJECT } from '../../fixtures/server/subject.js';

const { call, everywhere, Inbox, LEGACY, MODERN, NETWORK, openRaw, serve, textOf, TRANSPORTS, urlFor } = raw;
const USED = { tool: 'echo', echo: 'Grüße, 世界 🌍', sum: 3 };
const ASKED = { ...USED, asked: 'Hello, Ada' };
const WITHOUT_WEBSOCKET = ['stdio', 'streamable-http', 'sse'];

async function uses(t, [command, ...args], transports, expected) {
  const { url } = await serve(t);
  const targets = transports.map((transport) => (transport === 'stdio' ? SUBJECT : urlFor(url, transport)));
  const { stdout } = await promisify(execFile)(command, [...args, ...targets]);
  const results = stdout.trim().split('\n');
  transports.forEach((transport, index) => {
    const result = JSON.parse(results[index]);
    t.hasStrict(result, expected, transport);
    t.strictSame(result.errors ?? [], []);
  });
}
const client = (name) => [process.execPath, 'fixtures/peers/clients.js', name];
const python = [
  process.env.MCPWIRE_PYTHON ?? '.python/bin/python',
  'fixtures/peers/python-client.py',
  process.execPath,
];

t.test('SDK 1 lists and calls tools on all four transports', (t) => uses(t, client('sdk1'), TRANSPORTS, ASKED));
t.test('SDK 2 lists and calls tools in the legacy era', (t) =>
  uses(t, client('sdk2-legacy'), WITHOUT_WEBSOCKET, { ...ASKED, revision: LEGACY }),
);
t.test('SDK 2 lists and calls tools in the modern era', (t) =>
  uses(t, client('sdk2-modern'), WITHOUT_WEBSOCKET, { ...ASKED, revision: MODERN }),
);
t.test('@ai-sdk/mcp lists and calls tools on its three transports', (t) =>
  uses(t, client('ai-sdk'), WITHOUT_WEBSOCKET, USED),
);
t.test('the Python SDK lists and calls tools on all four transports', { skip: withoutPython }, (t) =>
  uses(t, python, TRANSPORTS, ASKED),
);

/** A question cannot be answered, nor an update heard, unless events pass while their stream is still open. */
function streamsThrough(t, url, server) {
  return everywhere(t, NETWORK, async (t, transport, protocolVersion) => {
    const onElicit = () => ({ action: 'accept', content: { answer: 'Ada' } });
    await using mcp = await connect(urlFor(url, transport), {
      transport,
      protocolVersion,
      onElicit,
      timeoutMs: 10_000,
    });
    t.equal((await mcp.callTool('ask')).content[0].text, 'Hello, Ada');
    const updates = new Inbox();
    await mcp.subscribe('test://text', updates.push);
    await server.resourceUpdated('test://text');
    t.equal(await updates.next(), 'test://text');
  });
}

for (const [name, start] of [
  ['Express', startExpress],
  ['Express after express.json', (handler) => startExpress(handler, 'json')],
  ['Express after express.raw', (handler) => startExpress(handler, 'raw')],
  ['Fastify', startFastify],
]) {
  t.test(`createHandler serves every network transport under a prefix in ${name as string}`, async (t) => {
    const server = createSubject();
    const { url, close } = await start(createHandler(server, { maxMessageBytes: 5000, maxDepth: 10 }));
    t.teardown(close);
    await streamsThrough(t, url, server);
    t.equal(await (await raw.http(new URL('health', url))).text, 'ok', "the app's own routes are left alone");
    const peer = await openRaw(t, 'streamable-http', { url });
    t.equal((await peer.send(call(1, 'echo', { message: 'x'.repeat(5000) }))).status, 413, 'the limits hold');
    t.match(textOf(await peer.ask(call(2, 'whoami', { a: [[[[[[[[[[]]]]]]]]]] }))), 'maxDepth');
  });
}

t.test(
  'both SSE transports and WebSocket work through nginx, with its default buffering and a path prefix',
  { skip: nginxMissing },
  async (t) => {
    const { url, server } = await serve(t);
    const nginx = await startNginx([url], { prefix: '/tools/v1' });
    t.teardown(nginx.close);
    await streamsThrough(t, `${nginx.url}/mcp`, server);
  },
);
