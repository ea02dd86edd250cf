// The server behind a target shuts down, is replaced by one of another era, or is slow to start.
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { connect } from 'mcpwire';
import {
  answer,
  error,
  NETWORK_TRANSPORTS,
  next,
  open,
  result,
  scripted,
  until,
} from '../../fixtures/scripted/index.js';

const [LEGACY, MODERN] = ['2025-11-25', '2026-07-28'];
const notRun = (message = { id: null }) => error(message, -32603, 'Shutting down.', { 'mcpwire/notRun': true });
const refuse = (turn) => (turn.response ? turn.respond(503, notRun(turn.message)) : turn.reply(notRun(turn.message)));
const connected = (mcp) => next(mcp, 'state', (state) => state === 'connected');

t.jobs = 4;

for (const transport of NETWORK_TRANSPORTS) {
  for (const revision of [LEGACY, MODERN]) {
    const where = `${transport}, ${revision}`;

    t.test(`a call that was refused as not run is sent again, until its deadline: ${where}`, async (t) => {
      let refusals = 5;
      const peer = await scripted(t, (turn) => turn.is('tools/call') && refusals-- > 0 && refuse(turn), { revision });
      const mcp = await open(t, peer.urls[transport], { reconnect: { initialDelayMs: 5 } });
      t.strictSame([await mcp.echo(), peer.saw('tools/call').length], ['hi', 6]);
      refusals = Infinity;
      await t.rejects(mcp.echo('hi', { timeoutMs: 300 }), { code: 'TIMEOUT' });
    });

    t.test(`a handshake that was refused as not run is made again, in the same era: ${where}`, async (t) => {
      const script = (turn) => turn.is('server/discover') && turn.nth === 1 && refuse(turn);
      const peer = await scripted(t, script, { revision });
      t.equal((await open(t, peer.urls[transport])).protocolVersion, revision);
      t.equal(peer.saw('server/discover').length, 2);
    });
  }

  t.test(`with reconnect off, that refusal fails unsent, and calls in flight still finish: ${transport}`, async (t) => {
    const peer = await scripted(t, (turn) => turn.is('tools/call') && (turn.nth === 1 ? turn.hold() : refuse(turn)));
    const mcp = await open(t, peer.urls[transport], { reconnect: false });
    const inFlight = mcp.echo('first');
    const first = await peer.sees('tools/call');
    await t.rejects(mcp.echo(), { name: 'McpwireError', outcome: 'unsent', message: /Shutting down/ });
    first.reply(answer(first.message));
    t.equal(await inFlight, 'first');
  });
}

t.test('an upgrade that was refused as not run is tried again', async (t) => {
  let upgrades = 0;
  const body = JSON.stringify(notRun());
  const upgrade = (_, socket) =>
    ++upgrades === 1 && socket.end(`HTTP/1.1 503 Service Unavailable\r\ncontent-length: ${body.length}\r\n\r\n${body}`);
  const peer = await scripted(t, undefined, { upgrade });
  t.strictSame([await (await open(t, peer.urls.websocket)).echo(), upgrades], ['hi', 2]);
});

t.test('any other 503 is unknown, and is not sent again', async (t) => {
  const busy = (turn) => turn.respond(503, error(turn.message, -32603, 'Busy.', { retryable: true }));
  const peer = await scripted(t, (turn) => turn.is('tools/call') && busy(turn));
  await t.rejects((await open(t, peer.url)).echo(), { code: 'HTTP_STATUS', status: 503, outcome: 'unknown' });
  t.equal(peer.saw('tools/call').length, 1);
});

t.test('an endpoint that is rolled back to a legacy server is spoken to in its era', async (t) => {
  for (const refusal of [
    (turn) => turn.respond(400, error({ id: null }, -32000, 'Bad Request: Unsupported protocol version')),
    (turn) => turn.respond(400, error({ id: 'server-error' }, -32600, 'Bad Request: Missing session ID')),
    (turn) => turn.respond(400, error({ id: null }, -32022, 'Unsupported', { supported: [LEGACY] })),
    (turn) => turn.respond(400, 'Invalid session ID'),
  ]) {
    const script = (turn) =>
      peer.revision === LEGACY && turn.headers['mcp-protocol-version'] === MODERN && refusal(turn);
    const peer = await scripted(t, script, { revision: MODERN });
    const mcp = await open(t, peer.url);
    await mcp.subscribe('note://a');
    await mcp.echo();
    peer.revision = LEGACY;
    t.strictSame([await mcp.echo(), mcp.protocolVersion], ['hi', LEGACY], String(refusal));
    t.equal(peer.saw('resources/subscribe').length, 1);
  }
});

t.test('a 400 from a server that is still modern is only that request failing', async (t) => {
  const peer = await scripted(t, (turn) => turn.is('tools/call') && turn.respond(400, 'No.'), { revision: MODERN });
  const mcp = await open(t, peer.url);
  await t.rejects(mcp.echo(), { code: 'HTTP_STATUS', status: 400 });
  t.strictSame([mcp.states, peer.saw('tools/call').length], [[], 1]);
});

t.test('a legacy endpoint with no sessions that becomes modern is spoken to in its era', async (t) => {
  const peer = await scripted(t, (turn) => {
    const legacyRequest = turn.is('POST') && turn.headers['mcp-protocol-version'] === LEGACY;
    if (turn.is('initialize')) turn.respond(200, answer(turn.message, peer.revision));
    else if (peer.revision === MODERN && legacyRequest) turn.respond(400, error({ id: null }, -32022));
  });
  const mcp = await open(t, peer.url);
  peer.revision = MODERN;
  t.strictSame([await mcp.echo(), mcp.protocolVersion], ['hi', MODERN]);
});

t.test('a legacy server that comes back as another version of itself is probed again', async (t) => {
  const script = (turn) => {
    const upgraded = { protocolVersion: LEGACY, capabilities: {}, serverInfo: { name: 'scripted', version: '2' } };
    if (peer.revision === MODERN && turn.is('initialize')) turn.reply(result(turn.message, upgraded));
  };
  const peer = await scripted(t, script);
  const mcp = await open(t, peer.urls.websocket);
  peer.revision = MODERN;
  peer.channel.terminate();
  await connected(mcp);
  t.equal(mcp.protocolVersion, MODERN);
});

for (const [transport, holdsToLegacy] of [...NETWORK_TRANSPORTS.map((name) => [name, false]), ['websocket', true]]) {
  t.test(`a slow server of both eras is modern: ${transport}${holdsToLegacy ? ', held to legacy' : ''}`, async (t) => {
    let initialized;
    const script = async (turn) => {
      if (turn.is('initialize')) initialized = peer.channel;
      if (turn.is('initialize')) turn.reply(answer(turn.message, LEGACY));
      else if (!turn.is('server/discover')) return;
      else if (turn.nth === 1) await peer.sees('initialize');
      else if (holdsToLegacy && peer.channel === initialized) turn.reply(error(turn.message, -32601));
    };
    const peer = await scripted(t, script, { revision: MODERN });
    const mcp = await open(t, peer.urls[transport]);
    t.strictSame([mcp.protocolVersion, await mcp.echo(), peer.saw('notifications/initialized')], [MODERN, 'hi', []]);
  });
}

t.test('a header mismatch where we send no headers means a relay, which can carry only the legacy era', async (t) => {
  const peer = await scripted(t, (turn) => turn.is('server/discover') && turn.reply(error(turn.message, -32020)));
  for (const transport of ['sse', 'websocket']) t.equal((await open(t, peer.urls[transport])).protocolVersion, LEGACY);
});

t.test('any answered request proves a connection, so that its loss starts the count of attempts again', async (t) => {
  const peer = await scripted(t);
  const mcp = await connect(peer.urls.websocket, { reconnect: { maxAttempts: 1, initialDelayMs: 1 } });
  t.teardown(() => mcp.close());
  await sleep(0);
  for (const request of [() => mcp.listTools(), () => mcp.request('no/such'), () => mcp.subscribe('n://a'), () => {}]) {
    peer.channel.terminate();
    await next(mcp, 'state', (state) => state !== 'reconnecting');
    t.equal(mcp.state, 'connected');
    await request()?.catch(() => {});
  }
  peer.channel.terminate();
  t.equal(await next(mcp, 'state'), 'closed', 'with none, it counts on');
});

t.test('a slow probe and the initialize beside it, refused together, use up one renewal and not two', async (t) => {
  const peer = await scripted(t, async (turn) => {
    const round = Number(turn.headers.authorization.split(' ')[1]);
    if (round === 3) return;
    await until(() => peer.turns.length >= 2 * (round + 1));
    turn.respond(401);
  });
  let round = 0;
  const renew = async ({ token }) => (round = Number(token) + 1) > 0;
  t.equal(
    await (await open(t, peer.url, { auth: { authorizer: () => ({ token: () => `${round}`, renew }) } })).echo(),
    'hi',
  );
});
