// The client on a `fetch` that its caller gives, and on what a browser has.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { promisify } from 'node:util';
import t from 'tap';
import { connect } from 'mcpwire';
import { answer, event, open, progress, scripted, text } from '../../fixtures/scripted/index.js';

const [LEGACY, MODERN] = ['2025-11-25', '2026-07-28'];
const firstCall = (act) => (turn, peer) => turn.is('tools/call') && turn.nth === 1 && act(turn, peer);

t.jobs = 4;

for (const transport of ['streamable-http', 'sse']) {
  for (const revision of [LEGACY, MODERN]) {
    t.test(
      `every request goes through the given fetch, and streams as it comes: ${transport}, ${revision}`,
      async (t) => {
        const script = (turn) => {
          turn.response.setHeader('set-cookie', ['a=1; Expires=Sat, 06 Nov 2055 08:49:37 GMT', 'b=2']);
          if (turn.is('tools/call')) turn.reply(progress(turn.message, 1));
        };
        const peer = await scripted(t, script, { revision });
        const marked = (url, init) => fetch(url, { ...init, headers: { ...init.headers, via: 'mine' } });
        const mcp = await open(t, peer.urls[transport].replace('//', '//user:pass@'), { fetch: marked });
        const onProgress = () => peer.saw('tools/call').forEach((turn) => turn.reply(answer(turn.message)));
        t.equal(await mcp.echo('hi', { onProgress }), 'hi');
        await mcp.close();
        t.strictSame([...new Set(peer.turns.map(({ headers }) => headers.via))], ['mine']);
        t.hasStrict(peer.saw('tools/call')[0].headers, {
          cookie: 'a=1; b=2',
          authorization: `Basic ${btoa('user:pass')}`,
        });
      },
    );
  }
}

t.test('a failure of fetch is unknown, so a call is not sent again, but a read is', async (t) => {
  const peer = await scripted(t);
  let failures = 0;
  const failing = (url, init) => {
    if (init.body?.includes('"tools/') && failures-- > 0)
      throw new TypeError('fetch failed', { cause: new Error('reset') });
    return fetch(url, init);
  };
  const mcp = await open(t, peer.url, { fetch: failing });
  failures = 1;
  await t.rejects(mcp.echo(), { code: 'CONNECTION_LOST', outcome: 'unknown', message: /fetch failed: reset/ });
  failures = 2;
  t.strictSame([(await mcp.listTools()).length, peer.saw('tools/call')], [1, []]);
});

t.test('over fetch a stream is resumed, a session replaced, and a redirect kept within its origin', async (t) => {
  const other = await scripted(t);
  const peer = await scripted(t, (turn) => {
    if (turn.headers['last-event-id']) turn.stream(event(text(peer.saw('tools/call')[0].message, 'resumed'))).end();
    if (!turn.is('tools/call')) return;
    if (turn.nth === 1) turn.stream('id: a\ndata:\n\n').end();
    if (turn.nth === 2) turn.respond(404);
    if (turn.nth === 4) turn.respond(307, '', { location: other.url });
  });
  const mcp = await open(t, peer.url, { fetch });
  t.strictSame([await mcp.echo(), await mcp.echo(), peer.sessions], ['resumed', 'hi', 2]);
  await t.rejects(mcp.echo(), { code: 'HTTP_STATUS', status: 307, outcome: 'unsent' });
  t.strictSame(other.turns, []);
});

t.test('a call that is given up closes its stream, even if the fetch ignores its signal', async (t) => {
  const peer = await scripted(
    t,
    firstCall((turn) => turn.reply(progress(turn.message, 1))),
    { revision: MODERN },
  );
  const mcp = await open(t, peer.url, { fetch: (url, init) => fetch(url, { ...init, signal: undefined }) });
  const controller = new AbortController();
  const closed = peer.sees('tools/call').then(({ response }) => once(response, 'close'));
  await t.rejects(mcp.echo('', { signal: controller.signal, onProgress: () => controller.abort() }), {
    code: 'ABORTED',
  });
  await closed;
});

t.test('tls cannot be used with fetch, which must be a function', async (t) => {
  const { url } = await scripted(t);
  await t.rejects(connect(url, { fetch, tls: { ca: '' } }), { code: 'UNSUPPORTED', message: /tls/ });
  await t.rejects(connect(url, { fetch: 'yes' }), { code: 'INVALID_ARGUMENT', message: /fetch/ });
});

t.test('with only fetch and the standard WebSocket, three transports work and the rest says why not', async (t) => {
  const { urls } = await scripted(t);
  const program = `
    const { connect } = await import('mcpwire');
    const urls = ${JSON.stringify(urls)};
    const tries = [...Object.values(urls).map((url) => [url]), ['node x.js'], [urls.websocket, { auth: 'token' }], [urls.websocket, { tls: {} }]];
    for (const [target, options] of tries) {
      const mcp = await connect(target, options).catch(({ code, message }) => console.log(code, message));
      if (mcp) console.log(mcp.transport, (await mcp.callTool('echo', { message: 'hi' })).content[0].text);
      await mcp?.close();
    }`;
  const webSocket = globalThis.WebSocket ? [] : ['--experimental-websocket'];
  const args = ['--conditions=workerd', ...webSocket, '--input-type=module', '-e', program];
  const { stdout } = await promisify(execFile)(process.execPath, args);
  t.match(stdout.trim().split('\n'), [
    'streamable-http hi',
    'sse hi',
    'websocket hi',
    /^UNSUPPORTED .* cannot start a process/,
    /^UNSUPPORTED .* cannot send headers/,
    /^UNSUPPORTED .* no TLS settings/,
  ]);
});
