import { once } from 'node:events';
import { request as httpRequest } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { memoryStore } from '../../dist/store/memory.js';
import * as raw from '../../fixtures/server/raw.js';

const {
  call,
  get,
  http,
  initialize,
  modern,
  MODERN,
  notification,
  post,
  postModern,
  request,
  serve,
  startSession,
  textOf,
} = raw;
const counting = (id, to, size) => call(id, 'count', { to, size }, { progressToken: id });
const messagesOf = ({ events }) => events.items.filter(({ data }) => data).map(({ data }) => JSON.parse(data));
const stepsOf = (stream) => messagesOf(stream).map((message) => message.params?.progress ?? textOf(message));
async function whole(opening) {
  const stream = await opening;
  await stream.text;
  return stream;
}

// Legacy

t.test('a plain answer is plain JSON and writes nothing to the event log', async (t) => {
  const store = memoryStore();
  const appended = t.capture(store, 'append', store.append);
  const { url } = await serve(t, { store });
  const session = await startSession(url);
  t.match(session['mcp-session-id'], /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/);
  const answer = await post(url, call(1, 'echo', { message: 'é' }), session);
  t.strictSame(
    [answer.headers['content-type'], textOf(await answer.json()), appended().length],
    ['application/json', 'é', 0],
  );
});

t.test('a notification or a response gets 202 and no body', async (t) => {
  const { url } = await serve(t);
  const session = await startSession(url);
  for (const message of [notification('notifications/initialized'), { jsonrpc: '2.0', id: 'stray', result: {} }]) {
    const answer = await post(url, message, session);
    t.strictSame([answer.status, await answer.text], [202, '']);
  }
});

t.test('a charset, a wildcard or absent Accept, a BOM and a trailing slash are served, with no redirect', async (t) => {
  const { url } = await serve(t);
  for (const [target, headers, body = initialize()] of [
    [url, { 'content-type': 'Application/JSON; charset=utf-8' }],
    [url, { accept: '*/*' }],
    [url, { accept: 'application/*, text/*;q=0.5' }],
    [url, { accept: undefined }],
    [url, {}, `\uFEFF${JSON.stringify(initialize())}`],
    [`${url}/`],
    [`${url}?key=/sse`],
    [url, { connection: 'Upgrade, HTTP2-Settings', upgrade: 'h2c', 'http2-settings': '' }],
  ]) {
    t.equal((await post(target, body, headers)).status, 200, JSON.stringify([target, headers]));
  }
});

t.test('an Accept that excludes either type gets a 406 that names both', async (t) => {
  const { url } = await serve(t);
  for (const accept of ['application/json', 'text/event-stream', 'text/html', '*/*, text/event-stream;q=0']) {
    const answer = await post(url, initialize(), { accept });
    t.equal(answer.status, 406);
    t.match(await answer.text, 'application/json and text/event-stream');
  }
  t.equal((await get(url, { ...(await startSession(url)), accept: 'application/json' })).status, 406);
});

t.test('other media types, methods, paths and versions are refused with the cause', async (t) => {
  const { url } = await serve(t);
  const session = await startSession(url);
  t.equal((await post(url, initialize(), { 'content-type': 'text/plain' })).status, 415);
  t.equal((await post(url, initialize(), { 'content-encoding': 'gzip' })).status, 415);
  t.match(await http(url, { method: 'PUT' }), { status: 405, headers: { allow: 'GET, POST, DELETE' } });
  for (const path of ['/', '/other/mcp'])
    t.match(await (await post(new URL(path, url), initialize())).text, 'served at /mcp');
  const unknown = await post(url, request(1, 'ping'), { ...session, 'mcp-protocol-version': '1999-01-01' });
  t.matchStrict(
    [unknown.status, await unknown.json()],
    [400, { id: 1, error: { message: /Unsupported protocol version/ } }],
  );
  const failed = await post(url, request(1, 'initialize', {}));
  t.matchStrict([failed.headers['mcp-session-id'], await failed.json()], [undefined, { error: { code: -32602 } }]);
});

t.test('an unknown session id gets 404 and a missing one 400, whatever the method', async (t) => {
  const { url } = await serve(t);
  const deleted = await startSession(url);
  t.equal((await http(url, { method: 'DELETE', headers: deleted })).status, 204);
  for (const [headers, status] of [
    [{ 'mcp-session-id': 'unknown' }, 404],
    [deleted, 404],
    [{}, 400],
  ]) {
    t.equal((await post(url, request(1, 'ping'), headers)).status, status);
    t.equal((await post(url, notification('notifications/initialized'), headers)).status, status);
    t.equal((await get(url, headers)).status, status);
    t.equal((await http(url, { method: 'DELETE', headers })).status, status);
  }
});

t.test('a body past maxMessageBytes is refused while it is still being sent', async (t) => {
  const { url } = await serve(t, { maxMessageBytes: 1000 });
  for (const [more, start] of [
    [{}, 'x'.repeat(1001)],
    [{ 'content-length': 1e9 }, 'x'],
  ]) {
    const outgoing = httpRequest(url, { method: 'POST', headers: { ...raw.POST_HEADERS, ...more } }).on(
      'error',
      () => {},
    );
    outgoing.write(start);
    t.equal((await once(outgoing, 'response'))[0].statusCode, 413);
    outgoing.destroy();
  }
});

t.test('a stream is primed, every event has an id of its own, and the response ends it', async (t) => {
  const { url } = await serve(t);
  for (const [version, event] of [
    ['2025-11-25', undefined],
    ['2025-06-18', 'prime'],
  ]) {
    const session = await startSession(url, { version });
    const streams = [await whole(post(url, counting(1, 2), session)), await whole(post(url, counting(1, 2), session))];
    t.match(streams[0].headers, { 'x-accel-buffering': 'no', 'cache-control': /no-cache/ });
    t.match(await streams[0].text, /^retry: \d+$/m);
    t.hasStrict(streams[0].events.items[0], { data: '', event });
    t.strictSame(stepsOf(streams[0]), [1, 2, 'counted to 2']);
    t.equal(new Set(streams.flatMap(({ events }) => events.items.map(({ id }) => id))).size, 8);
  }
});

t.test('a silent call becomes a stream, and breaking that stream does not cancel it', async (t) => {
  const { url, gates } = await serve(t);
  const session = await startSession(url);
  const stream = await post(url, call(1, 'wait', { key: 'k' }), session);
  const { id } = await stream.events.next();
  stream.cut();
  await post(url, request(2, 'ping'), session);
  gates.open('k');
  await gates.opened('k:finished');
  t.strictSame(stepsOf(await whole(get(url, { ...session, 'last-event-id': id }))), ['k opened']);
});

t.test('Last-Event-ID replays that stream of that session alone, in order, once', async (t) => {
  const { url } = await serve(t);
  const [session, stranger] = [await startSession(url), await startSession(url)];
  const [stream] = await Promise.all([3, 5].map((to) => whole(post(url, counting(to, to), session))));
  const ids = stream.events.items.map(({ id }) => id);
  const resume = (id, headers = session) => whole(get(url, { ...headers, 'last-event-id': id }));
  t.strictSame(stepsOf(await resume(ids[0])), [1, 2, 3, 'counted to 3']);
  t.strictSame(stepsOf(await resume(ids[2])), [3, 'counted to 3']);
  t.equal((await resume(ids.at(-1))).status, 204, 'a finished stream says not to come back');
  t.equal((await resume(ids[0], stranger)).status, 410);
  t.equal((await resume(`${ids[0]}99`)).status, 410);
  t.equal((await resume('what?')).status, 400);
});

t.test(
  'resuming across a gap is refused under each replay limit, and what is too large to log is still sent',
  async (t) => {
    for (const limit of [
      { maxReplayEvents: 3 },
      { maxReplayBytes: 5000 },
      { maxTotalReplayBytes: 5000 },
      { maxReplayBytes: 500 },
    ]) {
      const { url } = await serve(t, limit);
      const session = await startSession(url);
      const stream = await whole(post(url, counting(1, 4, 1000), session));
      t.strictSame(stepsOf(stream), [1, 2, 3, 4, 'counted to 4']);
      const resume = (index) => whole(get(url, { ...session, 'last-event-id': stream.events.items[index].id }));
      const refused = await resume(1);
      t.equal(refused.status, 410);
      t.match(await refused.text, Object.keys(limit)[0]);
      t.strictSame(stepsOf(await resume(4)), ['counted to 4']);
    }
  },
);

t.test(
  'a change is sent on one stream only: the first GET gets what came before it, and a new GET takes over',
  async (t) => {
    const { url, server } = await serve(t);
    const session = await startSession(url);
    for (const uri of ['test://1', 'test://2']) await post(url, request(1, 'resources/subscribe', { uri }), session);
    await server.resourceUpdated('test://1');
    const first = await get(url, session);
    const second = await get(url, session);
    await server.resourceUpdated('test://2');
    await post(url, request(1, 'resources/unsubscribe', { uri: 'test://2' }), session);
    await server.resourceUpdated('test://2');
    await http(url, { method: 'DELETE', headers: session });
    await Promise.all([first.text, second.text]);
    t.strictSame(
      [first, second].map((stream) => messagesOf(stream).map(({ params }) => params.uri)),
      [['test://1'], ['test://2']],
    );
    t.strictSame(
      [first, second].map(({ events }) => events.items.map(({ id }) => id.split('/')[1])),
      [
        ['1', '2'],
        ['3', '4'],
      ],
      'nor is an event id',
    );
  },
);

t.test('an idle session expires, but not while it has a call under way or a stream open', async (t) => {
  const { url, gates } = await serve(t, { sessionIdleMs: 800 });
  const idle = await startSession(url);
  const listening = await startSession(url);
  await get(url, listening);
  const calling = await startSession(url);
  (await post(url, call(1, 'wait', { key: 'k', announce: true }, { progressToken: 1 }), calling)).cut();
  await sleep(1300);
  const statuses = await Promise.all(
    [idle, listening, calling].map(async (session) => (await post(url, request(2, 'ping'), session)).status),
  );
  t.strictSame(statuses, [404, 200, 200]);
  gates.open('k');
});

t.test('stateless: true serves legacy clients with no session, and promises nothing that needs one', async (t) => {
  const { url } = await serve(t, { stateless: true });
  const opened = await post(url, initialize('2025-06-18', { elicitation: {} }));
  t.equal(opened.headers['mcp-session-id'], undefined);
  t.strictSame((await opened.json()).result.capabilities, { tools: {}, prompts: {}, resources: {}, completions: {} });

  const headers = { 'mcp-protocol-version': '2025-06-18' };
  t.equal((await post(url, notification('notifications/initialized'), headers)).status, 202);
  const stream = await whole(post(url, counting(1, 2), headers));
  t.strictSame([stepsOf(stream), stream.events.items.some(({ id }) => id)], [[1, 2, 'counted to 2'], false]);
  t.match(textOf(await (await post(url, call(1, 'ask'), headers)).json()), /needs input.*stateless/);
  t.match(await (await post(url, request(1, 'resources/subscribe', { uri: 'test://text' }), headers)).json(), {
    error: { code: -32601 },
  });
  t.equal(
    (await (await post(url, [request(1, 'ping'), request(2, 'ping')])).json()).length,
    2,
    'no header means 2025-03-26',
  );
  t.equal((await post(url, [request(1, 'ping')], headers)).status, 400);
  for (const method of ['GET', 'DELETE'])
    t.match(await http(url, { method }), { status: 405, headers: { allow: 'POST' } });
});

// Modern

t.test('a modern request is checked in order: its _meta, its headers, its version, its method', async (t) => {
  const { url } = await serve(t);
  const future = { 'io.modelcontextprotocol/protocolVersion': '2099-01-01' };
  for (const [answer, status, code] of [
    [await post(url, request(1, 'no/such'), { 'mcp-protocol-version': MODERN }), 400, -32602],
    [
      await postModern(url, request(1, 'tools/list', { _meta: { 'io.modelcontextprotocol/logLevel': 'loud' } })),
      400,
      -32602,
    ],
    [await post(url, modern(request(1, 'tools/list')), { 'mcp-method': 'tools/list' }), 400, -32020],
    [await postModern(url, request(1, 'no/such', { _meta: future })), 400, -32020],
    [
      await postModern(url, request(1, 'no/such', { _meta: future }), { 'mcp-protocol-version': '2099-01-01' }),
      400,
      -32022,
    ],
    [await postModern(url, request(1, 'no/such')), 404, -32601],
    [await postModern(url, initialize()), 404, -32601],
    [await postModern(url, call(1, 'ask')), 400, -32021],
  ]) {
    t.matchStrict([answer.status, await answer.json()], [status, { id: /^(1|init)$/, error: { code } }]);
  }
});

t.test('Mcp-Name and Mcp-Param-* must agree with the body, once decoded', async (t) => {
  const { url } = await serve(t);
  const encoded = (text) => `=?base64?${Buffer.from(text).toString('base64')}?=`;
  for (const [args, headers, status] of [
    [{}, {}, 200],
    [{}, { 'mcp-name': encoded('region') }, 200],
    [{}, { 'mcp-name': 'echo' }, 400],
    [{}, { 'mcp-name': undefined }, 400],
    [{}, { 'mcp-method': 'TOOLS/CALL' }, 400],
    [{}, { 'mcp-param-region': 'west' }, 400],
    [{}, { 'mcp-param-unknown': 'anything' }, 200],
    [{ region: 'west' }, {}, 400],
    [{ region: 'west' }, { 'mcp-param-region': 'east' }, 400],
    [{ region: 'é' }, { 'mcp-param-region': 'é' }, 400],
    [{ region: 'é' }, { 'mcp-param-region': encoded('é') }, 200],
    [{ region: '' }, { 'mcp-param-region': '' }, 200],
    [{ shard: 42 }, { 'mcp-param-shard': '42.0' }, 200],
    [{ shard: 42 }, { 'mcp-param-shard': '0x2a' }, 400],
  ]) {
    const answer = await postModern(url, call(1, 'region', args), headers);
    t.strictSame(
      [answer.status, (await answer.json()).error?.code],
      [status, status === 400 ? -32020 : undefined],
      JSON.stringify([args, headers]),
    );
  }
});

t.test('the modern era has no session, no GET, no event ids and no unasked logs', async (t) => {
  const { url } = await serve(t);
  const stream = await whole(postModern(url, counting(1, 1), { 'mcp-session-id': 'stale', 'last-event-id': 'x/1' }));
  t.strictSame(
    [stepsOf(stream), stream.headers['mcp-session-id'], stream.events.items.some(({ id }) => id)],
    [[1, 'counted to 1'], undefined, false],
  );
  t.equal((await postModern(url, call(1, 'chatter'))).streaming, false);
  const headers = { 'mcp-protocol-version': MODERN };
  for (const method of ['GET', 'DELETE']) t.equal((await http(url, { method, headers })).status, 405);
  t.equal((await post(url, notification('notifications/anything'), headers)).status, 202);
  t.equal((await post(url, { jsonrpc: '2.0', id: 1, result: {} }, headers)).status, 400);
});

t.test('closing a modern request cancels it, even before it has a head', async (t) => {
  const { url, gates } = await serve(t);
  const controller = new AbortController();
  const waiting = postModern(url, call(1, 'wait', { key: 'k' }), {}, { signal: controller.signal });
  await gates.opened('k:started');
  controller.abort();
  await t.rejects(waiting, { name: 'AbortError' });
  await t.resolves(gates.opened('k:aborted'));
});

t.test('a listen is acknowledged first, and carries only what it asked for, tagged with its id', async (t) => {
  const { url, server, close } = await serve(t);
  const notifications = { promptsListChanged: true, toolsListChanged: false, resourceSubscriptions: ['test://text'] };
  const stream = await postModern(url, request(0, 'subscriptions/listen', { notifications }));
  server.tool('unheard', {}, () => '');
  for (const name of ['one', 'two']) server.prompt(name, {}, () => '');
  await server.resourceUpdated('test://bytes');
  await server.resourceUpdated('test://text');
  await close();
  await stream.text;
  const _meta = { 'io.modelcontextprotocol/subscriptionId': 0 };
  const [acknowledged, ...rest] = messagesOf(stream);
  t.strictSame(acknowledged.params, {
    notifications: { promptsListChanged: true, resourceSubscriptions: ['test://text'] },
    _meta,
  });
  t.strictSame(rest.slice(0, -1), [
    notification('notifications/prompts/list_changed', { _meta }),
    notification('notifications/resources/updated', { uri: 'test://text', _meta }),
  ]);
  t.hasStrict(rest.at(-1), { id: 0, result: { resultType: 'complete', _meta } }, 'the server ends it with a result');
});
