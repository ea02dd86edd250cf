// Each caller's share of the sessions, as clients see it: on two replicas, in memory and on Redis, and on channels.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import t from 'tap';
import { redisStore } from 'mcpwire/redis';
import { memoryStore } from '../../dist/store/memory.js';
import { Ranking } from '../../build/store/ranking.js';
import { redisMissing, startRedis } from '../../fixtures/redis.js';
import * as raw from '../../fixtures/server/raw.js';
import { createGates } from '../../fixtures/server/subject.js';

const { call, get, initialize, openRaw, post, request, startSession, textOf } = raw;
const bearer = (token) => ({ authorization: `Bearer ${token}` });
const padded = (length) => ({ experimental: { pad: { text: 'x'.repeat(length) } } });

/** A token is `<principal>.<anything>`. */
function tokens() {
  const controllers = new Map();
  const of = (token) => controllers.get(token) ?? controllers.set(token, new AbortController()).get(token);
  return {
    verifyToken: (token) => ({ id: token.split('.')[0], scopes: [], revoked: of(token).signal }),
    revoke: (token) => of(token).abort(),
  };
}

const status = async ({ url }, session, token?) =>
  (await post(url, request('p', 'ping'), { ...session, ...(token && bearer(token)) })).status;
const open = ({ url }, token, capabilities?) => startSession(url, { headers: bearer(token), capabilities });

const RULES = {
  async "a principal's oldest idle session makes room, never one with a call or a stream"(t, serve) {
    const [a, b] = await serve({ maxSessionsPerPrincipal: 3 });
    const other = await open(a, 'bob');
    const [streaming, calling, idle] = [await open(a, 'ann'), await open(b, 'ann'), await open(a, 'ann')];
    await (await get(b.url, streaming)).events.next();
    const waiting = post(a.url, call(1, 'wait', { key: 'k' }), calling);
    await a.gates.opened('k:started');
    const fourth = await open(a, 'ann');
    t.equal(await status(b, idle), 404);

    await (await get(a.url, fourth)).events.next();
    const refused = await post(b.url, initialize(), bearer('ann'));
    t.strictSame([refused.status, refused.headers['retry-after']], [503, '1']);
    t.match(await refused.text, 'maxSessionsPerPrincipal');
    a.gates.open('k');
    t.match(await (await waiting).text, 'k opened');
    await open(a, 'ann');
    t.strictSame(await Promise.all([other, streaming, calling].map((each) => status(a, each))), [200, 200, 404]);
  },

  async 'a caller that has taken every place does not lock another out'(t, serve) {
    const [a, b] = await serve({ maxSessions: 3 });
    for (let count = 0; count < 3; count++) await open(a, 'ann');
    await t.rejects(open(a, 'ann'), { status: 503, message: /\(maxSessions\)/ });
    t.equal(await status(a, await open(b, 'bob')), 200);
  },

  async "a revoked token's sessions end, idle or not, unless a good token has used them too"(t, serve) {
    const [a, b, { revoke }] = await serve();
    const [idle, shared, others] = [await open(a, 'ann.1'), await open(a, 'ann.1'), await open(a, 'ann.2')];
    const ended = async (session) => {
      while ((await b.store.missingSessions([session['mcp-session-id']])).length === 0) await sleep(20);
    };
    t.equal(await status(b, shared, 'ann.2'), 200);
    revoke('ann.1');
    await ended(idle);
    t.strictSame([await status(a, shared, 'ann.2'), await status(b, others)], [200, 200]);
    revoke('ann.2');
    t.equal(await status(a, shared, 'ann.3'), 404, 'a new token does not bring it back');
    await ended(others);
  },

  async 'capabilities and subscriptions past a limit are refused by its name, and leave no session'(t, serve) {
    const [a, b] = await serve({ maxSessions: 2, maxCallerSessionBytes: 300_000, maxSubscriptionBytes: 20_000 });
    const wide = { experimental: { list: Array.from({ length: 50_000 }, () => ({})) } };
    for (const capabilities of [padded(2e6), wide]) {
      const refused = await post(a.url, initialize(undefined, capabilities), bearer('ann'));
      t.equal(refused.headers['mcp-session-id'], undefined);
      t.match(await refused.json(), { error: { code: -32602, message: /maxSessionBytes/ } });
    }
    const first = await open(a, 'ann', padded(200_000));
    await (await get(a.url, first)).events.next();
    await t.rejects(open(b, 'ann', padded(200_000)), { status: 503, message: /maxCallerSessionBytes/ });

    const session = await open(b, 'ann');
    const subscribe = async (name) => {
      const uri = `test://users/${name.repeat(6000)}`;
      return textOf(await (await post(a.url, request(1, 'resources/subscribe', { uri }), session)).json());
    };
    t.equal(await subscribe('a'), undefined);
    t.match(await subscribe('b'), 'maxSubscriptionBytes');
  },

  async 'a request whose id is too long to resume is answered, and not logged'(t, serve) {
    const [a] = await serve();
    const id = 'i'.repeat(20_000);
    const answer = await post(a.url, call(id, 'count', { to: 1 }, { progressToken: 1 }), await open(a, 'ann'));
    t.match(await answer.text, 'counted to 1');
    t.notMatch(await answer.text, /^id:/m);
  },
};

function rules(t, stores) {
  for (const [name, rule] of Object.entries(RULES)) {
    t.test(name, (t) =>
      rule(t, async (options) => {
        const [gates, issuer] = [createGates(), tokens()];
        const serve = async (store) => ({
          store,
          ...(await raw.serve(t, { store, verifyToken: issuer.verifyToken, ...options }, gates)),
        });
        return [...(await Promise.all(stores().map(serve))), issuer];
      }),
    );
  }
}

await t.test('in memory', async (t) => rules(t, () => Array(2).fill(memoryStore())));

await t.test('on Redis', { skip: redisMissing }, async (t) => {
  const { url, close } = await startRedis();
  t.teardown(close);
  rules(t, (keyPrefix = randomUUID()) => [redisStore({ url, keyPrefix }), redisStore({ url, keyPrefix })]);
});

t.test('the most that a real client brings is within the defaults', (t) =>
  raw.everywhere(t, ['stdio', 'websocket'], async (t, transport, version) => {
    const peer = await openRaw(t, transport, { version, capabilities: padded(500_000) });
    const uris = Array.from({ length: 1024 }, (_, at) => `test://users/${at}${'x'.repeat(1000)}`);
    await peer.subscribe(...uris);
    await peer.ask(call(1, 'touch', { uri: uris.at(-1) }));
    t.equal((await peer.notified('resources/updated')).params.uri, uris.at(-1));
  }),
);

t.test('a channel remembers no more than a session does', async (t) => {
  for (const transport of ['stdio', 'sse', 'websocket']) {
    const peer = await openRaw(t, transport, { handshake: false, options: { maxSubscriptionBytes: 10_000 } });
    t.match(textOf(await peer.ask(initialize(undefined, padded(2e6)))), 'maxSessionBytes');
    await peer.ask(initialize());
    const ask = async (method, name) =>
      textOf(await peer.ask(request(1, `resources/${method}`, { uri: `test://users/${name.repeat(6000)}` })));
    t.equal(await ask('subscribe', 'a'), undefined);
    t.match(await ask('subscribe', 'b'), 'maxSubscriptionBytes');
    await ask('unsubscribe', 'a');
    t.equal(await ask('subscribe', 'b'), undefined);
  }
});

t.test("a caller's channels and listens share one budget, which each gives back as it ends", async (t) => {
  const limits = { maxCallerSessionBytes: 100_000, maxSubscriptionBytes: 90_000 };
  const { url } = await raw.serve(t, { ...limits, verifyToken: tokens().verifyToken });
  const connect = (transport, token, more) => openRaw(t, transport, { url, headers: bearer(token), ...more });
  const listen = (count) =>
    request('l', 'subscriptions/listen', {
      notifications: {
        resourceSubscriptions: Array.from({ length: count }, (_, at) => `test://users/${at}${'x'.repeat(1000)}`),
      },
    });

  const first = await connect('websocket', 'ann', { capabilities: padded(80_000) });
  for (const transport of raw.NETWORK) {
    const peer = await connect(transport, 'ann', { version: raw.MODERN });
    t.match(textOf(await peer.ask(listen(15))), 'maxCallerSessionBytes');
    t.match(textOf(await peer.ask(listen(50))), 'maxSubscriptionBytes');
  }
  t.ok((await connect('sse', 'bob', { capabilities: padded(80_000) })).initialized.result, 'another has its own');
  first.socket.close();
  const next = await connect('sse', 'ann', { handshake: false });
  while ((await next.ask(initialize(undefined, padded(80_000)))).error) await sleep(20);
});

t.test('a ranking always knows who has the most', async (t) => {
  const steps = fc.array(fc.tuple(fc.nat(15), fc.nat(9)), { maxLength: 200, size: 'max' });
  const holds = fc.property(steps, (changes) => {
    const [ranking, amounts] = [new Ranking(), Array(16).fill(0)];
    return changes.every(([member, amount]) => {
      ranking.set(member, (amounts[member] = amount));
      return amounts[ranking.first] === (Math.max(...amounts) || undefined);
    });
  });
  t.doesNotThrow(() => fc.assert(holds, { seed: 15 }));
});
