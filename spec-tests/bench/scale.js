// What mcpwire's costs do with size: many idle sessions, and many calls on one connection.
import { Pool } from 'undici';
import { open } from './floor-client.js';
import { measure } from './load.js';
import { startClient, startServer } from './work.js';

const HEADERS = { accept: 'application/json, text/event-stream', 'content-type': 'application/json' };
const OPENING_AT_ONCE = 50;

async function openSession(pool) {
  const post = async (message, headers) => {
    const response = await pool.request({
      method: 'POST',
      path: '/mcp',
      headers,
      body: JSON.stringify({ jsonrpc: '2.0', ...message }),
    });
    await response.body.dump();
    return response;
  };
  const params = { protocolVersion: '2025-11-25', capabilities: {}, clientInfo: { name: 'idle', version: '1' } };
  const session = (await post({ id: 1, method: 'initialize', params }, HEADERS)).headers['mcp-session-id'];
  const headers = { ...HEADERS, 'mcp-session-id': session };
  await post({ method: 'notifications/initialized' }, headers);
  const { statusCode, body } = await pool.request({ method: 'GET', path: '/mcp', headers });
  if (statusCode !== 200) throw new Error(`The standing stream was refused with ${statusCode}.`);
  body.on('error', () => {}).resume();
}

/** Holds `count` sessions, each with an open stream: what each costs the server, and what a call then costs it. */
export async function idleSessions(count, timing) {
  const server = await startServer('mcpwire', 'json');
  const pool = new Pool(new URL(server.target).origin, { bodyTimeout: 0 });
  await openSession(pool);
  const before = await server.usage(true);
  for (let opened = 0; opened < count; opened += OPENING_AT_ONCE) {
    await Promise.all(Array.from({ length: OPENING_AT_ONCE }, () => openSession(pool)));
  }
  const after = await server.usage(true);
  const client = await open('json', server.target);
  const { value } = await measure(client, server.usage, timing);
  await Promise.all([client.close(), pool.destroy()]);
  await server.stop();
  const each = (field) => (after[field] - before[field]) / count / 1024;
  return { value, rssKb: each('rss'), heapKb: each('heap') };
}

/** The heap of both ends, in MB, after each tenth of a long run between our client and our server. */
export async function soak(wire, calls) {
  const server = await startServer('mcpwire', 'json');
  const target = wire === 'websocket' ? server.target.replace('http', 'ws') : server.target;
  const client = startClient({ subject: 'mcpwire', job: 'soak', target, calls });
  const heaps = { client: [], server: [] };
  for (let part = 0; part < 10; part++) {
    heaps.client.push((await client.next()).heap / 2 ** 20);
    heaps.server.push((await server.usage(true)).heap / 2 ** 20);
    if (part < 9) client.child.send('go on');
  }
  await Promise.all([client.exited, server.stop()]);
  return heaps;
}
