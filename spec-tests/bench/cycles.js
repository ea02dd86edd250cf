// Connects, calls, subscribes and closes over and over, then reports what is left, as JSON, and exits by itself.
//   node --expose-gc spec-tests/bench/cycles.js [cycles for each network transport and era] [cycles for stdio]
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { connect } from 'mcpwire';
import { listen } from 'mcpwire/server';
import { NETWORK_CASES } from '../../fixtures/chaos/run.js';
import { chaosServer } from '../../fixtures/chaos/server.js';

const [networkCycles = 1000, stdioCycles = 1000] = process.argv.slice(2).map(Number);
const args = [fileURLToPath(new URL('../../fixtures/chaos/server.js', import.meta.url))];
const { signal } = new AbortController();

async function cycle(target, protocolVersion) {
  const mcp = await connect(target, { protocolVersion, signal });
  mcp.on('toolsChanged', () => {});
  await mcp.subscribe('tick://1');
  await mcp.callTool('work', { number: 1, steps: 1 }, { signal });
  await mcp.close();
}

async function round(network, stdio) {
  const http = await listen(chaosServer(() => {}));
  const urls = {
    'streamable-http': http.url,
    sse: http.url.replace(/mcp$/, 'sse'),
    websocket: http.url.replace('http', 'ws'),
  };
  for (let n = 0; n < network; n++) {
    for (const { transport, revision } of NETWORK_CASES) await cycle(urls[transport], revision);
  }
  for (let n = 0; n < stdio; n++) await cycle({ command: process.execPath, args, env: { RUNS: '/dev/null' } });
  await http.close();
  await sleep(100);
  const resources = process.getActiveResourcesInfo().filter((name) => name !== 'CloseReq');
  // Long enough for timers that hold nothing open, such as undici's, to let go.
  await sleep(1500);
  globalThis.gc();
  const listeners = process.eventNames().reduce((sum, name) => sum + process.listenerCount(name), 0);
  return { resources, listeners, heapKb: Math.round(process.memoryUsage().heapUsed / 1024) };
}

// The first round loads and compiles everything.
const before = await round(Math.ceil(networkCycles / 2), Math.ceil(stdioCycles / 10));
const after = await round(networkCycles, stdioCycles);
console.log(JSON.stringify({ before, after }));
