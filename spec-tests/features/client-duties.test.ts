// What a client owes on the pages of the features: caching, pagination, elicitation, sampling and roots.
import t from 'tap';
import { ECHO, error, NETWORK_TRANSPORTS, open, result, scripted, until } from '../../fixtures/scripted/index.js';

const LEGACY = '2025-11-25';
const MODERN = '2026-07-28';
const FORM = { message: 'Sure?', requestedSchema: { type: 'object', properties: {} } };

/** Each read gives its own number, and may be cached for a minute. */
const counting = (cacheScope) => (turn) =>
  turn.is('resources/read') &&
  turn.reply(result(turn.message, { contents: [{ uri: 'a:1', text: `${turn.nth}` }], ttlMs: 60_000, cacheScope }));
const read = async (mcp, params) => (await mcp.request('resources/read', { uri: 'a:1', ...params })).contents[0].text;

/** Sends a legacy client a request, and gives its response. */
async function ask(peer, method, params) {
  const id = `q${peer.turns.length}`;
  const response = () => peer.turns.find(({ message }) => message.id === id)?.message;
  peer.channel.send(JSON.stringify({ jsonrpc: '2.0', id, method, params }));
  await until(response);
  return response();
}

t.test('a private result is cached only where the credentials cannot change, and a public one anywhere', async (t) => {
  const authorizer = () => ({ token: () => 'secret', renew: async () => false });
  for (const [how, entry, options, fixed] of [
    ['a token', {}, { auth: 'secret' }, true],
    ["an entry's headers", { headers: { 'x-key': 'secret' } }, {}, true],
    ['an auth provider', {}, { auth: { authorizer } }, false],
    ['a headers function', {}, { headers: () => ({}) }, false],
    ['a headersHelper', { headersHelper: () => ({}) }, {}, false],
    ["the caller's fetch", {}, { fetch }, false],
  ]) {
    for (const scope of ['private', 'public']) {
      const peer = await scripted(t, counting(scope), { revision: MODERN });
      const mcp = await open(t, { url: peer.url, ...entry }, options);
      const second = fixed || scope === 'public' ? '1' : '2';
      t.strictSame([await read(mcp), await read(mcp)], ['1', second], `${scope}, with ${how}`);
    }
  }
});

t.test('a cached result serves only the same method and params, and the result of a retry is not cached', async (t) => {
  const peer = await scripted(t, counting('public'), { revision: MODERN });
  const mcp = await open(t, peer.urls.websocket);
  const [state, answers] = [{ requestState: 's' }, { inputResponses: {} }];
  const texts = [];
  for (const params of [state, state, answers, answers, {}, {}, { uri: 'a:2' }, state]) {
    texts.push(await read(mcp, params));
  }
  t.strictSame(texts, ['1', '2', '3', '4', '5', '5', '6', '7']);
  await t.rejects(mcp.request('prompts/list', { uri: 'a:1' }), { code: -32601 });
});

t.test('pages of any size are read, and each cursor goes back as it came', async (t) => {
  const cursors = [undefined, ' 0 ', '', '{"é":null}', 'null'];
  const sizes = [3, 0, 1, 5, 2];
  const script = (turn) => {
    if (!turn.is('tools/list')) return;
    const tools = Array.from({ length: sizes[turn.nth - 1] }, (_, n) => ({ ...ECHO, name: `${turn.nth}.${n}` }));
    turn.reply(result(turn.message, { tools, nextCursor: cursors[turn.nth] }));
  };
  const peer = await scripted(t, script);
  t.equal((await (await open(t, peer.urls.websocket)).listTools()).length, 11);
  t.strictSame(
    peer.saw('tools/list').map(({ message }) => message.params?.cursor),
    cursors,
  );
});

t.test('a cursor is not sent in another session: the list starts again', async (t) => {
  for (const transport of NETWORK_TRANSPORTS) {
    const script = (turn, peer) => {
      if (!turn.is('tools/list')) return;
      const session = `${peer.saw('initialize').length}`;
      const cursor = turn.message.params?.cursor;
      const page = (name, nextCursor) => result(turn.message, { tools: [{ ...ECHO, name }], nextCursor });
      if (cursor === undefined) turn.reply(page(`a${session}`, session));
      else if (cursor !== session) turn.reply(error(turn.message, -32602, 'Invalid cursor'));
      else if (session !== '1') turn.reply(page(`b${session}`));
      else if (transport === 'streamable-http') turn.respond(404);
      else turn.reset();
    };
    const peer = await scripted(t, script);
    const mcp = await open(t, peer.urls[transport], { protocolVersion: LEGACY, reconnect: { initialDelayMs: 1 } });
    const names = (await mcp.listTools()).map(({ name }) => name);
    const cursors = peer.saw('tools/list').map(({ message }) => message.params?.cursor);
    t.strictSame({ names, cursors }, { names: ['a2', 'b2'], cursors: [undefined, '1', undefined, '2'] }, transport);
  }
});

t.test('a list fails if its session is lost in the middle every time', async (t) => {
  const script = (turn) => {
    if (!turn.is('tools/list')) return;
    if (turn.message.params?.cursor) turn.reset();
    else turn.reply(result(turn.message, { tools: [], nextCursor: 'next' }));
  };
  const peer = await scripted(t, script);
  const mcp = await open(t, peer.urls.websocket, { reconnect: { initialDelayMs: 1 } });
  await t.rejects(mcp.listTools(), { code: 'SESSION_LOST', message: /cursor/ });
});

t.test('elicitation, sampling and roots are each declared if they can be answered, in both eras', async (t) => {
  for (const revision of [LEGACY, MODERN]) {
    for (const [options, declared] of [
      [{}, {}],
      [{ onElicit() {} }, { elicitation: { form: {} } }],
      [{ onElicit() {}, capabilities: { elicitation: { url: {} } } }, { elicitation: { form: {}, url: {} } }],
      [{ onSample() {} }, { sampling: {} }],
      [{ onSample() {}, capabilities: { sampling: { tools: {} } } }, { sampling: { tools: {} } }],
      [{ roots: [] }, { roots: revision === LEGACY ? { listChanged: true } : {} }],
    ]) {
      const peer = await scripted(t, undefined, { revision });
      await (await open(t, peer.urls.websocket, options)).echo();
      const { params } = peer.saw(revision === LEGACY ? 'initialize' : 'tools/call')[0].message;
      t.strictSame(params.capabilities ?? params._meta['io.modelcontextprotocol/clientCapabilities'], declared);
    }
  }
});

t.test('an elicitation with no mode is a form, and a mode or tools that were not declared get -32602', async (t) => {
  const peer = await scripted(t);
  const asked = [];
  const onElicit = (request) => (asked.push(request), { action: 'decline' });
  await open(t, peer.urls.websocket, { onElicit, onSample: onElicit });
  t.strictSame((await ask(peer, 'elicitation/create', FORM)).result, { action: 'decline' });
  for (const [method, params] of [
    ['elicitation/create', { mode: 'url', message: 'Go', url: peer.origin, elicitationId: '1' }],
    ['elicitation/create', { ...FORM, mode: 'voice' }],
    ['sampling/createMessage', { messages: [], maxTokens: 1, tools: [ECHO] }],
  ]) {
    t.equal((await ask(peer, method, params)).error.code, -32602);
  }
  t.strictSame(asked, [FORM]);
});

t.test(
  'the URL of an elicitation is handed on and never fetched, and an unknown completion does no harm',
  async (t) => {
    const peer = await scripted(t);
    const site = await scripted(t);
    const asked = [];
    const onElicit = (request) => (asked.push(request), { action: 'accept' });
    const mcp = await open(t, peer.urls.websocket, { onElicit, capabilities: { elicitation: { url: {} } } });
    const request = { mode: 'url', message: 'Go', url: site.url, elicitationId: '1' };
    t.strictSame((await ask(peer, 'elicitation/create', request)).result, { action: 'accept' });
    const params = { elicitationId: 'unknown' };
    peer.channel.send(JSON.stringify({ jsonrpc: '2.0', method: 'notifications/elicitation/complete', params }));
    t.equal(await mcp.echo(), 'hi');
    t.strictSame([asked, site.turns, mcp.warnings], [[request], [], []]);
  },
);

t.test("a tool's annotations do not make the client send a call twice", async (t) => {
  const annotations = { readOnlyHint: true, idempotentHint: true };
  const script = (turn) => {
    if (turn.is('tools/list')) turn.reply(result(turn.message, { tools: [{ ...ECHO, annotations }] }));
    if (turn.is('tools/call')) turn.reset();
  };
  const peer = await scripted(t, script);
  const mcp = await open(t, peer.urls.websocket);
  await mcp.listTools();
  await t.rejects(mcp.echo(), { code: 'CONNECTION_LOST', outcome: 'unknown' });
  t.equal(peer.saw('tools/call').length, 1);
});
