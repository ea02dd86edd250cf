// The floor at the server end: the least code that answers an echo call on node:http, ws or a pipe, with no checks.
// It is also what every measured client talks to. `big` is the one other tool: it returns that many bytes.
import { once } from 'node:events';
import { createServer } from 'node:http';

export const ECHO_SCHEMA = { type: 'object', properties: { message: { type: 'string' } }, required: ['message'] };
const TOOLS = [
  { name: 'echo', inputSchema: ECHO_SCHEMA },
  { name: 'big', inputSchema: { type: 'object' } },
];
const SSE = { 'content-type': 'text/event-stream' };

function resultOf({ method, params }, modern) {
  const capabilities = { tools: {} };
  const cached = { resultType: 'complete', ttlMs: 0, cacheScope: 'public' };
  if (method === 'tools/call') {
    const content = [{ type: 'text', text: params.arguments.message ?? 'x'.repeat(params.arguments.bytes) }];
    return modern ? { content, resultType: 'complete' } : { content };
  }
  if (method === 'tools/list') return { tools: TOOLS, ...(modern && cached) };
  if (method === 'initialize')
    return { protocolVersion: '2025-11-25', capabilities, serverInfo: { name: 'floor', version: '1' } };
  return modern ? { supportedVersions: ['2026-07-28'], capabilities, ...cached } : undefined;
}

function respond(text, modern) {
  const message = JSON.parse(text);
  if (message.id === undefined) return undefined;
  const result = resultOf(message, modern);
  const error = result ? undefined : { code: -32601, message: 'Method not found' };
  return JSON.stringify({ jsonrpc: '2.0', id: message.id, result, error });
}

function serveStdio() {
  let rest = '';
  process.stdin.setEncoding('utf8').on('data', (chunk) => {
    const lines = (rest + chunk).split('\n');
    rest = lines.pop();
    let output = '';
    for (const line of lines) output += `${respond(line) ?? ''}\n`;
    if (output.trim() !== '') process.stdout.write(output.replace(/^\n/, ''));
  });
}

/** `wire` is json, stream, modern, sse, websocket or stdio. Resolves with the URL, if there is one. */
export async function serve(wire) {
  if (wire === 'stdio') return serveStdio();
  let channel;
  const server = createServer({ keepAliveTimeout: 60_000 }, (request, response) => {
    if (request.method !== 'POST') {
      if (wire !== 'sse') return void response.writeHead(405).end();
      return void (channel = response.writeHead(200, SSE)).write('event: endpoint\ndata: /messages\n\n');
    }
    let body = '';
    request.on('data', (chunk) => (body += chunk));
    request.on('end', () => {
      const text = respond(body, wire === 'modern');
      if (text === undefined || wire === 'sse') response.writeHead(202, { 'content-length': 0 }).end();
      if (text === undefined) return;
      if (wire === 'sse') return void channel.write(`event: message\ndata: ${text}\n\n`);
      if (wire === 'stream') return void response.writeHead(200, SSE).end(`event: message\ndata: ${text}\n\n`);
      response
        .writeHead(200, { 'content-type': 'application/json', 'content-length': Buffer.byteLength(text) })
        .end(text);
    });
  });
  if (wire === 'websocket') {
    const { WebSocketServer } = await import('ws');
    new WebSocketServer({ server }).on('connection', (socket) =>
      socket.on('message', (data) => {
        const text = respond(data.toString());
        if (text !== undefined) socket.send(text);
      }),
    );
  }
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return `${wire === 'websocket' ? 'ws' : 'http'}://127.0.0.1:${server.address().port}/${wire === 'sse' ? 'sse' : 'mcp'}`;
}
