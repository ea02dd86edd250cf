// What per-agent tokens cost on a folder, with few agents and with many, and how soon a revocation ends a stream.
//   node spec-tests/bench/agent-tokens.js
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'mcpwire';
import { agentTokens, folderAgentStore } from 'mcpwire/auth';
import { createServer, listen } from 'mcpwire/server';

const VERIFICATIONS = 300_000;
const REVOCATIONS = 20;

async function microsecondsEach(count, work) {
  const before = process.cpuUsage();
  for (let index = 0; index < count; index++) await work(index);
  const { user, system } = process.cpuUsage(before);
  return Number(((user + system) / count).toFixed(1));
}

async function measure(count) {
  const folder = await mkdtemp(join(tmpdir(), 'mcpwire-agents-'));
  // The two share nothing but the folder, as two processes would.
  const [operator, verifier] = [1, 2].map(() => agentTokens({ store: folderAgentStore(folder) }));
  const tokens = [];
  while (tokens.length < count) {
    const names = Array.from({ length: 100 }, (_, index) => `agent-${tokens.length + index}`);
    tokens.push(...(await Promise.all(names.map((name) => operator.issue(name)))));
  }
  // An agent that has been quiet for a second costs a read of the store, as each does here.
  const quiet = await microsecondsEach(count, (index) => verifier.verify(tokens[index]));
  const busy = await microsecondsEach(VERIFICATIONS, (index) => verifier.verify(tokens[index % 100]));
  const idle = await microsecondsEach(3, () => sleep(1000));

  let begun;
  const server = createServer({ name: 'bench', version: '1.0.0' });
  server.tool('wait', {}, () => new Promise(() => begun()));
  const http = await listen(server, { port: 0, verifyToken: verifier.verify, shutdownMs: 1 });
  const delays = [];
  for (let index = 0; index < REVOCATIONS; index++) {
    const mcp = await connect(index % 2 ? http.url : http.url.replace('http', 'ws'), { auth: tokens[index] });
    const ended = mcp.callTool('wait').catch(() => {});
    await new Promise((resolve) => (begun = resolve));
    await sleep(index * 10);
    const start = performance.now();
    await operator.revoke(`agent-${index}`);
    await ended;
    delays.push(performance.now() - start);
    await mcp.close();
  }
  await http.close();
  for (const agents of [operator, verifier]) agents.close();
  await rm(folder, { recursive: true });
  return {
    agents: count,
    'CPU µs, busy agent': busy,
    'CPU µs, quiet agent': quiet,
    'CPU % when idle': Number((idle / 10_000).toFixed(1)),
    'slowest revocation, ms': Math.round(Math.max(...delays)),
  };
}

console.table([await measure(100), await measure(50_000)]);
