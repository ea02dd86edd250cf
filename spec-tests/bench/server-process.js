// One server in a process of its own: server-process.js SUBJECT WIRE. Over IPC it gives its URL, then its usage when asked.
import { ECHO_SCHEMA, serve as floor } from './floor-server.js';
import { usage } from './load.js';

async function mcpwire(wire) {
  const { createServer, listen, serveStdio } = await import('mcpwire/server');
  const server = createServer({ name: 'bench', version: '1' });
  server.tool('echo', { inputSchema: ECHO_SCHEMA }, ({ message }) => ({ content: [{ type: 'text', text: message }] }));
  return wire === 'stdio' ? void serveStdio(server) : (await listen(server)).url;
}

const [subject, wire] = process.argv.slice(2);
const serve = { floor, mcpwire }[subject] ?? (await import('../../fixtures/peers/bench-servers.js')).servers[subject];
const url = await serve(wire);
if (process.send) {
  process.on('message', (collect) => process.send(usage(collect))).on('disconnect', () => process.exit());
  process.send({ url });
}
