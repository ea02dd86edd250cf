/** The bounds on one connect or reconnect: its deadline, its signal, and its one allowance of authorizations. */
import { McpwireError } from '../jsonrpc/errors.ts';
import { Alarm } from './clock.ts';
import type { Context } from './context.ts';

export async function opening<T>(
  context: Context,
  outer: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const { connectTimeoutMs } = context.settings;
  const controller = new AbortController();
  const abort = (): void => controller.abort(new McpwireError('ABORTED', 'It was aborted.', { cause: outer?.reason }));
  const deadline = new Alarm(context.clock, connectTimeoutMs, () => {
    controller.abort(new McpwireError('TIMEOUT', `No MCP answer came in ${connectTimeoutMs} ms (connectTimeoutMs).`));
  });
  if (outer?.aborted) abort();
  outer?.addEventListener('abort', abort);
  context.opening = { renewals: 0 };
  try {
    controller.signal.throwIfAborted();
    return await work(controller.signal);
  } finally {
    context.opening = undefined;
    outer?.removeEventListener('abort', abort);
    deadline.clear();
  }
}
