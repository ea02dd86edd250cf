/** The one error of loading. Within an entry its message is a clause, which follows the server's name. */
import { McpwireError } from '../../index.ts';

export function configError(message: string): McpwireError {
  return new McpwireError('INVALID_CONFIG', message);
}
