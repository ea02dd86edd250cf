// Recovery where the failure is an unusual one, or comes at an awkward moment.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import net from 'node:net';
import { promisify } from 'node:util';
import t from 'tap';
import { connect } from 'mcpwire';
import {
  answer,
  ECHO,
  error,
  event,
  failure,
  log,
  next,
  open,
  result,
  scripted,
  until,
} from '../../fixtures/scripted/index.js';

const MODERN = { revision: '2026-07-28' };
const SOON = { timeoutMs: 5000 };
const connected = (mcp) => next(mcp, 'state', (state) => state === 'connected');
const never = () => new Promise(() => {});

t.jobs = 4;

t.test('an HTTP+SSE server that stops listening before it drops its stream is reconnected to', async (t) => {
  const peer = await scripted(t, (turn) => turn.response.setHeader('connection', 'close'));
  const mcp = await open(t, peer.urls.sse, SOON);
  peer.refuse();
  const call = mcp.echo();
  await next(mcp, 'state');
  await peer.stop();
  await peer.start();
  t.equal(await call, 'hi');
});

t.test('after an outage, a session that does not answer its ping properly is replaced', async (t) => {
  for (const fault of [
    (turn) => turn.respond(500, 'Oops'),
    (turn) => turn.reply(error(turn.message, -32000, 'Who are you?')),
  ]) {
    const peer = await scripted(t, (turn) => (turn.is('ping') ? fault(turn) : turn.is('GET') && turn.stream()));
    const mcp = await open(t, peer.url, { ...SOON, roots: [] });
    await mcp.echo();
    await peer.stop();
    await next(mcp, 'state');
    await peer.start();
    t.strictSame([await mcp.echo(), peer.sessions], ['hi', 2], String(fault));
  }
});

t.test('a log level or subscription that cannot be restored does not keep the client from reconnecting', async (t) => {
  const peer = await scripted(t, (turn) => {
    const restoring = turn.is('logging/setLevel') || turn.is('resources/subscribe');
    if (turn.is('tools/call') && turn.nth === 1) turn.respond(404);
    if (restoring && peer.sessions > 1 && peer.saw('tools/call').length < 2) turn.respond(500);
  });
  const mcp = await open(t, peer.url, SOON);
  await mcp.setLogLevel('error');
  await mcp.subscribe('note://a');
  t.strictSame([await mcp.echo(), peer.sessions], ['hi', 2]);
  t.match(mcp.warnings, [{ code: 'BACKGROUND_FAILURE' }, { code: 'BACKGROUND_FAILURE' }]);
  await peer.sees('resources/subscribe', 3);
});

t.test('a listen that is answered with no acknowledgement is a refusal, not a lost connection', async (t) => {
  const script = (turn) => turn.is('subscriptions/listen') && turn.reply(result(turn.message, {}));
  for (const transport of ['streamable-http', 'websocket']) {
    const mcp = await open(t, (await scripted(t, script, MODERN)).urls[transport], SOON);
    await t.rejects(mcp.subscribe('note://a'), { code: 'UNSUPPORTED' });
    t.strictSame([await mcp.echo(), mcp.states], ['hi', []]);
  }
});

t.test('a listen that is refused authorization does not ask the user again in the background', async (t) => {
  const peer = await scripted(t, (turn) => turn.is('subscriptions/listen') && turn.respond(401), MODERN);
  let asked = 0;
  const auth = { authorizer: () => ({ token() {}, renew: async () => !++asked }) };
  const mcp = await open(t, peer.url, { auth });
  mcp.on('notification', () => {});
  await until(() => asked > 1 || mcp.warnings.length > 0);
  t.match([asked, mcp.warnings], [1, [{ code: 'BACKGROUND_FAILURE', message: /401/ }]]);
});

t.test('a modern tool can be called though the list of tools is broken', async (t) => {
  for (const fault of [
    (turn) => turn.respond(500),
    (turn) => turn.reply(result(turn.message, {})),
    (turn) => turn.nth === 1 && turn.reset(),
  ]) {
    const peer = await scripted(t, (turn) => turn.is('tools/list') && fault(turn), MODERN);
    t.equal(await (await open(t, peer.url)).echo(), 'hi', String(fault));
  }
});

t.test('a probe that was never answered does not keep a replaced connection open', async (t) => {
  const peer = await scripted(t, (turn) => {
    if (turn.is('server/discover')) turn.hold();
    if (turn.is('tools/call') && turn.nth === 1) turn.respond(404);
  });
  t.equal(await (await open(t, peer.url)).echo(), 'hi');
  await until(() => peer.saw('server/discover')[0].response.closed);
});

t.test('an HTTP+SSE server that forgets the session over the probe is sent initialize on a new one', async (t) => {
  const peer = await scripted(t, (turn) => turn.is('initialize') && turn.nth === 1 && turn.respond(404));
  t.equal(await (await open(t, peer.urls.sse)).echo(), 'hi');
});

t.test('a ping notices an idle HTTP+SSE stream that vanished, and is not sent during a call', async (t) => {
  const peer = await scripted(t, (turn) => {
    if (turn.is('ping') && turn.nth === 2) turn.respond(202);
    if (turn.is('tools/call')) turn.respond(202);
  });
  const mcp = await open(t, peer.urls.sse, { heartbeatMs: 500 });
  await t.rejects(mcp.echo('slow', { timeoutMs: 1200 }), { code: 'TIMEOUT' });
  t.strictSame(peer.saw('ping'), []);
  await connected(mcp);
  t.strictSame([peer.saw('ping').length, peer.saw('GET').length], [2, 2]);
});

t.test('a GET stream whose position makes the server fail is opened afresh', async (t) => {
  const peer = await scripted(t, (turn) => {
    if (turn.headers['last-event-id']) turn.respond(500, 'Error replaying events');
    else if (turn.is('GET')) turn.stream(turn.nth === 1 ? event(log(1), 'evicted') : '');
    if (turn.is('GET') && turn.nth === 1) turn.response.end();
  });
  const mcp = await open(t, peer.url);
  await next(mcp, 'warning', ({ code }) => code === 'NOTIFICATIONS_MISSED');
  t.equal(peer.sessions, 1);
});

t.test('the clocks run again once a question is withdrawn, even if its callback never returns', async (t) => {
  const question = { jsonrpc: '2.0', id: 'q', method: 'elicitation/create', params: { message: '?' } };
  const peer = await scripted(
    t,
    (turn) => turn.is('tools/call') && (turn.nth === 1 ? turn.reply(question) : turn.hold()),
  );
  const mcp = await open(t, peer.urls.websocket, { onElicit: () => (peer.channel.terminate(), never()) });
  await t.rejects(mcp.echo(), { code: 'CONNECTION_LOST' });
  await t.rejects(mcp.echo('', { timeoutMs: 300 }), { code: 'TIMEOUT' });
});

t.test('connect is aborted even while notifications/initialized waits for its headers', async (t) => {
  for (const transport of ['streamable-http', 'sse']) {
    const peer = await scripted(t);
    const controller = new AbortController();
    const headers = () => (peer.saw('initialize').length > 0 ? (controller.abort(), never()) : {});
    t.match(await failure(connect(peer.urls[transport], { headers, signal: controller.signal })), { code: 'ABORTED' });
  }
});

t.test('a program exits by itself after aborting connect in the last step of the handshake', async (t) => {
  const peer = await scripted(t);
  const program = `
    const { connect } = await import('mcpwire');
    const controller = new AbortController();
    const observe = ({ type, status }) => type === 'response' && status === 202 && controller.abort();
    await connect('${peer.url}', { observe, signal: controller.signal }).catch(({ code }) => console.log(code));`;
  const run = promisify(execFile)(process.execPath, ['--input-type=module', '-e', program], { timeout: 15_000 });
  t.equal((await run).stdout, 'ABORTED\n');
});

t.test('giving up on a stalled TLS handshake closes its socket', async (t) => {
  const server = net.createServer((socket) => socket.on('error', () => {}).resume());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close());
  for (const [scheme, path] of [
    ['https', 'mcp'],
    ['https', 'sse'],
    ['wss', 'mcp'],
  ]) {
    const controller = new AbortController();
    const connecting = failure(
      connect(`${scheme}://127.0.0.1:${server.address().port}/${path}`, { signal: controller.signal }),
    );
    const [socket] = await once(server, 'connection');
    controller.abort();
    t.match(await connecting, { code: 'ABORTED' });
    // undici's own limit would close it after ten seconds.
    await t.resolves(once(socket, 'close', { signal: AbortSignal.timeout(5000) }));
  }
});

t.test(
  'a legacy server with no session gets a new handshake after an outage, and changed tools are told',
  async (t) => {
    let tools = [ECHO];
    const peer = await scripted(t, (turn) => {
      turn.response.setHeader('connection', 'close');
      if (turn.is('initialize')) turn.respond(200, answer(turn.message));
      if (turn.is('tools/list')) turn.reply(result(turn.message, { tools }));
    });
    const mcp = await open(t, peer.url, SOON);
    await mcp.listTools();
    const changed = next(mcp, 'toolsChanged');
    await peer.stop();
    const call = mcp.echo();
    await next(mcp, 'state');
    tools = [];
    await peer.start();
    t.strictSame([await call, peer.saw('initialize').length], ['hi', 2]);
    if (t.passing()) t.strictSame(await changed, []);
  },
);

t.test('a GET stream that is refused during an outage opens again if the session survived', async (t) => {
  const peer = await scripted(t, async (turn) => {
    if (turn.is('GET') && turn.nth === 2) turn.respond(404);
    else if (turn.is('GET')) turn.stream(event(log(turn.nth)));
    if (turn.is('ping')) await peer.sees('GET', 2).then(() => new Promise((resolve) => setTimeout(resolve, 50)));
  });
  const mcp = await open(t, peer.url, { ...SOON, roots: [] });
  await mcp.echo();
  await peer.stop();
  await next(mcp, 'state');
  await peer.start();
  t.strictSame((await next(mcp, 'notification', ({ params }) => params.data > 1)).params.data, 3);
});

t.test("an answer to the server's question is sent again when its POST is lost", async (t) => {
  for (const transport of ['streamable-http', 'sse']) {
    let answers = 0;
    const peer = await scripted(t, (turn) => {
      if (turn.is('tools/call')) turn.reply({ jsonrpc: '2.0', id: 'q', method: 'roots/list' });
      if (turn.message?.id !== 'q') return;
      const [call] = peer.saw('tools/call');
      if (++answers === 1) turn.hold(turn.response.destroy());
      else call.reply(answer(call.message));
    });
    t.equal(await (await open(t, peer.urls[transport], { ...SOON, roots: [] })).echo(), 'hi');
  }
});

t.test('answers do not pile up for a server that asks and never reads', async (t) => {
  const peer = await scripted(t);
  const mcp = await open(t, peer.urls.websocket);
  peer.channel.pause();
  for (let sent = 0; sent < 20_000 && mcp.warnings.length === 0; sent++) {
    const ping = JSON.stringify({ jsonrpc: '2.0', id: String(sent).padEnd(2000), method: 'ping' });
    await new Promise((resolve) => peer.channel.send(ping, () => setImmediate(resolve)));
  }
  t.match(mcp.warnings, [{ code: 'PEER_FAULT', message: /not taken/ }]);
  peer.channel.terminate();
});
