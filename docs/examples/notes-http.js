// Serves the notes on a port, where clients of every revision reach them by three transports.
//
//   node docs/examples/notes-http.js 3000
import { listen } from 'mcpwire/server';
import { server } from './notes-server.js';

const http = await listen(server, { port: Number(process.argv[2] ?? 0) });
console.log(`Streamable HTTP  ${http.url}`);
console.log(`HTTP+SSE         ${new URL('sse', http.url)}`);
console.log(`WebSocket        ${http.url.replace('http', 'ws')}`);

for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, http.close);
