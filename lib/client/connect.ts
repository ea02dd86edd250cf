/** One target in, a working client out: tries each way to reach the target, and keeps the first that speaks MCP. */
import { McpwireError, messageOf, restate, RpcError } from '../jsonrpc/errors.ts';
import { printable } from '../wire/text.ts';
import { candidatesFor, type Candidate } from './candidates.ts';
import { Client } from './client.ts';
import { Context } from './context.ts';
import type { Era } from './era.ts';
import { Handshake, type Attempt } from './handshake.ts';
import { opening } from './opening.ts';
import type { ConnectOptions, Target } from './options.ts';
import { isModernError, notServedHere } from './probe.ts';
import { settingsFrom } from './settings.ts';

/**
 * Connects to an MCP server. The transport and the revision are found without being told.
 *
 * @param target A URL, a command line, one entry of a host's `mcpServers`, or a function that makes a custom transport.
 */
export async function connect(target: Target, options: ConnectOptions = {}): Promise<Client> {
  const context = new Context(settingsFrom(options));
  const candidates = await candidatesFor(target, context);
  const attempts: Attempt[] = [];
  context.target = candidates[0]!.label;
  try {
    const [candidate, era] = await opening(context, options.signal, (signal) =>
      firstThatWorks(context, candidates, signal, attempts),
    );
    if (candidate.label !== context.target) {
      context.events.warn(
        'URL_FALLBACK',
        `${context.target} does not serve MCP, but ${candidate.label} does. Use that URL.`,
      );
      context.target = candidate.label;
    }
    setImmediate(() => context.events.release());
    return new Client(
      context,
      candidate.patient ?? candidate,
      era,
      attempts.map(({ line }) => printable(line)),
    );
  } catch (error) {
    const failure = context.failure(`Could not connect to ${context.target}`, local(error), 'unsent');
    context.lifetime.abort(failure);
    throw failure;
  }
}

async function firstThatWorks(
  context: Context,
  candidates: Candidate[],
  signal: AbortSignal,
  attempts: Attempt[],
): Promise<[Candidate, Era]> {
  const queue = [...candidates];
  const refusals: McpwireError[] = [];
  for (const candidate of queue) {
    try {
      return [candidate, await new Handshake(context, candidate, signal, attempts).run()];
    } catch (error) {
      const failure = notServedHere(error);
      if (signal.aborted || candidates.length === 1 || !failure) throw withAttempts(local(error), attempts);
      if (failure.code === 'TIMEOUT' && candidate.patient) queue.push(candidate.patient);
      refusals.push(failure);
    }
  }
  const hint = 'Nothing there speaks MCP. Is this the MCP endpoint? It is commonly /mcp.';
  throw withAttempts(new McpwireError('NOT_MCP', hint, { status: refusals[0]?.status }), attempts);
}

/** A server's refusal of the handshake is our failure to connect. */
function local(error: unknown): McpwireError {
  if (error instanceof McpwireError) return error;
  if (!(error instanceof RpcError)) return new McpwireError('CONNECT_FAILED', messageOf(error), { cause: error });
  const { status } = (error.cause ?? {}) as Partial<McpwireError>;
  const refusal = `It refused the MCP handshake: ${error.message} (${error.code})`;
  return new McpwireError(isModernError(error) ? 'UNSUPPORTED' : 'CONNECT_FAILED', refusal, { status });
}

/** Lists the attempts, unless they would only repeat the error. */
function withAttempts(error: McpwireError, attempts: Attempt[]): McpwireError {
  const { code, message } = error;
  if (code === 'UNAUTHORIZED' || attempts.every(({ how }) => message.includes(how))) return error;
  const lines = new Set(attempts.map(({ line }) => `\n  ${line}`));
  return restate(error, { message: `${message}\nTried:${[...lines].join('')}` });
}
