// What a server owes in the patterns: standing alone, asking, being cancelled, and keeping each stream to its purpose.
import t from 'tap';
import { createServer } from 'mcpwire/server';
import * as raw from '../../fixtures/server/raw.js';
import { object } from '../../fixtures/server/subject.js';

const {
  call,
  everywhere,
  get,
  LEGACY,
  MODERN,
  modern,
  NETWORK,
  notification,
  openRaw,
  post,
  postModern,
  request,
  serve,
  textOf,
} = raw;
const ALL = { elicitation: {}, sampling: {}, roots: {} };

t.test('a modern request is judged by its own _meta, whatever came before it on the connection', async (t) => {
  const peer = await openRaw(t, 'websocket', { capabilities: ALL });
  t.equal((await peer.ask(modern(call(1, 'ask'), ALL))).result.resultType, 'input_required');
  t.match(await peer.ask(modern(call(2, 'ask'), {})), { error: { code: -32021 } });
  for (const field of ['protocolVersion', 'clientCapabilities']) {
    const lacking = modern(call(3, 'whoami', {}, { [`io.modelcontextprotocol/${field}`]: undefined }));
    t.match(await peer.ask(lacking), { error: { code: -32602, message: field } });
  }
  await peer.ask(modern(call(4, 'whoami', {}, { 'io.modelcontextprotocol/logLevel': 'debug' })));
  await peer.ask(modern(call(5, 'chatter')));
  t.strictSame(peer.inbox.items, [], 'a log level is not remembered either');
});

t.test('server/discover gives every version, the capabilities and the name, on every transport', (t) =>
  everywhere(
    t,
    raw.TRANSPORTS,
    async (t, transport, version) => {
      const { result } = await (await openRaw(t, transport, { version })).ask(request(1, 'server/discover'));
      t.strictSame(result.supportedVersions, [MODERN, LEGACY, '2025-06-18', '2025-03-26', '2024-11-05']);
      t.match(result, {
        capabilities: { tools: {} },
        _meta: { 'io.modelcontextprotocol/serverInfo': { name: 'subject' } },
      });
    },
    [MODERN],
  ),
);

t.test('an extension or a task that the client offers is not taken up, and the request is served as usual', (t) =>
  everywhere(t, ['websocket'], async (t, transport, version) => {
    const capabilities = { tasks: { list: {} }, extensions: { 'io.modelcontextprotocol/tasks': {} } };
    const peer = await openRaw(t, transport, { version, capabilities });
    const declared = (peer.initialized ?? (await peer.ask(request(1, 'server/discover')))).result.capabilities;
    t.strictSame([declared.tasks, declared.extensions], [undefined, undefined]);
    t.equal(textOf(await peer.ask(request(2, 'tools/call', { name: 'whoami', task: { ttl: 1000 } }))), 'nobody');
    t.match(await peer.ask(request(3, 'tasks/get', { taskId: 'a' })), { error: { code: -32601 } });
  }),
);

t.test('questions are of the three kinds, one to a key, and only a call, a prompt or a read can ask', async (t) => {
  const { url, server } = await serve(t);
  function ask({ input }) {
    for (const key of ['a', 'a']) input.elicit(key, { message: 'Who?', requestedSchema: object({}) });
    input.sample('b', { messages: [], maxTokens: 1 });
    input.roots('c');
    return input.required();
  }
  server.prompt('curious', { complete: { a: (_typed, _chosen, context) => ask(context) } }, (_, context) =>
    ask(context),
  );
  const peer = await openRaw(t, 'websocket', { url, version: MODERN, capabilities: ALL });
  const { inputRequests } = (await peer.ask(request(1, 'prompts/get', { name: 'curious' }))).result;
  t.strictSame(
    Object.entries(inputRequests).map(([key, { method }]) => `${key} ${method}`),
    ['a elicitation/create', 'b sampling/createMessage', 'c roots/list'],
  );
  const completing = { ref: { type: 'ref/prompt', name: 'curious' }, argument: { name: 'a', value: '' } };
  t.match(await peer.ask(request(2, 'completion/complete', completing)), { error: { code: -32603 } });
});

t.test('a cancelled request sends nothing more, and cancelling one that is unknown or finished does no harm', (t) =>
  everywhere(t, ['sse', 'websocket'], async (t, transport, version) => {
    const { url, server, gates } = await serve(t);
    server.tool('stubborn', {}, async (_, { signal, progress, log }) => {
      gates.open('started');
      await new Promise((resolve) => signal.addEventListener('abort', resolve));
      await Promise.all([progress(1), log('error', 'still here')]);
      gates.open('finished');
      return 'done anyway';
    });
    const peer = await openRaw(t, transport, { url, version });
    await peer.ask(call(1, 'whoami'));
    await peer.start(call(2, 'stubborn', {}, { progressToken: 2, 'io.modelcontextprotocol/logLevel': 'debug' }));
    await gates.opened('started');
    for (const requestId of [1, 99, null, 2]) await peer.send(notification('notifications/cancelled', { requestId }));
    await gates.opened('finished');
    t.strictSame([textOf(await peer.ask(call(3, 'whoami'))), peer.inbox.items], ['nobody', []]);
  }),
);

t.test('a ping gets an empty result while a call is under way', (t) =>
  everywhere(
    t,
    NETWORK,
    async (t, transport) => {
      const peer = await openRaw(t, transport);
      await peer.start(call(1, 'wait', { key: 'never', announce: true }, { progressToken: 1 }));
      t.strictSame((await peer.ask(request(2, 'ping'))).result, {});
    },
    [LEGACY],
  ),
);

t.test("a request's stream holds only its own messages, and the stream for changes holds no response", async (t) => {
  const { url, server } = await serve(t);
  server.tool('edit', {}, async (_, { progress }) => {
    await progress(1);
    await server.resourceUpdated('test://text');
    return 'edited';
  });
  const edit = call(1, 'edit', {}, { progressToken: 1 });
  const kinds = ({ events }) =>
    events.items.filter(({ data }) => data).map(({ data }) => JSON.parse(data).method ?? 'response');
  const session = await raw.startSession(url);
  await post(url, request(1, 'resources/subscribe', { uri: 'test://text' }), session);
  const standing = await get(url, session);
  t.equal(standing.headers['content-type'], 'text/event-stream');
  await postModern(
    url,
    request(1, 'subscriptions/listen', { notifications: { resourceSubscriptions: ['test://text'] } }),
  );

  for (const stream of [await post(url, edit, session), await postModern(url, edit)]) {
    await stream.text;
    t.strictSame(kinds(stream), ['notifications/progress', 'response']);
  }
  await raw.http(url, { method: 'DELETE', headers: session });
  await standing.text;
  t.strictSame(kinds(standing), Array(2).fill('notifications/resources/updated'));
});

t.test('header names are read in any case, the base64 markers in one, and a null argument has no header', async (t) => {
  const { url, server } = await serve(t);
  const inputSchema = { type: 'object', properties: { zone: { type: ['string', 'null'], 'x-mcp-header': 'Zone' } } };
  server.tool('zone', { inputSchema }, () => 'ok');
  const standard = { 'MCP-PROTOCOL-VERSION': MODERN, 'mCp-MeThOd': 'tools/call', 'MCP-Name': 'zone' };
  for (const [zone, header, status] of [
    ['a', 'a', 200],
    ['a', 'A', 400],
    ['a', '=?base64?YQ==?=', 200],
    ['a', '=?BASE64?YQ==?=', 400],
    [null, undefined, 200],
    [null, 'null', 400],
  ]) {
    const answer = await post(url, modern(call(1, 'zone', { zone })), { ...standard, 'MCP-PARAM-zONE': header });
    t.equal(answer.status, status, `${zone} as ${header}`);
  }
});

t.test('a tool cannot be registered with an x-mcp-header that breaks any rule', async (t) => {
  const marked = (name, type = 'string') => ({ type, 'x-mcp-header': name });
  const register = (schema) => () =>
    createServer({ name: 'test', version: '1' }).tool('t', { inputSchema: { type: 'object', ...schema } }, () => '');
  for (const name of ['', 'two words', 'a:b', 'é', 'a\r\nb', 'a\n', 'a\0'])
    t.throws(register(object({ a: marked(name) })), /not a valid header name/, JSON.stringify(name));
  t.throws(register(object({ a: marked('Zone'), b: marked('zONE') })), /used twice/);
  for (const type of ['number', 'object', 'array'])
    t.throws(register(object({ a: marked('A', type) })), /is not on a string/);
  const inner = object({ a: marked('A') });
  for (const schema of [
    ...['oneOf', 'anyOf', 'allOf'].map((keyword) => ({ [keyword]: [inner] })),
    ...['not', 'if', 'then', 'else'].map((keyword) => ({ [keyword]: inner })),
    object({ list: { type: 'array', items: inner } }),
    { $defs: { inner }, $ref: '#/$defs/inner' },
  ]) {
    t.throws(register(schema), /reached through "properties" alone/, Object.keys(schema).join());
  }
  t.doesNotThrow(register(object({ nested: inner })));
});
