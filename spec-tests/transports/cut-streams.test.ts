// Our client and our server, with a proxy between them that breaks event streams at chosen bytes.
import { once } from 'node:events';
import { createServer, request } from 'node:http';
import t from 'tap';
import { connect } from 'mcpwire';
import { Inbox, serve } from '../../fixtures/server/raw.js';

const STEPS = 4;

/**
 * `cutAt(event, index)` is asked about each event that passes, counting within its connection. It returns how many of
 * the event's bytes to let through before breaking the connection, or undefined to let it pass.
 */
async function startProxy(t, target, cutAt) {
  const proxy = createServer((incoming, outgoing) => {
    const upstream = request(target, { method: incoming.method, headers: incoming.headers }, (answer) => {
      outgoing.writeHead(answer.statusCode, answer.headers).flushHeaders();
      answer.on('error', () => {});
      if (answer.headers['content-type'] !== 'text/event-stream') return answer.pipe(outgoing);
      let [held, index, cut] = ['', 0, false];
      answer.setEncoding('latin1').on('end', () => cut || outgoing.end());
      answer.on('data', (chunk) => {
        const events = (held + chunk).split(/(?<=\n\n)/);
        held = events.at(-1).endsWith('\n\n') ? '' : events.pop();
        for (const event of events) {
          if (cut) return;
          const bytes = event.startsWith(':') ? undefined : cutAt(event, index++);
          cut = bytes !== undefined;
          outgoing.write(event.slice(0, bytes), 'latin1', cut ? () => outgoing.destroy() : undefined);
        }
      });
    });
    incoming.pipe(upstream.on('error', () => outgoing.destroy()));
    outgoing.on('close', () => upstream.destroy());
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => proxy.close().closeAllConnections());
  return `http://127.0.0.1:${proxy.address().port}/mcp`;
}

async function open(t, cutAt, protocolVersion = '2025-11-25') {
  const { url, server } = await serve(t);
  let runs = 0;
  server.tool('steps', {}, async (_, { progress }) => {
    runs++;
    for (let step = 1; step <= STEPS; step++) await progress(step, STEPS, '世界');
    return 'done';
  });
  const mcp = await connect(await startProxy(t, url, cutAt), { protocolVersion, transport: 'streamable-http' });
  t.teardown(() => mcp.close());
  async function heardOfCall() {
    const heard = [];
    const { content } = await mcp.callTool('steps', {}, { onProgress: ({ progress }) => heard.push(progress) });
    return [...heard, content[0].text, runs];
  }
  return { mcp, server, heardOfCall };
}

const ONCE_IN_ORDER = [1, 2, 3, 4, 'done', 1];
const PLACES = {
  'before it': () => 0,
  'inside its id': () => 9,
  'after its id': (event) => event.indexOf('\n') + 1,
  'inside its data': (event) => (event.includes('message') ? event.indexOf('"message"') + 12 : event.length - 9),
  'before its blank line': (event) => event.length - 1,
  'after it': (event) => event.length,
};

t.test(
  "a call's stream, cut at any event boundary or inside any event, gives each message once and in order",
  async (t) => {
    // Event 1 primes the stream. A client that has not had it holds no id, and its call fails with an unknown outcome.
    for (let position = 2; position <= STEPS + 2; position++) {
      await Promise.all(
        Object.entries(PLACES).map(async ([place, bytesOf]) => {
          let cuts = 0;
          const isTarget = (event) => !event.includes('standing') && event.includes(`/${position}\n`);
          const { heardOfCall } = await open(t, (event) =>
            isTarget(event) && cuts++ === 0 ? bytesOf(event) : undefined,
          );
          t.strictSame([await heardOfCall(), cuts > 0], [ONCE_IN_ORDER, true], `event ${position}, ${place}`);
        }),
      );
    }
  },
);

t.test(
  'a stream that is cut after every single event still arrives whole, in each revision that has resumption',
  async (t) => {
    await Promise.all(
      ['2025-03-26', '2025-06-18', '2025-11-25'].map(async (revision) => {
        const { heardOfCall } = await open(
          t,
          (event) => (event.includes('standing') ? undefined : event.length),
          revision,
        );
        t.strictSame(await heardOfCall(), ONCE_IN_ORDER, revision);
      }),
    );
  },
);

t.test('the GET stream, cut inside every third event, gives each notification once and in order', async (t) => {
  const places = Object.values(PLACES);
  let cuts = 0;
  const { mcp, server } = await open(t, (event, index) =>
    index === 2 ? places[cuts++ % places.length](event) : undefined,
  );
  const warnings = [];
  mcp.on('warning', (warning) => warnings.push(warning));
  const uris = Array.from({ length: 15 }, (_, index) => `test://users/${index}`);
  const updates = new Inbox();
  for (const uri of uris) await mcp.subscribe(uri, updates.push);
  for (const uri of uris) await server.resourceUpdated(uri);
  t.strictSame(await Promise.all(uris.map(() => updates.next())), uris);
  t.strictSame([cuts >= places.length, warnings, updates.items], [true, [], []]);
});
