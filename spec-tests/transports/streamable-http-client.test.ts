import { once } from 'node:events';
import { brotliCompressSync, gzipSync } from 'node:zlib';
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
  progress,
  result,
  scripted,
  text,
  until,
} from '../../fixtures/scripted/index.js';

const MODERN = { revision: '2026-07-28' };
const JSON_TYPE = { 'content-type': 'application/json' };
const firstCall = (act) => (turn, peer) => turn.is('tools/call') && turn.nth === 1 && act(turn, peer);

t.test('each message is a POST that accepts both types, and repeats the session and the revision', async (t) => {
  const peer = await scripted(t);
  const mcp = await open(t, peer.url);
  await mcp.echo();
  await peer.sees('GET');
  await mcp.close();
  for (const { headers } of peer.saw('POST')) {
    t.hasStrict(headers, { accept: 'application/json, text/event-stream', 'content-type': 'application/json' });
  }
  for (const name of ['notifications/initialized', 'tools/call', 'GET', 'DELETE']) {
    t.hasStrict(
      peer.saw(name)[0].headers,
      { 'mcp-session-id': 'session-1', 'mcp-protocol-version': '2025-11-25' },
      name,
    );
  }
  t.equal(peer.saw('GET')[0].headers.accept, 'text/event-stream');
});

t.test('a redirect within the origin is followed and remembered, and any other is refused', async (t) => {
  for (const status of [307, 308]) {
    const redirect = (turn) => turn.url === '/mcp' && turn.respond(status, '', { location: '/mcp/' });
    const peer = await scripted(t, redirect, { path: '/mcp/' });
    t.equal(await (await open(t, `${peer.origin}/mcp`)).echo(), 'hi');
    t.equal(peer.turns.filter(({ url }) => url === '/mcp').length, 1);
  }
  const other = await scripted(t);
  for (const [status, location] of [
    [307, other.url],
    [302, '/elsewhere'],
    [307, '/mcp'],
  ]) {
    const peer = await scripted(t, (turn) => turn.respond(status, '', { location }));
    await t.rejects(connect(peer.url, { auth: 'a-secret-token' }), {
      message: `a redirect to ${new URL(location, peer.url)}`,
    });
  }
  t.strictSame(other.turns, []);
});

t.test('a notification may be acknowledged with 200, 204, null or a stream', async (t) => {
  for (const acknowledge of [
    (turn) => turn.respond(200),
    (turn) => turn.respond(204),
    (turn) => turn.respond(200, 'null', JSON_TYPE),
    (turn) => turn.stream(),
  ]) {
    const peer = await scripted(t, (turn) => turn.is('notifications/initialized') && acknowledge(turn));
    const mcp = await open(t, peer.url);
    t.strictSame([await mcp.echo(), mcp.warnings], ['hi', []]);
  }
});

t.test('a server need not have a GET stream', async (t) => {
  for (const status of [400, 404, 405, 406, undefined]) {
    const peer = await scripted(t, (turn) => {
      if (turn.is('tools/call')) turn.stream('id: 1\ndata:\n\n').end();
      else if (turn.headers['last-event-id']) turn.reply(text(peer.saw('tools/call')[0].message, 'resumed'), log(1));
      else if (turn.is('GET') && status) turn.respond(status, 'No session');
      else if (turn.is('GET')) turn.hold();
    });
    const mcp = await open(t, peer.url);
    t.strictSame([await mcp.echo(), mcp.states, peer.saw('GET').length], ['resumed', [], 2], `after ${status}`);
  }
});

t.test('a client that takes questions lets the GET stream open before its first call', async (t) => {
  let standing;
  const peer = await scripted(t, async (turn) => {
    if (turn.is('GET')) standing = await new Promise((resolve) => setTimeout(() => resolve(turn.stream()), 200));
    if (turn.is('tools/call')) turn.hold(standing.write(event({ jsonrpc: '2.0', id: 'q', method: 'roots/list' })));
    if (turn.message?.id === 'q') {
      const [call] = peer.saw('tools/call');
      call.reply(text(call.message, turn.message.result.roots[0].uri));
    }
  });
  t.equal(await (await open(t, peer.url, { roots: [{ uri: 'file:///project' }] })).echo(), 'file:///project');
});

t.test('odd media types and compressed bodies are read, and the limit applies to the decoded size', async (t) => {
  for (const [headers, encode] of [
    [{ 'content-type': 'Application/JSON; charset=UTF-8' }, (json) => `\uFEFF${json}`],
    [{ ...JSON_TYPE, 'content-encoding': 'gzip' }, gzipSync],
    [{ ...JSON_TYPE, 'content-encoding': 'br' }, brotliCompressSync],
    [
      { 'content-type': 'Text/Event-Stream;charset=utf-8', 'content-encoding': 'gzip' },
      (json) => gzipSync(`data: ${json}\r\n\r\n`),
    ],
    [{ 'content-type': 'text/event-stream' }, (json) => `\uFEFFid: 1\ndata: ${json}\n\n`],
  ]) {
    const peer = await scripted(
      t,
      (turn) => turn.is('tools/call') && turn.respond(200, encode(JSON.stringify(answer(turn.message))), headers),
    );
    const mcp = await open(t, peer.url, { maxMessageBytes: 200_000 });
    await t.rejects(mcp.echo('ü'.repeat(100_001)), {
      code: 'LIMIT_EXCEEDED',
      message: /200000 bytes \(maxMessageBytes\)/,
    });
    t.equal(await mcp.echo('ü'.repeat(90_000)), 'ü'.repeat(90_000), JSON.stringify(headers));
  }
});

t.test('a broken response stream is resumed by GET with Last-Event-ID, and the call is not sent again', async (t) => {
  for (const revision of ['2025-03-26', '2025-11-25']) {
    const peer = await scripted(
      t,
      (turn) => {
        const { message } = peer.saw('tools/call')[0] ?? {};
        const position = turn.headers['last-event-id'];
        if (turn.is('tools/call')) turn.stream('id: a\ndata: \n\n').end();
        if (position === 'a')
          turn.stream(`${event(progress(message, 1), 'b')}id: c\ndata: {"js`).write('', () => turn.reset());
        if (position === 'b') turn.stream(event(progress(message, 2), 'c') + event(text(message, 'done'), 'd')).end();
      },
      { revision },
    );
    const steps = [];
    const mcp = await open(t, peer.url);
    t.equal(await mcp.echo('', { onProgress: ({ progress }) => steps.push(progress) }), 'done');
    t.strictSame([steps, peer.saw('tools/call').length], [[1, 2], 1]);
  }
});

t.test('a call whose answer can no longer come fails at once, outcome unknown, and is never sent again', async (t) => {
  for (const options of [{}, MODERN]) {
    for (const [code, fault] of [
      ['CONNECTION_LOST', (turn) => turn.reset()],
      ['CONNECTION_LOST', (turn) => turn.stream(event(log('no id'))).end()],
      ['CONNECTION_LOST', (turn) => turn.stream('id: 1\ndata:\n\n').end()],
      ['INVALID_RESPONSE', (turn) => turn.respond(202)],
      ['INVALID_RESPONSE', (turn) => turn.respond(200, '{"jsonrpc":', JSON_TYPE)],
      ['INVALID_RESPONSE', (turn) => turn.respond(200, text({ id: 999 }, "another's"))],
      ['INVALID_RESPONSE', (turn) => turn.respond(200, '<p>Log in</p>', { 'content-type': 'text/html' })],
      ['HTTP_STATUS', (turn) => turn.respond(502, 'Bad gateway')],
      ['HTTP_STATUS', (turn) => turn.hold(turn.response.writeHead(500).write('and then silence'))],
    ]) {
      const peer = await scripted(t, firstCall(fault), options);
      const mcp = await open(t, peer.url);
      t.match(await failure(mcp.echo()), { code, outcome: 'unknown' }, String(fault));
      t.strictSame([await mcp.echo(), peer.saw('tools/call').length], ['hi', 2]);
    }
  }
});

t.test('a GET stream that keeps breaking mid-event delivers each notification once, in order', async (t) => {
  const peer = await scripted(t, (turn) => {
    if (!turn.is('GET')) return;
    const from = Number(turn.headers['last-event-id'] ?? 0);
    const events = Array.from({ length: 11 }, (_, index) => event(log(from + index + 1), from + index + 1));
    turn.stream().write(events.join('').slice(0, -9), () => from < 40 && turn.reset());
  });
  const mcp = await connect(peer.url);
  t.teardown(() => mcp.close());
  const heard = [];
  await next(mcp, 'notification', ({ params }) => heard.push(params.data) === 50);
  t.strictSame(
    heard,
    Array.from({ length: 50 }, (_, index) => index + 1),
  );
});

t.test('a reconnecting stream waits for the longer of retry and a doubling backoff', async (t) => {
  for (const [retry, least] of [
    [0, [100, 200, 400]],
    [350, [350, 350, 400]],
  ]) {
    const times = [];
    const peer = await scripted(
      t,
      (turn) =>
        turn.is('GET') && times.push(performance.now()) && turn.stream(`retry: ${retry}\nid: 1\ndata:\n\n`).end(),
    );
    await open(t, peer.url);
    await peer.sees('GET', 4);
    least.forEach((ms, index) => t.ok(times[index + 1] - times[index] >= ms - 2, `at least ${ms} ms`));
  }
});

t.test('the caller is told when the GET stream could not be resumed', async (t) => {
  for (const first of ['', event(log(1), 'too-old')]) {
    const peer = await scripted(t, (turn) => {
      if (turn.headers['last-event-id']) turn.respond(410, 'Those events are gone.');
      else if (turn.is('GET') && turn.nth === 1) turn.stream(first).end();
      else if (turn.is('GET')) turn.stream();
    });
    const mcp = await open(t, peer.url);
    await next(mcp, 'warning', ({ code }) => code === 'NOTIFICATIONS_MISSED');
    t.strictSame([mcp.states, peer.sessions], [[], 1]);
  }
});

t.test('a forgotten session costs one new handshake, and each refused call is sent once more', async (t) => {
  for (const [status, body] of [
    [404, ''],
    [400, error({ id: null }, -32000, 'Bad Request: No valid session ID provided')],
  ]) {
    const peer = await scripted(
      t,
      (turn) => turn.is('tools/call') && turn.headers['mcp-session-id'] === 'session-1' && turn.respond(status, body),
    );
    const mcp = await open(t, peer.url);
    const messages = Array.from({ length: 20 }, (_, index) => String(index));
    t.strictSame(await Promise.all(messages.map((message) => mcp.echo(message))), messages);
    t.strictSame([peer.sessions, peer.saw('tools/call').length, peer.saw('server/discover').length], [2, 40, 1]);
    t.equal(peer.saw('initialize')[1].headers['mcp-session-id'], undefined);
    t.strictSame(mcp.states, ['reconnecting', 'connected']);
    t.match(mcp.warnings, [{ code: 'NOTIFICATIONS_MISSED' }]);
  }
  const amnesiac = await scripted(t, (turn) => turn.is('tools/call') && turn.respond(404));
  await t.rejects((await open(t, amnesiac.url)).echo(), { code: 'SESSION_LOST', outcome: 'unsent' });
  t.equal(amnesiac.saw('tools/call').length, 2);
});

t.test("a tool's own error is not taken for a lost session", async (t) => {
  for (const [status, code, message] of [
    [400, -32603, 'The browser session crashed'],
    [404, -32602, 'No such tool'],
    [500, -32603, 'Oops'],
  ]) {
    const peer = await scripted(
      t,
      firstCall((turn) => turn.respond(status, error(turn.message, code, message))),
    );
    await t.rejects((await open(t, peer.url)).echo(), { name: 'RpcError', code, message });
    t.strictSame([peer.sessions, peer.saw('tools/call').length], [1, 1]);
  }
});

t.test('a 404 to a GET stream that has worked is a lost session', async (t) => {
  const peer = await scripted(t, (turn) => turn.is('GET') && (turn.nth === 2 ? turn.respond(404) : turn.stream()));
  const mcp = await open(t, peer.url);
  (await peer.sees('GET')).response.end();
  await next(mcp, 'state', (state) => state === 'connected');
  t.equal(peer.sessions, 2);
});

t.test('Retry-After is carried by the error, and obeyed by reconnects', async (t) => {
  const times = [];
  const peer = await scripted(t, (turn) => {
    if (turn.is('initialize')) times.push(performance.now());
    if (turn.is('initialize') && turn.nth === 2) turn.respond(503, '', { 'retry-after': '1' });
    if (turn.is('tools/call') && turn.nth < 3)
      turn.respond(turn.nth === 1 ? 429 : 404, '', { 'retry-after': turn.nth === 1 ? '30' : '0' });
  });
  const mcp = await open(t, peer.url);
  await t.rejects(mcp.echo(), { code: 'HTTP_STATUS', status: 429, retryAfterMs: 30_000, outcome: 'unsent' });
  t.equal(await mcp.echo(), 'hi');
  t.ok(times[2] - times[1] >= 998);
});

t.test('a legacy call is cancelled by a notification, and a modern one by closing its stream', async (t) => {
  for (const options of [{}, MODERN]) {
    const peer = await scripted(
      t,
      firstCall((turn) => turn.stream()),
      options,
    );
    const mcp = await open(t, peer.url);
    const controller = new AbortController();
    const call = failure(mcp.echo('', { signal: controller.signal }));
    const { response, message } = await peer.sees('tools/call');
    controller.abort('enough');
    await once(response, 'close');
    t.match(await call, { code: 'ABORTED', outcome: 'unknown', cause: 'enough' });
    await mcp.close();
    const cancelled = peer.saw('notifications/cancelled').map((turn) => turn.message.params.requestId);
    t.strictSame(cancelled, options === MODERN ? [] : [message.id]);
  }
});

t.test('a stream left open after its answer is closed', async (t) => {
  const peer = await scripted(
    t,
    firstCall((turn) => turn.stream(event(answer(turn.message)))),
  );
  t.equal(await (await open(t, peer.url)).echo(), 'hi');
  await once(peer.saw('tools/call')[0].response, 'close');
});

t.test('close settles though the server answers nothing', async (t) => {
  const peer = await scripted(t, (turn) => ['DELETE', 'GET', 'tools/call'].some(turn.is) && turn.hold());
  const mcp = await open(t, peer.url);
  const call = failure(mcp.echo());
  await peer.sees('tools/call');
  await mcp.close();
  t.match(await call, { code: 'CLOSED', outcome: 'unknown' });
  await t.rejects(mcp.echo(), { code: 'CLOSED', outcome: 'unsent' });
  await until(() => peer.turns.every(({ response }) => response.closed));
});

const routed = (properties) => ({ name: 'route', inputSchema: { type: 'object', properties } });
const REGION = { type: 'string', 'x-mcp-header': 'Region' };

t.test('a modern request mirrors its version, method, name and marked arguments in headers', async (t) => {
  const nested = { type: 'object', properties: { n: { type: 'integer', 'x-mcp-header': 'N' } } };
  const tools = [routed({ region: REGION, nested, flag: { type: 'boolean', 'x-mcp-header': 'Flag' } })];
  const peer = await scripted(
    t,
    (turn) => turn.is('tools/list') && turn.reply(result(turn.message, { tools, ttlMs: 0 })),
    MODERN,
  );
  const mcp = await open(t, peer.url);
  await Promise.all([
    mcp.callTool('route', { region: 'a\r\nb', nested: { n: 7 }, flag: null }),
    mcp.listPrompts().catch(() => {}),
  ]);
  await mcp.callTool('route', { region: '=?base64?x?=', flag: false });
  await mcp.callTool('wörk');
  await mcp.close();
  const [first, second, third] = peer.saw('tools/call').map(({ headers }) => headers);
  const encoded = (value) => `=?base64?${Buffer.from(value).toString('base64')}?=`;
  t.hasStrict(first, { 'mcp-protocol-version': '2026-07-28', 'mcp-method': 'tools/call', 'mcp-name': 'route' });
  t.strictSame(
    [first['mcp-param-region'], first['mcp-param-n'], first['mcp-param-flag']],
    [encoded('a\r\nb'), '7', undefined],
  );
  t.hasStrict(second, { 'mcp-param-region': encoded('=?base64?x?='), 'mcp-param-flag': 'false' });
  t.equal(third['mcp-name'], encoded('wörk'));
  t.strictSame([peer.saw('tools/list').length, peer.saw('GET'), peer.saw('DELETE')], [1, [], []]);
});

t.test('after a header mismatch the tools are listed again, and the call is sent once more', async (t) => {
  const peer = await scripted(
    t,
    (turn) => {
      const tools = [routed({ region: turn.nth === 1 ? { type: 'string' } : REGION })];
      if (turn.is('tools/list')) turn.reply(result(turn.message, { tools, ttlMs: 60_000 }));
      if (turn.is('tools/call') && !turn.headers['mcp-param-region']) turn.respond(400, error(turn.message, -32020));
    },
    MODERN,
  );
  const mcp = await open(t, peer.url);
  t.match(await mcp.callTool('route', { region: 'eu' }), { content: [{ text: 'ok' }] });
  await t.rejects(mcp.callTool('route'), { code: -32020 });
  t.strictSame([peer.saw('tools/list').length, peer.saw('tools/call').length], [3, 4]);
});

t.test('a tool with an invalid x-mcp-header is left out of the list, with a warning', async (t) => {
  const invalid = [
    { a: { ...REGION, 'x-mcp-header': 'two words' } },
    { a: { ...REGION, type: 'number' } },
    { a: REGION, b: { ...REGION, 'x-mcp-header': 'REGION' } },
    { a: { type: 'array', items: REGION } },
    { a: { anyOf: [REGION] } },
  ].map((properties, index) => ({ ...routed(properties), name: `bad${index}` }));
  const peer = await scripted(
    t,
    (turn) => turn.is('tools/list') && turn.reply(result(turn.message, { tools: [...invalid, ECHO] })),
    MODERN,
  );
  const mcp = await open(t, peer.url);
  t.strictSame(await mcp.listTools(), [ECHO]);
  t.equal(mcp.warnings.length, invalid.length);
});
