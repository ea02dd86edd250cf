/** The errors of loading. For one entry the message is a clause, which follows the server's name. */
import { McpwireError } from '../../index.ts';

export function configError(message: string): McpwireError {
  return new McpwireError('INVALID_CONFIG', message);
}

export function describeFault(path: string, name: string, cause: string): string {
  return `Server "${name}" in ${path} cannot be used: ${cause}.`;
}
