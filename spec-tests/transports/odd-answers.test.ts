// What servers on other SDKs, hand-written servers and gateways send, beyond what the specification describes.
import t from 'tap';
import {
  answer,
  error,
  event,
  failure,
  NETWORK_TRANSPORTS,
  notification,
  open,
  result,
  scripted,
  text,
} from '../../fixtures/scripted/index.js';

const SOON = { timeoutMs: 5000 };
const firstCall = (act) => (turn, peer) => turn.is('tools/call') && turn.nth === 1 && act(turn, peer);
/** Sends text as it is, in the place of an answer. */
function raw(turn, peer, text) {
  if (!turn.response) return turn.hold(peer.channel.send(text));
  if (turn.url === '/mcp') return turn.stream(`data: ${text}\n\n`);
  turn.respond(202);
  peer.channel.write(`data: ${text}\n\n`);
}

t.jobs = 4;

t.test('an event with an id and no data line is a position to resume from', async (t) => {
  for (const priming of ['id: a\n\n', 'id: a\r\nretry: 1\r\n\r\n: ping\r\n\r\n', 'event: prime\nid: a\n\n']) {
    const peer = await scripted(t, (turn) => {
      if (turn.is('tools/call')) turn.stream(priming).end();
      if (turn.headers['last-event-id'] === 'a') turn.stream(event(answer(peer.saw('tools/call')[0].message))).end();
    });
    t.equal(await (await open(t, peer.url)).echo(), 'hi', JSON.stringify(priming));
  }
});

t.test(
  'a whole response is taken from a stream that ends without its blank line, and half of one is not',
  async (t) => {
    const peer = await scripted(t, (turn) => {
      const [call] = peer.saw('tools/call').slice(-1);
      if (turn.is('tools/call')) turn.stream(`id: a\n\n${event(answer(call.message), 'b').slice(0, -turn.nth)}`).end();
      if (turn.headers['last-event-id'] === 'a') turn.stream(event(text(call.message, 'resumed'))).end();
    });
    const mcp = await open(t, peer.url, SOON);
    t.strictSame([await mcp.echo(), await mcp.echo(), await mcp.echo()], ['hi', 'hi', 'resumed']);
    t.match(mcp.warnings, [{ code: 'PEER_FAULT' }, { code: 'PEER_FAULT' }]);
  },
);

t.test('a 401 that blames the session costs a new handshake, and no authorization', async (t) => {
  const peer = await scripted(
    t,
    firstCall((turn) => turn.respond(401, 'Unauthorized: Session not found')),
  );
  const auth = { authorizer: () => ({ token() {}, renew: async () => t.fail('asked to authorize') }) };
  t.strictSame([await (await open(t, peer.url, { auth })).echo(), peer.sessions], ['hi', 2]);
});

t.test('a 5xx that blames the session fails its call, outcome unknown, and the next has a new session', async (t) => {
  const peer = await scripted(
    t,
    (turn) =>
      turn.is('tools/call') && turn.headers['mcp-session-id'] === 'session-1' && turn.respond(500, 'Session not found'),
  );
  const mcp = await open(t, peer.url);
  await t.rejects(mcp.echo(), { code: 'SESSION_LOST', outcome: 'unknown' });
  t.strictSame([await mcp.echo(), peer.saw('tools/call').length], ['hi', 2]);
});

t.test('a call that ran is not sent again because its answer mentions a session', async (t) => {
  for (const transport of ['streamable-http', 'sse']) {
    for (const [status, body] of [
      [400, (call) => error(call, -32000, 'The browser session crashed')],
      [404, (call) => error(call, -32002, 'No such file: session.log')],
      [404, (call) => result(call, { isError: true, content: [{ type: 'text', text: 'Session not found' }] })],
    ]) {
      const peer = await scripted(
        t,
        firstCall((turn) => turn.respond(status, body(turn.message))),
      );
      const { outcome } = await failure((await open(t, peer.urls[transport])).echo());
      t.strictSame([outcome === 'unsent', peer.saw('tools/call').length], [false, 1], `${transport}: ${String(body)}`);
    }
  }
});

t.test('a tool that ran and then failed with the code of a header mismatch is not sent again', async (t) => {
  const script = (turn) => turn.is('tools/call') && turn.reply(error(turn.message, -32020));
  const peer = await scripted(t, script, { revision: '2026-07-28' });
  await t.rejects((await open(t, peer.url)).echo(), { code: -32020 });
  t.equal(peer.saw('tools/call').length, 1);
});

t.test("a gateway's timeout or failed dependency is not called unsent", async (t) => {
  for (const status of [408, 424, 460]) {
    const peer = await scripted(
      t,
      firstCall((turn) => turn.respond(status)),
    );
    await t.rejects((await open(t, peer.url)).echo(), { status, outcome: 'unknown' });
  }
});

t.test('a call whose stream began is never called unsent', async (t) => {
  const peer = await scripted(t, (turn) => {
    if (turn.is('tools/call')) turn.stream('id: a\ndata:\n\n').end();
    if (turn.headers['last-event-id']) turn.stream('id:\ndata:\n\n').end();
  });
  await t.rejects((await open(t, peer.url, SOON)).echo(), { code: 'CONNECTION_LOST', outcome: 'unknown' });
  t.equal(peer.saw('GET').length, 2, 'and is not asked for once its id is withdrawn');
});

t.test('a notification that a gateway loses is sent again', async (t) => {
  const peer = await scripted(t, (turn) => turn.is('notifications/initialized') && turn.nth === 1 && turn.respond(502));
  t.strictSame([(await open(t, peer.url)).warnings, peer.saw('notifications/initialized').length], [[], 2]);
});

t.test('an empty body may say that it is compressed', async (t) => {
  for (const encoding of ['gzip', 'br']) {
    const peer = await scripted(
      t,
      (turn) => turn.is('notifications/initialized') && turn.respond(202, '', { 'content-encoding': encoding }),
    );
    t.strictSame([await (await open(t, peer.url)).echo(), peer.saw('notifications/initialized').length], ['hi', 1]);
  }
});

for (const transport of NETWORK_TRANSPORTS) {
  t.test(`a response that is not JSON fails its request at once: ${transport}`, async (t) => {
    for (const broken of [
      (id) => `{"jsonrpc": "2.0", "id": ${id}, "result": {"mean": NaN}}`,
      (id) => `{"result":{"mean":NaN},"jsonrpc":"2.0","id":${id}}`,
    ]) {
      const peer = await scripted(
        t,
        firstCall((turn, peer) => raw(turn, peer, broken(turn.message.id))),
      );
      const mcp = await open(t, peer.urls[transport], SOON);
      await t.rejects(mcp.echo(), { code: 'INVALID_RESPONSE', outcome: 'unknown' });
      t.equal(await mcp.echo(), 'hi');
    }
  });

  t.test(`a response behind stray output, or with [] for {}, is accepted: ${transport}`, async (t) => {
    const peer = await scripted(t, (turn) => {
      if (turn.is('tools/call')) raw(turn, peer, `Working...${JSON.stringify(answer(turn.message))}`);
      if (turn.is('ping')) turn.reply(result(turn.message, []));
    });
    const mcp = await open(t, peer.urls[transport], SOON);
    t.strictSame([await mcp.echo(), await mcp.request('ping'), mcp.warnings.length], ['hi', {}, 2]);
  });

  t.test(`a progress token of any shape breaks nothing: ${transport}`, async (t) => {
    const odd = notification('notifications/progress', { progressToken: { toString: 1 }, progress: 1 });
    const peer = await scripted(
      t,
      firstCall((turn) => turn.reply(odd, answer(turn.message))),
    );
    t.equal(await (await open(t, peer.urls[transport])).echo(), 'hi');
  });

  t.test(`requests name a user agent, as firewalls demand, and the caller's wins: ${transport}`, async (t) => {
    const peer = await scripted(t);
    await open(t, peer.urls[transport]);
    await open(t, peer.urls[transport], { headers: { 'User-Agent': 'mine' } });
    t.match(
      peer.saw('initialize').map(({ headers }) => headers['user-agent']),
      [/^mcpwire\/\d/, 'mine'],
    );
  });
}
