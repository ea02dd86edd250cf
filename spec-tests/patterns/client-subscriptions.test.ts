// A subscription that is wanted is held, or its owner is told why not, and one refusal costs no other.
import fc from 'fast-check';
import t from 'tap';
import {
  answer,
  error,
  NETWORK_TRANSPORTS,
  next,
  notification,
  open,
  result,
  scripted,
  until,
} from '../../fixtures/scripted/index.js';

const byText = (a, b) => a.localeCompare(b);
const [LEGACY, MODERN] = ['2025-11-25', '2026-07-28'];
const warning = (mcp, wanted) => next(mcp, 'warning', ({ code }) => code === wanted);
const isSubscribe = (turn) => turn.is('subscriptions/listen') || turn.is('resources/subscribe');
const urisOf = ({ message: { params } }) => params.notifications?.resourceSubscriptions ?? [params.uri ?? []].flat();
const outcomes = async (promises) => (await Promise.allSettled(promises)).map(({ reason }) => reason?.code ?? 'held');

/** The listens that a WebSocket peer has been sent, and has not been told to cancel. */
function openListens(peer) {
  const cancelled = new Set(peer.saw('notifications/cancelled').map(({ message }) => message.params.requestId));
  return peer.saw('subscriptions/listen').filter(({ message, refused }) => !refused && !cancelled.has(message.id));
}

t.jobs = 4;

for (const transport of NETWORK_TRANSPORTS) {
  for (const revision of [LEGACY, MODERN]) {
    t.test(`one URI that is refused, or never answered, costs no other: ${transport}, ${revision}`, async (t) => {
      const script = (turn) => {
        if (!isSubscribe(turn)) return;
        if (urisOf(turn).includes('note://secret')) turn.reply(error(turn.message, -32602));
        else if (urisOf(turn).includes('note://broken')) turn.reply(error(turn.message, -32603));
        else if (urisOf(turn).includes('note://silent')) turn.hold();
      };
      const mcp = await open(t, (await scripted(t, script, { revision })).urls[transport]);
      const subscribe = (name) => mcp.subscribe(`note://${name}`);
      t.strictSame(await outcomes(['a', 'secret', 'b', 'broken'].map(subscribe)), ['held', -32602, 'held', -32603]);
      subscribe('silent').catch(() => {});
      await mcp.echo();
      t.strictSame(await outcomes(['c'].map(subscribe)), ['held']);
    });
  }
}

for (const revision of [LEGACY, MODERN]) {
  t.test(`after a reconnect, a refused URI is named in a warning and asked for again: ${revision}`, async (t) => {
    let refusing = false;
    const script = (turn) => {
      turn.refused = refusing && isSubscribe(turn) && urisOf(turn).includes('note://b');
      if (turn.refused) turn.reply(error(turn.message, -32002));
    };
    const peer = await scripted(t, script, { revision });
    const mcp = await open(t, peer.urls.websocket);
    await Promise.all(['a', 'b', 'c'].map((name) => mcp.subscribe(`note://${name}`)));
    const granted = () => peer.turns.flatMap((turn) => (isSubscribe(turn) && !turn.refused ? urisOf(turn) : []));
    refusing = true;
    peer.turns.length = 0;
    peer.channel.terminate();
    const [{ message }] = await Promise.all([warning(mcp, 'BACKGROUND_FAILURE'), warning(mcp, 'NOTIFICATIONS_MISSED')]);
    t.match(message, 'note://b');
    t.strictSame(granted().sort(byText), ['note://a', 'note://c']);
    refusing = false;
    await warning(mcp, 'NOTIFICATIONS_MISSED');
    t.ok(granted().includes('note://b'));
  });
}

t.test('a listen is opened again after any transient refusal, for resources and for lists', async (t) => {
  for (const [transport, refuse] of [
    ['websocket', (turn) => turn.reply(error(turn.message, -32603))],
    ['streamable-http', (turn) => turn.respond(503)],
    ['streamable-http', (turn) => turn.respond(429)],
    ['streamable-http', (turn) => turn.reset()],
  ]) {
    const script = (turn) => turn.is('subscriptions/listen') && turn.nth === 3 && refuse(turn);
    const peer = await scripted(t, script, { revision: MODERN });
    const mcp = await open(t, peer.urls[transport]);
    mcp.on('toolsChanged', () => {});
    await mcp.subscribe('note://a');
    const [, both] = peer.saw('subscriptions/listen');
    both.reply(result(both.message, { resultType: 'complete' }));
    await warning(mcp, 'NOTIFICATIONS_MISSED');
    const { notifications } = peer.saw('subscriptions/listen')[3].message.params;
    t.strictSame(notifications, { toolsListChanged: true, resourceSubscriptions: ['note://a'] }, String(refuse));
  }
});

t.test('a URI that the server stops honoring is named in a warning, and the others stay', async (t) => {
  const script = (turn) => {
    if (!turn.is('subscriptions/listen') || turn.nth === 1) return;
    const notifications = { resourceSubscriptions: urisOf(turn).filter((uri) => uri !== 'note://a') };
    turn.reply(answer({ ...turn.message, params: { notifications } }));
  };
  const mcp = await open(t, (await scripted(t, script, { revision: MODERN })).urls.websocket);
  await mcp.subscribe('note://a');
  await mcp.subscribe('note://b');
  t.match(mcp.warnings, [{ code: 'BACKGROUND_FAILURE', message: 'note://a' }]);
});

t.test('many subscriptions, one after another, send each URI a few times and keep a few listens', async (t) => {
  const peer = await scripted(t, undefined, { revision: MODERN });
  const mcp = await open(t, peer.urls.websocket);
  const sent = () => peer.saw('subscriptions/listen').flatMap(urisOf).length;
  const unsubscribes = [];
  for (let n = 0; n < 500; n++) unsubscribes.push(await mcp.subscribe(`note://${n}`));
  await until(() => openListens(peer).flatMap(urisOf).length === 500);
  t.ok(sent() < 500 * 30, `${sent()} URIs were sent`);
  t.ok(openListens(peer).length <= 4);

  const heard = [];
  mcp.on('notification', ({ params }) => heard.push(params.uri));
  await mcp.echo();
  await unsubscribes.shift()();
  const [listen] = openListens(peer);
  listen.reply(...['note://0', 'note://1'].map((uri) => notification('notifications/resources/updated', { uri })));
  await until(() => heard.length > 0);
  t.strictSame(heard, ['note://1'], 'a listen may still cover a URI that was dropped, but its updates are not told');

  for (const unsubscribe of unsubscribes) await unsubscribe();
  t.ok(sent() < 500 * 40, `${sent()} URIs were sent in all`);
  await until(() => openListens(peer).flatMap(urisOf).length === 0);
});

t.test('after any series of overlapping changes, the server holds each wanted URI once, and no other', async (t) => {
  const step = fc.record({ uri: fc.constantFrom('n://a', 'n://b', 'n://c'), awaited: fc.boolean() });
  const peer = await scripted(t, undefined, { revision: MODERN });
  const holds = fc.asyncProperty(fc.array(step, { maxLength: 12 }), async (steps) => {
    const mcp = await open(t, peer.urls.websocket);
    peer.turns.length = 0;
    const subscribed = new Map();
    const pending = [];
    for (const { uri, awaited } of steps) {
      const before = subscribed.get(uri);
      if (!subscribed.delete(uri)) subscribed.set(uri, mcp.subscribe(uri));
      pending.push(before ? before.then((unsubscribe) => unsubscribe()) : subscribed.get(uri));
      if (awaited) await pending.at(-1);
    }
    await Promise.all(pending);
    await until(() => `${openListens(peer).flatMap(urisOf).sort(byText)}` === `${[...subscribed.keys()].sort(byText)}`);
    await mcp.close();
  });
  await t.resolves(fc.assert(holds, { seed: 2026, numRuns: 60, timeout: 20_000, endOnFailure: true }));
});
