// Middleware that lets each caller make so many tool calls a minute.
//
//   server.use(rateLimit(() => 60));
//
// Under 2026-07-28 each round of a call that asks questions counts, since each runs the handler.
// The counts are this process's. Replicas would keep them in a database that they share.
import { RpcError } from 'mcpwire/server';

export function rateLimit(callsPerMinute, now = Date.now) {
  const counts = new Map();
  let resetsAt = 0;

  return ({ method }, { principal }, next) => {
    if (method !== 'tools/call') return next();
    if (now() >= resetsAt) {
      counts.clear();
      resetsAt = now() + 60_000;
    }
    const count = (counts.get(principal?.id) ?? 0) + 1;
    counts.set(principal?.id, count);
    if (count <= callsPerMinute(principal)) return next();
    throw new RpcError(429, 'Too many calls. Try again later.', { retryAfterMs: resetsAt - now() });
  };
}
