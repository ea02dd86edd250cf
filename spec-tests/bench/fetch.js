// The cost of a call through a fetch handler on Bun, Deno and workerd, and the size of what a user ships.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { BUN, DENO, start, startWorker } from '../../fixtures/runtimes/project.js';
import { bundleBytes, PAGE_CLIENT, WORKER_CONDITIONS, WORKER_SERVER } from '../../fixtures/runtimes/size.js';
import { open } from './floor-client.js';
import { measure } from './load.js';

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const PEERS = here('../../fixtures/peers');

const RUNTIMES = {
  Bun: (t, folder) => start(t, folder, () => [BUN, 'main.js']),
  Deno: (t, folder) =>
    start(t, folder, (port) => [DENO, 'serve', '-A', '--host', '127.0.0.1', '--port', port, 'main.js']),
  workerd: (t, folder) => startWorker(t, folder, 'main.js'),
};

/** From Linux's /proc, since workerd cannot tell. CPU time is counted in hundredths of a second. */
function usageOf({ pid }) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ');
  return { cpuUs: (Number(fields[13]) + Number(fields[14])) * 10_000, rss: fields[23] * 4096 };
}

export async function callThroughFetch({ subject, runtime, ...timing }) {
  const handler = subject === 'SDK 2' ? join(PEERS, 'bench-fetch.js') : here(`fetch/${subject}.js`);
  const folder = mkdtempSync(join(subject === 'SDK 2' ? PEERS : here('../../fixtures/runtimes'), '.project-'));
  const main = `import handler from ${JSON.stringify(handler)};\nexport default { fetch: handler.fetch, hostname: '127.0.0.1' };`;
  writeFileSync(join(folder, 'main.js'), main);
  const stops = [() => rmSync(folder, { recursive: true })];
  try {
    const { origin, child } = await RUNTIMES[runtime]({ teardown: (stop) => stops.unshift(stop) }, folder);
    const client = await open('modern', `${origin}/mcp`);
    stops.unshift(() => client.close());
    return await measure(client, () => usageOf(child), timing);
  } finally {
    for (const stop of stops) await Promise.resolve(stop());
  }
}

const SDK_CLIENT = `
  import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
  const client = new Client({ name: 'c', version: '1' });
  await client.connect(new StreamableHTTPClientTransport(new URL(location.href)));
  console.log(await client.listTools());`;
const SDK_SERVER = `
  import { createMcpHandler, fromJsonSchema, McpServer } from '@modelcontextprotocol/server';
  export default createMcpHandler(() => {
    const server = new McpServer({ name: 's', version: '1' });
    server.registerTool('echo', { inputSchema: fromJsonSchema({ type: 'object' }) }, () => ({ content: [] }));
    return server;
  });`;

export async function bundleSize({ subject, end }) {
  const conditions = end === 'server' ? WORKER_CONDITIONS : undefined;
  const ours = subject === 'mcpwire';
  const program = {
    client: ours ? PAGE_CLIENT : SDK_CLIENT,
    server: ours ? WORKER_SERVER : SDK_SERVER,
  };
  return { value: (await bundleBytes(ours ? here('.') : PEERS, program[end], conditions)) / 1000 };
}
