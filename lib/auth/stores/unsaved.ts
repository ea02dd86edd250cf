/**
 * Keeps new tokens that a store failed to save. The refresh token in the store may be spent by then, so these are the
 * only copy of the login. They are used in place of the stored ones, and saved as soon as the store works again.
 */
import { McpwireError, messageOf } from '../../jsonrpc/errors.ts';
import { loginId, type Login, type TokenStore } from './token-store.ts';

const RETRY_MS = 1000;

interface Unsaved {
  readonly login: Login;
  /** The access token that the store still has. If it has another, someone has logged in or out since. */
  readonly replaces: string;
}

export function keepUnsavedTokens(store: TokenStore): TokenStore {
  const unsaved = new Map<string, Unsaved>();
  let retry: ReturnType<typeof setTimeout> | undefined;

  function newest(saved: Login): Login {
    const kept = unsaved.get(loginId(saved));
    return kept?.replaces === saved.tokens.access ? kept.login : saved;
  }

  const update: TokenStore['update'] = async (key, change) => {
    let made: Unsaved | undefined;
    try {
      await store.update(key, async (saved) => {
        const login = await change(saved && newest(saved));
        if (saved && login && login.tokens !== saved.tokens) made = { login, replaces: saved.tokens.access };
        return login;
      });
      unsaved.delete(loginId(key));
    } catch (error) {
      if (made) unsaved.set(loginId(key), made);
      if (unsaved.size > 0) saveLater();
      return rethrow(error);
    }
  };

  function saveLater(): void {
    clearTimeout(retry);
    retry = setTimeout(() => {
      // A failure schedules the next try.
      for (const { login } of unsaved.values()) update(login, async (current) => current).catch(() => {});
    }, RETRY_MS);
    // Outside Node a timer is a number.
    retry.unref?.();
  }

  return { list: async () => Promise.resolve(store.list()).then((logins) => logins.map(newest), rethrow), update };
}

/** A user's store may throw any value. */
function rethrow(thrown: unknown): never {
  throw thrown instanceof Error
    ? thrown
    : new McpwireError('STORE_FAILED', `The token store failed: ${messageOf(thrown)}`);
}
