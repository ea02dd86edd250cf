/**
 * A handler may itself be a client of another server. An error that it got there is its own failure, and not ours to
 * pass on: its "Method not found" would tell our client that we lack the method that was called.
 */
import { isRpcError, wasReceived } from '../jsonrpc/errors.ts';

/** Whether a handler threw this in order to send it. */
export function isMeantToBeSent(error: unknown): boolean {
  return isRpcError(error) && !wasReceived(error);
}

/** For `.catch`. Another server's error becomes a plain one, which is answered with -32603. */
export function rethrowAsOwn(error: unknown): never {
  throw isRpcError(error) && wasReceived(error) ? new Error(error.message, { cause: error }) : error;
}
