// The rules that hold of every message, on a record of all that our client and our server say to each other.
import t from 'tap';
import { connect } from 'mcpwire';
import { Inbox, MODERN, serve, urlFor } from '../../fixtures/server/raw.js';

const REVISIONS = ['2024-11-05', '2025-03-26', '2025-06-18', '2025-11-25', MODERN];
const PREFIX = 'io.modelcontextprotocol/';

async function converse(transport, revision) {
  const { url, gates, close } = await serve(t);
  const said = [];
  function observe({ type, text }) {
    if (text?.startsWith('?sessionId=') === false)
      said.push({ from: type === 'send' ? 'client' : 'server', message: JSON.parse(text) });
  }
  const mcp = await connect(urlFor(url, transport), {
    protocolVersion: revision,
    observe,
    roots: [{ uri: 'file:///a' }],
  });
  const updates = new Inbox();
  await mcp.setLogLevel('debug');
  const unsubscribe = await mcp.subscribe('test://text', updates.push);
  await mcp.listTools();
  await Promise.allSettled([
    ...['count', 'count', 'chatter', 'fail', 'add', 'ask', 'nope'].map((name) => mcp.callTool(name, { to: 2 })),
    ...['test://asking', 'test://broken', 'test://nope'].map((uri) => mcp.readResource(uri)),
    mcp.getPrompt('asking'),
    mcp.request('no/such'),
  ]);
  await mcp.callTool('touch', { uri: 'test://text' });
  await updates.next();
  await unsubscribe();
  const controller = new AbortController();
  void gates.opened('k:started').then(() => controller.abort());
  await mcp.callTool('wait', { key: 'k' }, { signal: controller.signal }).catch(() => {});
  await gates.opened('k:aborted');
  await mcp.close();
  await close();

  const from = (side) => said.filter(({ from }) => from === side).map(({ message }) => message);
  const [client, server] = [from('client'), from('server')];
  return {
    where: `${transport}, ${revision}`,
    modern: revision === MODERN,
    client,
    server,
    all: [...client, ...server],
  };
}

const conversations = await Promise.all(
  ['streamable-http', 'sse', 'websocket'].flatMap((transport) =>
    REVISIONS.map((revision) => converse(transport, revision)),
  ),
);
const modern = conversations.filter(({ modern }) => modern);
const isNotification = ({ method }) => method?.startsWith('notifications/');
const requests = (messages) => messages.filter((message) => message.method && !isNotification(message));
const responses = (messages) => messages.filter(({ method }) => !method);
const errors = (messages) => messages.flatMap(({ error }) => error ?? []);
const isId = (id) => typeof id === 'string' || Number.isInteger(id);
const repeated = (values) => values.filter((value, index) => values.indexOf(value) !== index);

/** `pick` must find something in each conversation, so that no rule holds for want of a case. */
function every(t, some, pick, holds) {
  for (const conversation of some) {
    const picked = pick(conversation);
    const faults = picked.filter((item) => !holds(item, conversation));
    t.strictSame([picked.length > 0, faults], [true, []], conversation.where);
  }
}

t.test('each line, frame or body that we send is one JSON-RPC 2.0 message, and never a batch', async (t) => {
  every(
    t,
    conversations,
    ({ all }) => all,
    ({ jsonrpc }) => jsonrpc === '2.0',
  );
});

t.test('each request that we send has a string or integer id that its sender has not used before', async (t) => {
  every(
    t,
    conversations,
    ({ all }) => requests(all),
    ({ id }) => isId(id),
  );
  for (const { where, client, server } of conversations)
    t.strictSame(
      [client, server].flatMap((side) => repeated(requests(side).map(({ id }) => id))),
      [],
      where,
    );
});

t.test('a notification that we send has no id', async (t) => {
  every(
    t,
    conversations,
    ({ all }) => all.filter(isNotification),
    (message) => !('id' in message),
  );
});

t.test(
  'a response that we send has a result or an error, and an error has an integer code and a message',
  async (t) => {
    every(
      t,
      conversations,
      ({ all }) => responses(all),
      (message) => 'result' in message !== 'error' in message,
    );
    every(
      t,
      conversations,
      ({ all }) => errors(all),
      ({ code, message }) => Number.isInteger(code) && typeof message === 'string',
    );
  },
);

t.test('each key that we put in _meta is well formed', async (t) => {
  const label = '[a-z]([a-z\\d-]*[a-z\\d])?';
  const key = new RegExp(`^(${label}(\\.${label})*/)?[a-z\\d]([\\w.-]*[a-z\\d])?$`, 'i');
  const keys = ({ all }) => all.flatMap(({ params, result }) => Object.keys((params ?? result)?._meta ?? {}));
  every(t, conversations, keys, (name) => key.test(name));
});

t.test('a progress token is a string or an integer that no other request has, and progress names one', async (t) => {
  const tokens = ({ client }) => client.flatMap(({ params }) => params?._meta?.progressToken ?? []);
  const reports = ({ server }) => server.filter(({ method }) => method === 'notifications/progress');
  every(
    t,
    conversations,
    tokens,
    (token, conversation) => isId(token) && !repeated(tokens(conversation)).includes(token),
  );
  every(t, conversations, reports, ({ params }, conversation) => tokens(conversation).includes(params.progressToken));
});

t.test('a legacy handshake gives a version, capabilities and a name each way, and ends with initialized', async (t) => {
  for (const { where, client, server } of conversations.filter(({ modern }) => !modern)) {
    const terms = { protocolVersion: where.split(' ')[1], capabilities: Object };
    const info = { name: String, version: String };
    t.match(client[0], { method: 'initialize', params: { ...terms, clientInfo: info } }, where);
    t.matchStrict(server[0], { id: client[0].id, result: { ...terms, serverInfo: info } }, where);
    t.equal(client[1].method, 'notifications/initialized', where);
  }
});

t.test('each modern request gives its version and the capabilities of the client', async (t) => {
  every(
    t,
    modern,
    ({ client }) => requests(client),
    ({ params: { _meta } }) =>
      _meta[`${PREFIX}protocolVersion`] === MODERN && _meta[`${PREFIX}clientCapabilities`].roots,
  );
});

t.test('each modern result names its type', async (t) => {
  const results = ({ server }) => server.flatMap(({ result }) => result ?? []);
  every(t, modern, results, ({ resultType }) => ['complete', 'input_required'].includes(resultType));
});

t.test(
  'a modern server asks in its results, and sends no request or cancellation; its client sends no response',
  async (t) => {
    for (const { where, client, server } of modern) {
      const cancellations = server.filter(({ method }) => method === 'notifications/cancelled');
      t.equal(server.filter(({ result }) => result?.resultType === 'input_required').length, 2, where);
      t.strictSame([requests(server), cancellations, responses(client)], [[], [], []], where);
    }
  },
);

t.test('a modern server uses no error code that is legacy, retired or undefined', async (t) => {
  for (const { where, server } of modern)
    t.strictSame(new Set(errors(server).map(({ code }) => code)), new Set([-32601, -32602, -32603, -32021]), where);
});
