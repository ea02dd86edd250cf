// What a server owes on the pages of the features: tools, resources, prompts, completion, logging, caching and elicitation.
import t from 'tap';
import { createServer, listen } from 'mcpwire/server';
import { call, everywhere, LEGACY, MODERN, NETWORK, openRaw, request, textOf } from '../../fixtures/server/raw.js';

const LISTS = ['tools/list', 'prompts/list', 'resources/list', 'resources/templates/list'];
const FORM = { message: 'Sure?', requestedSchema: { type: 'object', properties: {} } };
const ok = () => 'ok';
const verifyToken = (token) => ({ id: token, scopes: [token] });
const as = (token) => ({ authorization: `Bearer ${token}` });

/** Two of each kind, a page each. */
function stocked() {
  const server = createServer({ name: 'test', version: '1', pageSize: 1 });
  for (const name of ['a', 'b']) {
    server.tool(name, {}, ok);
    server.prompt(name, { complete: { n: () => ['one'] } }, ok);
    server.resource(`x://${name}`, {}, ok);
    server.resourceTemplate(`x://${name}/{n}`, {}, ok);
  }
  return server;
}

async function serve(t, server, options) {
  const { url, close } = await listen(server, { shutdownMs: 0, ...options });
  t.teardown(close);
  return url;
}

async function pagesOf(peer, method) {
  const first = (await peer.ask(request(1, method))).result;
  return [first, (await peer.ask(request(2, method, { cursor: first.nextCursor }))).result];
}

t.test('tools, resources, prompts, completions and logging are each declared, in both eras', (t) =>
  everywhere(t, ['websocket'], async (t, transport, version) => {
    const peer = await openRaw(t, transport, { url: await serve(t, stocked()), version });
    const { capabilities } = (peer.initialized ?? (await peer.ask(request(1, 'server/discover')))).result;
    t.strictSame(Object.keys(capabilities).sort(), ['completions', 'logging', 'prompts', 'resources', 'tools']);
  }),
);

t.test('a list is the same on every connection, and after other requests', async (t) => {
  const url = await serve(t, stocked());
  const listsOf = async (peer) => {
    const lists = [];
    for (const method of LISTS) lists.push(await pagesOf(peer, method));
    return lists;
  };
  const first = await openRaw(t, 'websocket', { url, version: MODERN });
  const before = await listsOf(first);
  t.strictSame(
    before[0].map(({ tools }) => tools[0].name),
    ['a', 'b'],
  );
  t.equal(textOf(await first.ask(call(3, 'a'))), 'ok');
  await first.subscribe('x://a');
  t.strictSame(await listsOf(first), before);
  const other = await openRaw(t, 'streamable-http', { url, version: MODERN, capabilities: { elicitation: {} } });
  t.strictSame(await listsOf(other), before);
});

t.test('each cacheable result has its hints, and all pages of a list have one scope', async (t) => {
  for (const [options, scope] of [
    [{}, 'public'],
    [{ verifyToken }, 'private'],
  ]) {
    const url = await serve(t, stocked(), options);
    const peer = await openRaw(t, 'websocket', { url, version: MODERN, headers: as('ada') });
    const hintsOf = ({ ttlMs, cacheScope }) => [ttlMs, cacheScope];
    for (const method of LISTS) t.strictSame((await pagesOf(peer, method)).map(hintsOf), Array(2).fill([0, scope]));
    t.strictSame(hintsOf((await peer.ask(request(1, 'server/discover'))).result), [0, scope]);
    t.strictSame(hintsOf((await peer.ask(request(1, 'resources/read', { uri: 'x://a' }))).result), [0, 'private']);
  }
});

t.test('a negative ttlMs, and a resource URI with no scheme, are refused when they are set', async (t) => {
  t.throws(() => createServer({ name: 'test', version: '1', ttlMs: -1 }), /ttlMs/);
  t.throws(() => stocked().resource('x://c', { ttlMs: -1 }, ok), /ttlMs/);
  t.throws(() => stocked().resource('notes/today', {}, ok), /a URI with a scheme/);
});

t.test('a tool, prompt, resource or completion that needs a scope is refused without it, even if public', async (t) => {
  const server = stocked();
  const scopes = ['admin'];
  server.tool('secret', { scopes }, ok);
  server.prompt('secret', { scopes, complete: { n: () => ['one'] } }, ok);
  server.resource('x://secret', { scopes, cacheScope: 'public', ttlMs: 1000 }, ok);
  const url = await serve(t, server, { verifyToken });
  const completion = { ref: { type: 'ref/prompt', name: 'secret' }, argument: { name: 'n', value: '' } };
  for (const [token, code] of [
    ['admin', undefined],
    ['eve', 403],
  ]) {
    const peer = await openRaw(t, 'websocket', { url, version: MODERN, headers: as(token) });
    for (const [method, params] of [
      ['tools/call', { name: 'secret' }],
      ['prompts/get', { name: 'secret' }],
      ['resources/read', { uri: 'x://secret' }],
      ['completion/complete', completion],
    ]) {
      t.equal((await peer.ask(request(1, method, params))).error?.code, code, `${method} as ${token}`);
    }
  }
});

t.test('params of the wrong shape for a prompt, a read or a completion get -32602', async (t) => {
  const peer = await openRaw(t, 'websocket', { url: await serve(t, stocked()), version: MODERN });
  const ref = { type: 'ref/prompt', name: 'a' };
  const argument = { name: 'n', value: '' };
  for (const [method, params, field] of [
    ['prompts/get', { name: 'a', arguments: { n: 1 } }, 'arguments.n'],
    ['resources/read', { uri: 1 }, 'uri'],
    ['resources/read', { uri: 'not a URI' }, 'not found'],
    ['completion/complete', { argument }, 'ref'],
    ['completion/complete', { ref: { type: 'ref/tool' }, argument }, 'ref.type'],
    ['completion/complete', { ref: { ...ref, name: 'c' }, argument }, 'Unknown prompt'],
    ['completion/complete', { ref, argument: { name: 'n', value: 1 } }, 'argument.value'],
    ['completion/complete', { ref, argument, context: { arguments: { m: 1 } } }, 'context.arguments.m'],
  ]) {
    t.match((await peer.ask(request(1, method, params))).error, { code: -32602, message: field });
  }
});

t.test('a dot segment in a URI never reaches the handler of a template, however it is encoded', async (t) => {
  const server = stocked();
  const paths = [];
  server.resourceTemplate('file:///notes/{+path}', {}, ({ path }) => (paths.push(path), 'ok'));
  const peer = await openRaw(t, 'websocket', { url: await serve(t, server), version: MODERN });
  for (const path of ['../a', 'a/../../b', '%2e%2e/a', '..%2Fa', '..%5Ca', 'a/..', 'a/b']) {
    await peer.ask(request(1, 'resources/read', { uri: `file:///notes/${path}` }));
  }
  t.strictSame(paths, ['a/b']);
});

t.test('no log or progress is sent on a listen, even if middleware gives some', (t) =>
  everywhere(
    t,
    NETWORK,
    async (t, transport, version) => {
      const server = stocked();
      server.use(async ({ method }, { log, progress }, next) => {
        await log('info', method);
        await progress(1);
        return next();
      });
      const peer = await openRaw(t, transport, { url: await serve(t, server), version });
      const _meta = { 'io.modelcontextprotocol/logLevel': 'debug', progressToken: 1 };
      await peer.start(request('listen', 'subscriptions/listen', { notifications: { toolsListChanged: true }, _meta }));
      t.equal((await peer.inbox.next()).method, 'notifications/subscriptions/acknowledged');
      await peer.ask(call(1, 'a', {}, _meta));
      t.strictSame(
        peer.inbox.items.map(({ params }) => params.data ?? params.progress),
        ['tools/call', 1],
      );
    },
    [MODERN],
  ),
);

t.test('an elicitation has the members of its mode, and a decline or a cancel reaches the handler', (t) =>
  everywhere(t, ['websocket'], async (t, transport, version) => {
    const server = stocked();
    server.tool('ask', {}, ({ question }, { input }) => input.elicit('k', question)?.action ?? input.required());
    const capabilities = { elicitation: { form: {}, url: {} } };
    const peer = await openRaw(t, transport, { url: await serve(t, server), version, capabilities });
    for (const [question, action] of [
      [FORM, 'decline'],
      [{ mode: 'url', message: 'Go', url: 'https://example.com/' }, 'cancel'],
    ]) {
      const first = call(1, 'ask', { question });
      await peer.start(first);
      const asked = await peer.inbox.next();
      const { elicitationId, ...params } = (version === LEGACY ? asked : asked.result.inputRequests.k).params;
      t.strictSame(params, question);
      t.equal(typeof elicitationId, version === LEGACY && question.url ? 'string' : 'undefined');
      if (version === LEGACY) await peer.start({ jsonrpc: '2.0', id: asked.id, result: { action } });
      else await peer.start({ ...first, params: { ...first.params, inputResponses: { k: { action } } } });
      t.equal(textOf(await peer.response(1)), action);
    }
  }),
);
