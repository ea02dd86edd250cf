/** Assembles a server and the stdio end. */
import type { Principal } from '../protocol/principal.ts';
import { STDIO_SHUTDOWN_MS, type CommonLimits } from '../protocol/server-limits.ts';
import { serveStandardStreams } from '../transports/stdio/server.ts';
import type { Server } from './definitions.ts';
import { catalogOf, startService, type StoreOption } from './service.ts';

export interface ServeStdioOptions extends Partial<CommonLimits>, StoreOption {
  /** Who the client is taken to be. stdio has no tokens. */
  readonly principal?: Principal | undefined;
}

/** Serves this process's stdin and stdout. Resolves once stdin has ended and the replies under way are written. */
export async function serveStdio(server: Server, options: ServeStdioOptions = {}): Promise<void> {
  const running = startService(catalogOf(server), { ...options, shutdownMs: options.shutdownMs ?? STDIO_SHUTDOWN_MS });
  await serveStandardStreams(running, options.principal).finally(() => running.stop());
}
