// What a client owes in the patterns: cancelling, answering questions, listening, and reading a result.
import t from 'tap';
import { connect } from 'mcpwire';
import {
  answer,
  failure,
  log,
  NETWORK_TRANSPORTS,
  next,
  open,
  result,
  scripted,
  scriptedStdio,
  text,
  until,
} from '../../fixtures/scripted/index.js';

const MODERN = { revision: '2026-07-28' };

t.test('a request that was answered, or never sent, is not cancelled', async (t) => {
  for (const transport of NETWORK_TRANSPORTS) {
    const peer = await scripted(t);
    const mcp = await open(t, peer.urls[transport]);
    const controller = new AbortController();
    await mcp.echo('answered', { signal: controller.signal });
    controller.abort();
    await t.rejects(mcp.echo('never sent', { signal: controller.signal }), { code: 'ABORTED' });
    await mcp.echo();
    await mcp.close();
    t.strictSame(peer.saw('notifications/cancelled'), [], transport);
  }
});

t.test('an initialize that is given up is not cancelled', async (t) => {
  for (const transport of NETWORK_TRANSPORTS) {
    const script = (turn) => turn.is('initialize') && turn.nth !== 1 && turn.hold();
    const peer = await scripted(t, script);
    const sent = [];
    const options = { protocolVersion: '2025-11-25', observe: ({ type, text }) => type === 'send' && sent.push(text) };
    const mcp = await open(t, peer.urls[transport], options);
    await t.rejects(mcp.request('initialize', {}, { timeoutMs: 50 }), { code: 'TIMEOUT' });

    const controller = new AbortController();
    const connecting = failure(connect(peer.urls[transport], { ...options, signal: controller.signal }));
    await peer.sees('initialize', peer.saw('initialize').length + 1);
    controller.abort();
    t.match(await connecting, { code: 'ABORTED' });
    await mcp.close();
    t.notMatch(sent.join(), 'notifications/cancelled', transport);
  }
});

t.test('under 2025-03-26 the client reads each message of a batch', async (t) => {
  for (const transport of NETWORK_TRANSPORTS) {
    const batch = ({ message }) => [log('batched'), { jsonrpc: '2.0', id: 'q', method: 'ping' }, answer(message)];
    const peer = await scripted(t, (turn) => turn.is('tools/call') && turn.reply(batch(turn)), {
      revision: '2025-03-26',
    });
    const mcp = await open(t, peer.urls[transport]);
    const heard = next(mcp, 'notification');
    t.strictSame([await mcp.echo(), (await heard).params.data, mcp.warnings], ['hi', 'batched', []], transport);
    await until(() => peer.turns.some(({ message }) => message?.id === 'q' && message.result));
  }
});

t.test('a result with no resultType is complete', async (t) => {
  const plain = { content: [], requestState: 'not a question' };
  const peer = await scripted(t, (turn) => turn.is('tools/call') && turn.reply(result(turn.message, plain)), MODERN);
  const mcp = await open(t, peer.url);
  t.strictSame([await mcp.callTool('echo'), peer.saw('tools/call').length], [plain, 1]);
});

t.test('a state and its answers go with the retry of their own request, and with no other', async (t) => {
  const asked = { resultType: 'input_required', inputRequests: { r: { method: 'roots/list' } }, requestState: 'mine' };
  const script = (turn) => turn.is('tools/call') && turn.nth === 1 && turn.reply(result(turn.message, asked));
  const peer = await scripted(t, script, MODERN);
  const mcp = await open(t, peer.urls.websocket, { roots: async () => (await mcp.echo('meanwhile'), []) });
  await mcp.echo('asked');
  await mcp.echo('after');
  t.strictSame(
    peer
      .saw('tools/call')
      .map(({ message: { params } }) => [params.arguments.message, params.requestState, params.inputResponses]),
    [
      ['asked', undefined, undefined],
      ['meanwhile', undefined, undefined],
      ['asked', 'mine', { r: { roots: [] } }],
      ['after', undefined, undefined],
    ],
  );
});

t.test('a modern server that sends a request all the same is answered', async (t) => {
  const peer = await scripted(
    t,
    (turn) => {
      if (turn.is('tools/call')) turn.reply({ jsonrpc: '2.0', id: 'q', method: 'roots/list' });
      if (turn.message.id === 'q')
        turn.reply(text(peer.saw('tools/call')[0].message, turn.message.result.roots[0].uri));
    },
    MODERN,
  );
  t.equal(await (await open(t, peer.urls.websocket, { roots: [{ uri: 'file:///a' }] })).echo(), 'file:///a');
});

t.test('an acknowledgment counts only for the listen whose id it carries', async (t) => {
  function script(turn) {
    if (!turn.is('subscriptions/listen')) return;
    const anothers = answer({ ...turn.message, id: 999, params: { notifications: {} } });
    turn.reply(anothers, answer(turn.message));
  }
  const mcp = await open(t, (await scripted(t, script, MODERN)).urls.websocket);
  await t.resolves(mcp.subscribe('note://a'), 'the one that honours nothing was not taken for ours');
});

t.test('a restarted stdio server is sent subscriptions/listen again', async (t) => {
  const server = scriptedStdio(t, 'modern');
  const mcp = await open(t, server.entry);
  await mcp.subscribe('note://a');
  await t.rejects(mcp.callTool('crash'), { code: 'CONNECTION_LOST', outcome: 'unknown' });
  await mcp.echo();
  const life = ['start', 'server/discover', 'subscriptions/listen', 'tools/call'];
  t.strictSame(server.steps(), [...life, ...life]);
});

t.test("a caller's own _meta and extensions reach the server as they were given", async (t) => {
  const traceparent = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';
  const extensions = { 'com.example/colour': { depth: 8 } };
  const peer = await scripted(t, undefined, MODERN);
  const mcp = await open(t, peer.url, { capabilities: { extensions } });
  await mcp.request('tools/list', { _meta: { traceparent } });
  t.hasStrict(peer.saw('tools/list')[0].message.params._meta, {
    traceparent,
    'io.modelcontextprotocol/clientCapabilities': { extensions },
  });
});

t.test('a server that declares no tasks is not given one, whatever its tool says', async (t) => {
  const tools = [{ name: 'echo', inputSchema: { type: 'object' }, execution: { taskSupport: 'required' } }];
  const peer = await scripted(t, (turn) => turn.is('tools/list') && turn.reply(result(turn.message, { tools })));
  const mcp = await open(t, peer.url, { roots: [], onElicit() {}, onSample() {} });
  await mcp.listTools();
  await mcp.echo();
  t.strictSame(Object.keys(peer.saw('initialize')[0].message.params.capabilities).sort(), [
    'elicitation',
    'roots',
    'sampling',
  ]);
  t.notOk('task' in peer.saw('tools/call')[0].message.params);
});

t.test('a session id is read whatever the case of its header, and follows no redirect to another origin', async (t) => {
  const other = await scripted(t);
  const peer = await scripted(t, (turn) => {
    if (turn.is('initialize')) turn.respond(200, answer(turn.message), { 'MCP-SESSION-ID': 'Mine' });
    if (turn.is('tools/call')) turn.respond(307, '', { location: other.url });
  });
  await t.rejects((await open(t, peer.url)).echo(), { message: /redirect/ });
  t.strictSame([peer.saw('tools/call')[0].headers['mcp-session-id'], other.turns], ['Mine', []]);
});
