import t from 'tap';
import {
  answer,
  ECHO,
  error,
  failure,
  NETWORK_TRANSPORTS,
  next,
  notification,
  open,
  result,
  scripted,
} from '../../fixtures/scripted/index.js';

const MODERN = '2026-07-28';
const connected = (mcp) => next(mcp, 'state', (state) => state === 'connected');
const missed = (mcp) => next(mcp, 'warning', ({ code }) => code === 'NOTIFICATIONS_MISSED');

for (const transport of NETWORK_TRANSPORTS) {
  for (const revision of ['2025-11-25', MODERN]) {
    const where = `${transport}, ${revision}`;

    t.test(
      `a read or an idempotent call is sent again under a new id, and any other call is not: ${where}`,
      async (t) => {
        const script = (turn) => {
          if ((turn.is('tools/list') && turn.nth === 1) || (turn.is('tools/call') && turn.nth % 2 === 1)) turn.reset();
        };
        const peer = await scripted(t, script, { revision });
        const mcp = await open(t, peer.urls[transport]);
        t.strictSame(await mcp.listTools(), [ECHO]);
        t.equal(await mcp.echo('twice', { idempotent: true }), 'twice');
        await t.rejects(mcp.echo('once'), { code: 'CONNECTION_LOST', outcome: 'unknown' });
        t.strictSame(
          peer.saw('tools/call').map(({ message }) => message.params.arguments.message),
          ['twice', 'twice', 'once'],
        );
      },
    );

    t.test(
      `a restarted server gets the log level and subscriptions again, and changed tools are told: ${where}`,
      async (t) => {
        let tools = [ECHO];
        const peer = await scripted(
          t,
          (turn) => {
            const session = turn.headers['mcp-session-id'];
            if (tools.length === 2 && session === 'session-1') turn.respond(404);
            else if (turn.is('GET') && session) turn.stream();
            else if (turn.is('tools/list')) turn.reply(result(turn.message, { tools }));
          },
          { revision },
        );
        const mcp = await open(t, peer.urls[transport]);
        const changed = next(mcp, 'toolsChanged');
        await mcp.setLogLevel('error');
        await mcp.subscribe('note://kept');
        await (
          await mcp.subscribe('note://dropped')
        )();
        await mcp.listTools();

        const down = next(mcp, 'state');
        await peer.stop();
        t.equal(await down, 'reconnecting');
        const unsent = await failure(mcp.echo('too soon', { timeoutMs: 400 }));
        t.match(unsent, { code: 'TIMEOUT', outcome: 'unsent', message: /still reconnecting/ });
        const waiting = mcp.echo();
        const told = missed(mcp);
        tools = [ECHO, { ...ECHO, name: 'new' }];
        peer.turns.length = 0;
        await peer.start();

        t.strictSame([await waiting, await changed, (await told).code], ['hi', tools, 'NOTIFICATIONS_MISSED']);
        t.strictSame(mcp.states, ['reconnecting', 'connected']);
        const sent = JSON.stringify(peer.turns.map(({ message }) => message));
        t.match(sent, /"error".*note:\/\/kept.*tools\/call/);
        t.notMatch(sent, /dropped|too soon/);
      },
    );
  }
}

t.test('a session outlives an outage that its server did not notice', async (t) => {
  const peer = await scripted(t, (turn) => turn.is('GET') && turn.stream('id: 1\ndata:\n\n'));
  const mcp = await open(t, peer.url, { roots: [] });
  await mcp.echo();
  await peer.stop();
  await next(mcp, 'state');
  await peer.start();
  t.strictSame([await mcp.echo(), peer.sessions, mcp.state], ['hi', 1, 'connected']);
});

t.test('a reconnect probes again only when what it knew fails', async (t) => {
  const peer = await scripted(t);
  const mcp = await open(t, peer.urls.websocket);
  for (const revision of ['2025-11-25', MODERN, '2025-06-18']) {
    peer.revision = revision;
    peer.channel.terminate();
    await connected(mcp);
    t.equal(mcp.protocolVersion, revision);
  }
  t.equal(peer.saw('server/discover').length, 3);
});

t.test('closing ends a reconnect, and fails the calls that wait for it', async (t) => {
  const peer = await scripted(t, (turn) => turn.is('initialize') && turn.nth === 2 && turn.hold());
  const mcp = await open(t, peer.urls.websocket);
  peer.channel.terminate();
  await peer.sees('initialize', 2);
  const waiting = failure(mcp.echo());
  await mcp.close();
  t.match(await waiting, { code: 'CLOSED', outcome: 'unsent' });
  t.strictSame(mcp.states, ['reconnecting', 'closed']);
});

t.test('a reconnect that is refused credentials fails the waiting calls, and the next call tries again', async (t) => {
  let locked = false;
  const peer = await scripted(t, (turn) => locked && turn.respond(401));
  const mcp = await open(t, peer.urls.sse);
  locked = true;
  peer.channel.end();
  await next(mcp, 'state');
  await t.rejects(mcp.echo(), { code: 'UNAUTHORIZED', outcome: 'unsent', status: 401 });
  locked = false;
  t.equal(await mcp.echo(), 'hi');
});

for (const transport of ['streamable-http', 'websocket']) {
  t.test(`a listen is open only while it is wanted, and is opened again however it ends: ${transport}`, async (t) => {
    const peer = await scripted(t, undefined, { revision: MODERN });
    const mcp = await open(t, peer.urls[transport], { timeoutMs: 5000 });
    await mcp.echo();
    t.strictSame(peer.saw('subscriptions/listen'), []);

    const listener = () => {};
    mcp.on('notification', listener);
    const endings = [
      (listen) => result(listen, { resultType: 'complete' }),
      ({ id }) => notification('notifications/cancelled', { requestId: id }),
    ];
    for (const [index, ending] of endings.entries()) {
      const listen = await peer.sees('subscriptions/listen', index + 1);
      t.strictSame(listen.message.params.notifications, {
        toolsListChanged: true,
        promptsListChanged: true,
        resourcesListChanged: true,
      });
      listen.reply(ending(listen.message));
      await missed(mcp);
    }
    const { response, message } = await peer.sees('subscriptions/listen', 3);
    mcp.off('notification', listener);
    if (response) await new Promise((resolve) => response.on('close', resolve));
    else t.equal((await peer.sees('notifications/cancelled', 2)).message.params.requestId, message.id);
  });
}

t.test('a modern server without subscriptions/listen keeps working', async (t) => {
  const peer = await scripted(
    t,
    (turn) => turn.is('subscriptions/listen') && turn.respond(404, error(turn.message, -32601)),
    { revision: MODERN },
  );
  const mcp = await open(t, peer.url);
  mcp.on('toolsChanged', () => {});
  t.equal(await mcp.echo(), 'hi');
  await t.rejects(mcp.subscribe('note://a'), { code: -32601 });
  t.equal(peer.saw('subscriptions/listen').length, 1);
});

t.test('a subscription that the server does not honour is an error', async (t) => {
  const bare = (turn) => turn.reply(answer({ ...turn.message, params: { notifications: {} } }));
  const peer = await scripted(t, (turn) => turn.is('subscriptions/listen') && bare(turn), { revision: MODERN });
  await t.rejects((await open(t, peer.url)).subscribe('note://a'), { code: 'UNSUPPORTED' });
});

for (const [transport, revision] of [
  ['streamable-http', '2025-11-25'],
  ['streamable-http', MODERN],
  ['sse', '2024-11-05'],
]) {
  t.test(
    `a gateway's 502 counts as a broken connection for that request alone: ${transport}, ${revision}`,
    async (t) => {
      const script = (turn) => {
        if ((turn.is('tools/list') && turn.nth === 1) || (turn.is('tools/call') && turn.nth % 2 === 1))
          turn.respond(502);
      };
      const peer = await scripted(t, script, { revision });
      const mcp = await open(t, peer.urls[transport]);
      mcp.on('state', (state) => state === 'reconnecting' && t.fail('the connection was replaced'));
      t.equal(await mcp.echo('twice', { idempotent: true }), 'twice');
      t.strictSame(await mcp.listTools(), [ECHO]);
      await t.rejects(mcp.echo('once'), { code: 'HTTP_STATUS', status: 502, outcome: 'unknown' });
      t.equal(peer.saw('tools/call').length, 3);
    },
  );
}
