import { createFetchHandler, createServer } from 'mcpwire/server';

const server = createServer({ name: 'bench', version: '1' });
const inputSchema = { type: 'object', properties: { message: { type: 'string' } }, required: ['message'] };
server.tool('echo', { inputSchema }, ({ message }) => ({ content: [{ type: 'text', text: message }] }));

export default createFetchHandler(server);
