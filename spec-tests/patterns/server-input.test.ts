// Asking for input: the rules of each era, on the wire.
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import * as raw from '../../fixtures/server/raw.js';

const { call, everywhere, LEGACY, MODERN, NETWORK, notification, openRaw, request, textOf } = raw;
const ALL = { elicitation: {}, sampling: {}, roots: {} };
const accept = (answer) => ({ action: 'accept', content: { answer } });
const POEM = { role: 'assistant', model: 'm', content: { type: 'text', text: 'verse' } };
const ROOTS = { roots: [{ uri: 'file:///work' }] };

async function openModern(t, options, capabilities = ALL) {
  const peer = await openRaw(t, 'streamable-http', { version: MODERN, capabilities, options });
  return { ...peer, round: (name, more) => peer.ask(request(1, 'tools/call', { name, ...more })) };
}

t.test('earlier answers travel in the requestState, unreadable, and cannot be revised', async (t) => {
  const { round } = await openModern(t);
  const first = (await round('interview')).result;
  t.match(first, {
    resultType: 'input_required',
    requestState: String,
    inputRequests: { name: { method: 'elicitation/create' } },
  });
  const second = (
    await round('interview', { requestState: first.requestState, inputResponses: { name: accept('Ada Lovelace') } })
  ).result;
  t.strictSame(Object.keys(second.inputRequests), ['poem', 'roots']);
  t.notMatch(Buffer.from(second.requestState.slice(3), 'base64url').toString(), 'Lovelace');
  const partial = (await round('interview', { requestState: second.requestState, inputResponses: { poem: POEM } }))
    .result;
  t.strictSame(Object.keys(partial.inputRequests), ['roots'], 'what is missing is asked again');
  const inputResponses = { name: accept('Mallory'), roots: ROOTS, unasked: 1 };
  t.equal(
    textOf(await round('interview', { requestState: partial.requestState, inputResponses })),
    'Ada Lovelace|verse|file:///work',
  );
});

t.test('a requestState that was changed, or made for another request or server, is refused', async (t) => {
  const { round, ask } = await openModern(t);
  const args = { a: 1, b: { c: 2, d: 3 } };
  const { requestState } = (await round('ask', { arguments: args })).result;
  const retry = { arguments: args, requestState, inputResponses: { name: accept('Ada') } };
  const refused = { error: { code: -32602, message: /requestState/ } };
  const flipped = (index) =>
    requestState.slice(0, index) + (requestState[index] === 'A' ? 'B' : 'A') + requestState.slice(index + 1);
  for (const changed of [
    flipped(0),
    flipped(5),
    flipped(25),
    flipped(requestState.length - 1),
    `${requestState}!`,
    'v1.',
    5,
  ]) {
    t.match(await round('ask', { ...retry, requestState: changed }), refused);
  }
  t.match(await round('ask', { ...retry, arguments: { ...args, a: 2 } }), refused);
  t.match(await round('interview', retry), refused);
  t.match(await ask(request(1, 'prompts/get', { ...retry, name: 'ask' })), refused);
  t.match(await (await openModern(t)).round('ask', retry), refused);
  t.equal(
    textOf(await round('ask', { ...retry, arguments: { b: { d: 3, c: 2 }, a: 1 } })),
    'Hello, Ada',
    'the order of keys is no change',
  );
});

t.test('a requestState expires', async (t) => {
  const { round } = await openModern(t, { inputTimeoutMs: 1 });
  const { requestState } = (await round('ask')).result;
  await sleep(5);
  t.match(
    textOf(await round('ask', { requestState, inputResponses: { name: accept('Ada') } })),
    /expired \(inputTimeoutMs\)/,
  );
});

t.test('an answer of the wrong shape, or one that breaks its form, never reaches the handler', async (t) => {
  const { round } = await openModern(t);
  const name = accept('Ada');
  for (const [inputResponses, message] of [
    [5, /inputResponses must be an object/],
    [{ name: 5 }, /"name".*an object/],
    [{ name: { action: 'maybe' } }, /"name".*action/],
    [{ name: accept(5) }, /"name".*answer must be string/],
    [{ name: { action: 'accept' } }, /"name".*required property 'answer'/],
    [{ name, poem: { role: 'assistant' } }, /"poem"/],
    [{ name, roots: { roots: [{}] } }, /"roots"/],
  ]) {
    t.match(await round('interview', { inputResponses }), { error: { code: -32602, message } });
  }
});

t.test('a question that the client has not declared it can answer is never sent', (t) =>
  everywhere(t, ['websocket'], async (t, transport, version) => {
    const { url, server } = await raw.serve(t);
    server.tool(
      'link',
      {},
      (_, { input }) => (
        input.elicit('k', { mode: 'url', message: 'Go', url: 'https://example.com' }),
        input.required()
      ),
    );
    server.tool(
      'agentic',
      {},
      (_, { input }) => (input.sample('k', { messages: [], maxTokens: 1, tools: [] }), input.required()),
    );
    for (const [name, capabilities, requiredCapabilities] of [
      ['ask', {}, { elicitation: { form: {} } }],
      ['ask', { elicitation: { url: {} } }, { elicitation: { form: {} } }],
      ['link', ALL, { elicitation: { url: {} } }],
      ['agentic', ALL, { sampling: { tools: {} } }],
    ]) {
      const peer = await openRaw(t, transport, { url, version, capabilities });
      const { error } = await peer.ask(call(1, name));
      t.strictSame(
        [error.code, error.data, peer.inbox.items],
        [version === MODERN ? -32021 : -32600, { requiredCapabilities }, []],
      );
    }
    const peer = await openRaw(t, transport, { url, version, capabilities: { elicitation: { url: {} } } });
    peer.start(call(1, 'link'));
    const asked = await peer.inbox.next();
    t.equal(
      typeof (asked.params ?? asked.result.inputRequests.k.params).elicitationId,
      version === MODERN ? 'undefined' : 'string',
    );
  }),
);

t.test('a handler that changes its arguments is run again with them as they were sent', async (t) => {
  const { url, server } = await raw.serve(t);
  server.tool('pop', {}, ({ stack }, context) => {
    const top = stack.pop();
    return context.input.roots() ? top : context.input.required();
  });
  const params = { name: 'pop', arguments: { stack: ['under', 'top'] } };
  const modern = await openRaw(t, 'websocket', { url, version: MODERN, capabilities: ALL });
  const { requestState } = (await modern.ask(request(1, 'tools/call', params))).result;
  t.equal(
    textOf(await modern.ask(request(2, 'tools/call', { ...params, requestState, inputResponses: { roots: ROOTS } }))),
    'top',
  );
  const legacy = await openRaw(t, 'websocket', { url, capabilities: ALL });
  legacy.send(request(1, 'tools/call', params));
  legacy.send({ jsonrpc: '2.0', id: (await legacy.inbox.next()).id, result: ROOTS });
  t.equal(textOf(await legacy.response(1)), 'top');
});

const legacyOnly = (t, body) => everywhere(t, NETWORK, body, [LEGACY]);
const question = (peer) => peer.inbox.next(({ method }) => method === 'elicitation/create');

t.test('a legacy question that is refused fails its call, and no other', (t) =>
  legacyOnly(t, async (t, transport) => {
    const peer = await openRaw(t, transport, { capabilities: ALL });
    const asking = peer.ask(call(1, 'ask'));
    await peer.send({
      jsonrpc: '2.0',
      id: (await question(peer)).id,
      error: { code: -32601, message: 'No user here' },
    });
    t.match(await asking, { error: { code: -32603, message: /No user here/ } });
    t.equal(textOf(await peer.ask(call(2, 'whoami'))), 'nobody');
  }),
);

t.test('a malformed answer to a legacy question fails its call at once', (t) =>
  legacyOnly(t, async (t, transport) => {
    const peer = await openRaw(t, transport, { capabilities: ALL });
    const asking = peer.ask(call('call', 'ask'));
    await peer.send({ jsonrpc: '2.0', id: (await question(peer)).id, result: null });
    t.match(await asking, { error: { message: /"result" must be an object/ } });
  }),
);

t.test('a legacy question is withdrawn when its call is cancelled or inputTimeoutMs passes', (t) =>
  legacyOnly(t, async (t, transport) => {
    const patient = await openRaw(t, transport, { capabilities: ALL });
    void patient.start(call(7, 'ask'));
    const { id } = await question(patient);
    await patient.send(notification('notifications/cancelled', { requestId: 7 }));
    t.equal((await patient.notified('cancelled')).params.requestId, id);

    const hasty = await openRaw(t, transport, { capabilities: ALL, options: { inputTimeoutMs: 20 } });
    t.match(textOf(await hasty.ask(call(7, 'ask'))), /inputTimeoutMs/);
    t.equal((await hasty.notified('cancelled')).params.requestId, (await question(hasty)).id);
  }),
);

t.test('progress only grows, and nothing about a request follows its response', (t) =>
  everywhere(t, NETWORK, async (t, transport, version) => {
    const { url, server } = await raw.serve(t);
    let late;
    server.tool('wobble', {}, async (_, context) => {
      for (const value of [0, 2, 2, 1, NaN, 3]) await context.progress(value);
      late = context;
      return 'done';
    });
    const peer = await openRaw(t, transport, { url, version });
    await peer.ask(call(1, 'wobble', {}, { progressToken: 'p', 'io.modelcontextprotocol/logLevel': 'debug' }));
    await Promise.all([late.progress(9), late.log('error', 'late')]);
    await peer.ask(call(2, 'wobble'));
    t.strictSame(
      peer.inbox.items.map(({ params }) => params.progress),
      [0, 2, 3],
    );
  }),
);
