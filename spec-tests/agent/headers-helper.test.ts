import { existsSync, mkdirSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from 'mcpwire';
import { loadConfig } from 'mcpwire/agent';
import t from 'tap';
import { textServer } from '../../fixtures/agent/text-server.js';
import { run } from '../../fixtures/cli/run.js';
import { next, scripted, temporaryFolder } from '../../fixtures/scripted/index.js';

// Each run adds a line to the file `runs` in its folder, and gives the count as its key.
const COUNTING = `echo >> runs; printf '{"X-Key": "secret-%s"}' $(wc -l < runs)`;

async function configured(t, entry, { file = '.mcp.json', env = {} } = {}) {
  const folder = (process.env.HOME = realpathSync(temporaryFolder(t)));
  const project = join(folder, 'project');
  mkdirSync(project);
  mkdirSync(join(folder, '.claude'));
  const path = join(project, file);
  writeFileSync(path, JSON.stringify({ mcpServers: { a: entry } }));
  const runs = () => (existsSync(join(project, 'runs')) ? readFileSync(join(project, 'runs')).length : 0);
  return { target: (await loadConfig(path, { env })).a, path, project, runs };
}

async function open(t, target, options = {}) {
  const client = await connect(target, options);
  t.teardown(() => client.close());
  return client;
}

t.test('it runs once on connecting, not on loading, and its headers win and are secrets', async (t) => {
  const server = await textServer(t);
  const headers = { 'x-key': 'static', 'X-Other': 'kept' };
  const { target, runs } = await configured(t, { url: server.url, headers, headersHelper: COUNTING });
  t.equal(runs(), 0);
  const events = [];
  const client = await open(t, target, { observe: (event) => events.push(event) });
  await client.callTool('go');
  t.equal(runs(), 1);
  t.strictSame([...new Set(server.headers.map((sent) => `${sent['x-key']} ${sent['x-other']}`))], ['secret-1 kept']);
  t.match(JSON.stringify(events), /^(?!.*secret-1).*x-key/);
});

t.test('after a 401 or 403 it runs again, and the request is sent once more', async (t) => {
  const server = await textServer(t);
  const { target, runs } = await configured(t, { url: server.url, headersHelper: COUNTING });
  const client = await open(t, target);
  server.refuses = (headers, method) => method === 'tools/call' && headers['x-key'] === 'secret-1' && 401;
  await Promise.all([client.callTool('go'), client.callTool('go')]);
  t.strictSame([runs(), server.calls.length], [2, 2]);
  server.refuses = (_, method) => method === 'tools/call' && 403;
  await t.rejects(client.callTool('go'), { code: 'HTTP_STATUS', status: 403 });
  t.equal(runs(), 3);
});

t.test('it runs again for a reconnect', async (t) => {
  const peer = await scripted(t);
  const { target, runs } = await configured(t, { url: peer.urls.websocket, headersHelper: COUNTING });
  const client = await open(t, target);
  const reconnected = next(client, 'state', (state) => state === 'connected');
  peer.channel.terminate();
  await reconnected;
  t.equal(runs(), 2);
});

t.test("it is told of its server, and a project's helper gets no credential", async (t) => {
  const headersHelper = `printf '{"a": "%s"}' "$CLAUDE_CODE_MCP_SERVER_NAME $CLAUDE_CODE_MCP_SERVER_URL $MY_TOKEN $KEYBOARD $PWD"`;
  const entry = { url: 'http://127.0.0.1/${MY_TOKEN}', headersHelper };
  const env = { MY_TOKEN: 't', KEYBOARD: 'k' };
  const { target, project } = await configured(t, entry, { env });
  t.strictSame(await target.headersHelper(), { a: `a http://127.0.0.1/REDACTED  k ${project}` });
  const user = await configured(t, entry, { env, file: '../.claude.json' });
  t.strictSame(await user.target.headersHelper(), { a: `a http://127.0.0.1/t t k ${process.env.HOME}/.claude` });
});

t.test('one that fails ends the connection with the cause, and its output is not repeated', async (t) => {
  const server = await textServer(t);
  for (const [headersHelper, cause] of [
    ['echo secret; echo secret >&2; exit 3', 'exited with code 3'],
    ['echo secret', 'did not print a JSON object'],
    [`echo '{"secret": 1}'`, 'did not print a JSON object'],
  ]) {
    const { target } = await configured(t, { url: server.url, headersHelper });
    await t.rejects(connect(target), {
      code: 'CALLBACK_FAILED',
      message: new RegExp(`^(?!.*secret).*headersHelper.*${cause}`, 's'),
    });
  }
  t.strictSame(server.headers, []);
});

t.test('a command given as text is not run, since only loadConfig may turn one into a function', async (t) => {
  await t.rejects(connect({ url: 'http://127.0.0.1:1', headersHelper: 'true' }), {
    code: 'INVALID_TARGET',
    message: /loadConfig/,
  });
});

t.test('the commands run it too, and -H wins over it', async (t) => {
  const server = await textServer(t, { refuses: (headers) => !headers['x-key'] && 401 });
  const { path } = await configured(t, { url: server.url, headersHelper: COUNTING });
  t.hasStrict(await run(['tools', 'a', '--config', path]), { code: 0, stdout: 'go\n' });
  await run(['tools', 'a', '--config', path, '-H', 'X-Key: mine']);
  t.equal(server.headers.at(-1)['x-key'], 'mine');
  server.headers.length = 0;
  await run(['check', 'a', '--config', path, '--only', 'lifecycle']);
  t.equal(server.headers[0]['x-key'], 'secret-3');
});
