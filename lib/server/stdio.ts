/** Assembles a server and the stdio end. */
import type { Principal } from '../protocol/principal.ts';
import { serveStandardStreams } from '../transports/stdio/server.ts';
import type { Server } from './definitions.ts';
import { catalogOf, startService } from './service.ts';
import type { ServiceOptions } from './service.ts';

type StdioLimit =
  | 'maxMessageBytes'
  | 'maxDepth'
  | 'maxInFlight'
  | 'maxUnsentBytes'
  | 'maxSubscriptions'
  | 'inputTimeoutMs'
  | 'shutdownMs';

export interface StdioOptions extends Pick<ServiceOptions, StdioLimit | 'store'> {
  /** Who the client is taken to be. stdio has no tokens. */
  readonly principal?: Principal | undefined;
}

/** A client that wants the process gone sooner will signal it, and one that piped its requests in wants the replies. */
const SHUTDOWN_MS = 60_000;

/** Serves this process's stdin and stdout. Resolves once stdin has ended and the replies under way are written. */
export async function serveStdio(server: Server, options: StdioOptions = {}): Promise<void> {
  const running = startService(catalogOf(server), { ...options, shutdownMs: options.shutdownMs ?? SHUTDOWN_MS });
  await serveStandardStreams(running, options.principal).finally(() => running.stop());
}
