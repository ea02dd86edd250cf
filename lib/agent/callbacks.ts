/** Runs the user's callbacks where nobody could catch what they throw. */
import { messageOf } from '../jsonrpc/errors.ts';

/** Gives undefined if the callback throws or rejects. */
export async function runCallback<Result>(
  callback: () => Result | PromiseLike<Result>,
  onFailure: (message: string) => void = () => {},
): Promise<Result | undefined> {
  try {
    return await callback();
  } catch (thrown) {
    onFailure(messageOf(thrown));
    return undefined;
  }
}
