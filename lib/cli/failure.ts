/** The message and the exit code for an error that a command threw. */
import { McpwireError, messageOf, RpcError, type ErrorCode } from '../jsonrpc/errors.ts';
import { CommandError, EXIT } from './command.ts';

const EXIT_CODES: Partial<Record<ErrorCode, number>> = {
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
  if (error instanceof RpcError) return `The server answered with error ${error.code}: ${error.message}`;
  const timedOut = error instanceof McpwireError && error.code === 'TIMEOUT';
  return timedOut ? `${error.message}\nTo wait longer, use --timeout, as in --timeout 5m.` : messageOf(error);
}
