// A stdio server with this many tools, each with a schema of its own.
import { createServer, serveStdio } from 'mcpwire/server';

const server = createServer({ name: 'bench', version: '1' });
for (let index = 0; index < Number(process.argv[2]); index++) {
  const properties = { message: { type: 'string' }, [`count${index}`]: { type: 'integer', minimum: 0 } };
  const inputSchema = { type: 'object', properties, required: ['message'] };
  server.tool(index ? `tool${index}` : 'echo', { description: 'Echoes', inputSchema }, ({ message }) => message);
}
await serveStdio(server);
