/**
 * The mark with which our server says that it refused a request because it is shutting down. The request had no
 * effect, so a client may send it again, whatever its method.
 *
 *   { "code": -32603, "message": "…", "data": { "retryable": true, "mcpwire/notRun": true } }
 *
 * The specification has no such mark. Our server removes it from every error that a handler throws.
 */
import { isObject } from '../jsonrpc/messages.ts';

export const NOT_RUN = 'mcpwire/notRun';

export function hasNotRunMark(errorData: unknown): boolean {
  return isObject(errorData) && errorData[NOT_RUN] === true;
}
