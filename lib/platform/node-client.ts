/** What the client needs of Node. `package.json` maps `#platform/client` to this file. Each library is loaded on first use. */
import type { ClientTransport, TransportOwner } from '../transports/client-end.ts';
import type { TlsOptions } from '../transports/http/send.ts';
import type { Command } from '../transports/stdio/process.ts';
import type { ClientSocket, SocketOptions } from '../transports/websocket/socket.ts';
import { MCPWIRE } from '../version.ts';

export { createSender } from './node-http.ts';

/** Firewalls in front of hosted servers refuse a request that has no `User-Agent`. */
export const DEFAULT_HEADERS: Record<string, string> = { 'user-agent': `${MCPWIRE.name}/${MCPWIRE.version}` };

export async function socketFactory(url: URL, tls?: TlsOptions): Promise<(options: SocketOptions) => ClientSocket> {
  return (await import('./node-websocket.ts')).socketFactory(url, tls);
}

export async function stdioClient(command: Command, owner: TransportOwner): Promise<ClientTransport> {
  return (await import('../transports/stdio/client.ts')).stdioClient(command, owner);
}

/** Resolves once the input that has already arrived has been handled. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve));
}
