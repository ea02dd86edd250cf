// Nothing that a server sends or a caller's code does may crash the client, exhaust its memory, or break it for good.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import t from 'tap';
import { connect } from 'mcpwire';
import {
  answer,
  failure,
  log,
  NETWORK_TRANSPORTS,
  open,
  progress,
  result,
  scripted,
  scriptedStdio,
} from '../../fixtures/scripted/index.js';

const revoked = Proxy.revocable({}, {});
revoked.revoke();
const ODD_VALUES = [undefined, null, Symbol('odd'), Object.create(null), revoked.proxy];
const thrower = (value) => () => {
  throw value;
};
const never = () => new Promise(() => {});
const onCall = (act) => (turn, peer) => turn.is('tools/call') && act(turn, peer);

/** Runs a module in a process of its own, without the test runner's loader. `limits` are shell commands. */
async function run(program, { flags = [], limits = '' } = {}) {
  const args = ['-c', `${limits} exec "$@"`, 'sh', process.execPath, ...flags, '--input-type=module', '-e', program];
  const { stdout } = await promisify(execFile)('sh', args, { env: { PATH: process.env.PATH } });
  return stdout.trim().split('\n');
}

/** A custom transport that answers as it should, but for `changes`. */
function customTransport(changes) {
  let receive;
  const transport = {
    run: (given) => ((receive = given), never()),
    call(request) {
      if (request.method !== 'tools/call') queueMicrotask(() => receive(answer(request), { route: transport }));
      return changes.cancel;
    },
    notify: async () => {},
    close: async () => {},
    ...changes,
  };
  return () => transport;
}

t.jobs = 4;

t.test('a listener or a callback may throw or reject with anything', async (t) => {
  const question = { jsonrpc: '2.0', id: 'q', method: 'elicitation/create', params: { message: '?' } };
  const script = (turn, peer) => {
    if (turn.is('tools/call')) turn.reply(log(1), progress(turn.message, 1), question);
    if (turn.message.id === 'q') turn.reply(answer(peer.saw('tools/call').at(-1).message));
  };
  const peer = await scripted(t, script);
  for (const value of ODD_VALUES) {
    // oxlint-disable-next-line unicorn/no-thenable
    const thenable = () => ({ then: (_resolve, reject) => reject(value) });
    for (const fail of [thrower(value), async () => thrower(value)(), thenable]) {
      const mcp = await open(t, peer.urls.websocket, { observe: fail, onElicit: fail });
      for (const name of ['notification', 'warning', 'state']) mcp.on(name, fail);
      t.equal(await mcp.echo('hi', { onProgress: fail }), 'hi');
      await mcp.close();
    }
  }
});

t.test('credentials or a fetch that throw anything fail that request at once, and no other', async (t) => {
  const peer = await scripted(t);
  for (const value of ODD_VALUES) {
    let armed = false;
    const once =
      (otherwise) =>
      (...args) =>
        armed ? ((armed = false), thrower(value)()) : otherwise?.(...args);
    const auth = (members) => ({ auth: { authorizer: () => ({ token: () => 'a-token', ...members }) } });
    for (const options of [
      { headers: once() },
      { meta: once() },
      { fetch: once(fetch) },
      auth({ token: once() }),
      auth({ headers: once() }),
      auth({ onResponse: once() }),
    ]) {
      const mcp = await open(t, peer.url, { ...options, protocolVersion: '2025-11-25', roots: [] });
      await mcp.echo();
      armed = true;
      const { name, code } = await failure(mcp.echo());
      t.strictSame([name, code === 'TIMEOUT', await mcp.echo()], ['McpwireError', false, 'hi']);
      await mcp.close();
    }
  }
});

t.test('a custom transport may throw when it cancels, and may never close', async (t) => {
  const mcp = await connect(customTransport({ cancel: thrower(new Error('No.')), close: never }));
  await t.rejects(mcp.callTool('echo', {}, { timeoutMs: 20 }), { code: 'TIMEOUT', outcome: 'unknown' });
  await t.resolves(mcp.close());
});

for (const transport of NETWORK_TRANSPORTS) {
  t.test(`close settles while a login, a question and a subscription are pending: ${transport}`, async (t) => {
    const question = { jsonrpc: '2.0', id: 'q', method: 'elicitation/create', params: { message: '?' } };
    const peer = await scripted(t, (turn) => {
      if (turn.is('tools/call')) turn.reply(question);
      if (turn.is('resources/subscribe')) turn.hold();
    });
    let stuck = false;
    const auth = { authorizer: () => ({ token: () => (stuck ? never() : undefined) }) };
    const mcp = await open(t, peer.urls[transport], { auth, onElicit: never });
    const pending = [mcp.echo(), mcp.subscribe('n://a')].map(failure);
    await Promise.all([peer.sees('tools/call'), peer.sees('resources/subscribe')]);
    stuck = true;
    pending.push(failure(mcp.echo()));
    await mcp.close();
    t.strictSame(
      (await Promise.all(pending)).map(({ code }) => code),
      ['CLOSED', 'CLOSED', 'CLOSED'],
    );
  });
}

t.test('a message with millions of values is refused before it is parsed, and the next call works', async (t) => {
  const wide = (turn) =>
    JSON.stringify(result(turn.message, { rows: 0 })).replace('"rows":0', `"rows":[${'{},'.repeat(4e6)}0]`);
  const peer = await scripted(
    t,
    onCall((turn) => turn.nth === 1 && turn.respond(200, wide(turn), { 'content-type': 'application/json' })),
  );
  const mcp = await open(t, peer.url);
  await t.rejects(mcp.echo(), { code: 'LIMIT_EXCEEDED', outcome: 'unknown', message: /maxMessageBytes/ });
  t.equal(await mcp.echo(), 'hi');
});

for (const type of ['application/json', 'text/event-stream']) {
  t.test(`a response in one-byte chunks fits a small heap: ${type}`, async (t) => {
    const peer = await scripted(
      t,
      onCall((turn) => {
        const json = JSON.stringify(answer(turn.message));
        const chunks = (type === 'application/json' ? json : `data: ${json}\n\n`).replace(/[^]/g, '1\r\n$&\r\n');
        const head = `HTTP/1.1 200 OK\r\ncontent-type: ${type}\r\ntransfer-encoding: chunked\r\n\r\n`;
        turn.hold(turn.response.socket.end(`${head}${chunks}0\r\n\r\n`));
      }),
    );
    const program = `
      const mcp = await (await import('mcpwire')).connect('${peer.url}');
      console.log((await mcp.callTool('echo', { message: 'x'.repeat(1e6) })).content[0].text.length);
      await mcp.close();`;
    t.strictSame(await run(program, { flags: ['--max-old-space-size=48'] }), ['1000000']);
  });
}

t.test('a moment without file descriptors is not remembered, on any transport', async (t) => {
  const urls = await Promise.all(NETWORK_TRANSPORTS.map(async (transport) => (await scripted(t)).urls[transport]));
  const targets = [...urls, scriptedStdio(t, 'none').entry];
  const program = `
    import fs from 'node:fs';
    import { connect } from 'mcpwire';
    const attempt = (target) => connect(target).then((mcp) => mcp.close().then(() => 'connected'), ({ code }) => code);
    const attemptAll = async () => console.log(String(await Promise.all(${JSON.stringify(targets)}.map(attempt))));
    console.log('started');
    const held = [];
    try { for (;;) held.push(fs.openSync('/dev/null')); } catch {}
    await attemptAll();
    for (const descriptor of held) fs.closeSync(descriptor);
    await attemptAll();`;
  t.strictSame(await run(program, { limits: 'ulimit -n 128;' }), [
    'started',
    String(Array(4).fill('CONNECT_FAILED')),
    String(Array(4).fill('connected')),
  ]);
});
