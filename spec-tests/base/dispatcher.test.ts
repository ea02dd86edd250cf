import t from 'tap';
import { connect, RpcError } from '../../build/index.js';
import { Dispatcher } from '../../build/jsonrpc/dispatcher.js';
import { answer } from '../../fixtures/scripted/answers.js';

function dispatcher(options) {
  const sent = [];
  const route = { call: (request, exchange) => (sent.push({ request, exchange }), () => void sent.push('cancelled')) };
  const subject = new Dispatcher({ maxInFlight: 2, onRequest: () => ({}), onNotification() {}, ...options });
  return { subject, sent, route, receive: (message) => subject.receive({ jsonrpc: '2.0', ...message }, { route }) };
}

t.test('request ids are never null and never reused, and responses match by id in any order', async (t) => {
  const { subject, route, receive } = dispatcher();
  const [first, second] = [subject.call(route, 'a'), subject.call(route, 'b')];
  receive({ id: second.id, error: { code: 5, message: 'No', data: [1] } });
  receive({ id: first.id, result: { ok: true } });
  t.strictSame(await first.result, { ok: true });
  await t.rejects(second.result, { name: 'RpcError', code: 5, data: [1] });
  t.strictSame([first.id, second.id, subject.call(route, 'c').id], [1, 2, 3]);
});

t.test('a request settles once, whichever of its endings comes first', async (t) => {
  const strays = [];
  const { subject, route, sent, receive } = dispatcher({ onStray: ({ id }) => strays.push(id) });
  const calls = [1, 2, 3].map(() => subject.call(route, 'a'));
  sent[0].exchange.fail(new Error('failed'));
  for (const id of [1, 2, 2]) subject.cancel(id, 'why', (outcome) => new Error(outcome));
  receive({ id: 2, result: {} });
  subject.close(new Error('closed'));
  t.strictSame(await Promise.all(calls.map(({ result }) => result.catch(({ message }) => message))), [
    'failed',
    'unknown',
    'closed',
  ]);
  t.strictSame([sent.slice(3), strays, subject.awaited], [['cancelled'], [2], 0]);
  await t.rejects(subject.call(route, 'late').result, { outcome: 'unsent' });
});

t.test('a response repeats the id of its request with its type, and a notification gets none', async (t) => {
  const onRequest = ({ method }) => {
    if (method === 'ok') return {};
    throw method === 'refuse' ? new RpcError(-32602, 'Bad') : new TypeError('Broken');
  };
  const { receive } = dispatcher({ onRequest });
  t.strictSame(await receive({ id: 0, method: 'ok' }), { jsonrpc: '2.0', id: 0, result: {} });
  t.matchStrict(await receive({ id: '', method: 'refuse' }), { id: '', error: { code: -32602 } });
  t.equal(JSON.stringify((await receive({ id: 1, method: 'throw' })).error), '{"code":-32603,"message":"Broken"}');
  t.equal(receive({ method: 'ok' }), undefined);
});

t.test(
  'an id in flight and requests past the limit are refused, and an aborted request gets no response',
  async (t) => {
    const onRequest = (_, { signal }) => new Promise((resolve) => signal.addEventListener('abort', () => resolve({})));
    const { subject, receive } = dispatcher({ onRequest });
    const running = [receive({ id: 1, method: 'a' }), receive({ id: '1', method: 'a' })];
    t.match(await receive({ id: 1, method: 'a' }), { error: { code: -32600 } });
    t.match(await receive({ id: 3, method: 'a' }), { error: { message: /maxInFlight/ } });
    subject.close(new Error('closed'));
    for (const response of running) t.equal(await response, undefined);
  },
);

t.test('a custom transport feeds the same dispatcher, and is made anew after it ends', async (t) => {
  const endings = [];
  const mcp = await connect(() => {
    let deliver;
    const transport = {
      run: (receive) => new Promise((resolve) => ((deliver = receive), endings.push(resolve))),
      call: (request) => (deliver(answer(request), { route: transport }), () => {}),
      notify: async () => {},
      close: async () => {},
    };
    return transport;
  });
  t.teardown(() => mcp.close());
  endings[0]();
  await new Promise(setImmediate);
  t.match(await mcp.callTool('echo', { message: 'hi' }), { content: [{ text: 'hi' }] });
  t.strictSame([mcp.transport, endings.length], ['custom', 2]);
});
