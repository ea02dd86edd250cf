/** The message and the exit code for an error that a command threw. */
import { McpwireError, messageOf, RpcError, type McpwireErrorCode } from '../jsonrpc/errors.ts';
import { CommandError, EXIT } from './command.ts';

const URL_ELICITATION_REQUIRED = -32042;

const EXIT_CODES: Partial<Record<McpwireErrorCode, number>> = {
  INVALID_ARGUMENT: EXIT.usage,
  INVALID_CONFIG: EXIT.usage,
  INVALID_TARGET: EXIT.usage,
  CONNECT_FAILED: EXIT.unreachable,
  NOT_MCP: EXIT.unreachable,
  UNAUTHORIZED: EXIT.unauthorized,
};

/** `otherwise` is for errors whose meaning depends on the moment: a timeout while connecting is not a failed tool. */
export function exitCodeOf(error: unknown, otherwise: number = EXIT.failed): number {
  if (error instanceof CommandError) return error.exitCode;
  return (error instanceof McpwireError ? EXIT_CODES[error.code] : undefined) ?? otherwise;
}

export function describeError(error: unknown): string {
  if (error instanceof RpcError)
    return `${error.message} (error ${error.code})${urlsToVisit(error)}${terminalAdvice(error)}`;
  const timedOut = error instanceof McpwireError && error.code === 'TIMEOUT';
  return timedOut ? `${error.message}\nTo wait longer, use --timeout, as in --timeout 5m.` : messageOf(error);
}

function terminalAdvice({ data }: RpcError): string {
  const { requiredCapabilities } = (data ?? {}) as { requiredCapabilities?: { elicitation?: unknown } | null };
  return requiredCapabilities?.elicitation ? '\nThe server has a question for you. Run the command in a terminal.' : '';
}

/** Under 2025-11-25 a server may refuse a request until the user has been to a page of its own. */
function urlsToVisit({ code, data }: RpcError): string {
  const { elicitations } = (data ?? {}) as { elicitations?: ({ message?: string; url?: string } | null)[] };
  if (code !== URL_ELICITATION_REQUIRED || !Array.isArray(elicitations)) return '';
  const lines = elicitations.map((asked) => `\n  ${asked?.message}\n  ${asked?.url}`);
  return `\nIf you trust the site, visit it and run the command again.${lines.join('')}`;
}
