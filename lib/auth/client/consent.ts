/** What the code flow and the device flow share: asking a person for consent, and waiting for the outcome. */
import type { AuthorizationServer } from 'oauth4webapi';
import { messageOf } from '../../jsonrpc/errors.ts';
import { guardListeners } from '../../wire/signals.ts';
import { unauthorized } from '../errors.ts';
import { isStrings } from '../json.ts';
import type { Network } from '../network.ts';
import { union } from '../scopes.ts';
import type { LoginDraft } from '../stores/token-store.ts';
import type { ClientIdentity } from './registration.ts';
import type { OAuthError } from './token-endpoint.ts';

export interface ConsentOptions extends ClientIdentity {
  /**
   * Shows the issuer's page to a person; the default opens their browser. A redirect to loopback is received for you.
   * For any other `redirectUri`, resolve with the URL at which the browser arrived, or in a web page navigate to `url`.
   * In the device flow, show `userCode` too; the default prints both. `signal` aborts when the login ends.
   */
  onAuthorize?: (
    url: URL,
    context: { signal: AbortSignal; userCode?: string },
  ) => URL | string | void | Promise<URL | string | void>;
  /** How long the person has. The default is ten minutes. */
  timeoutMs?: number;
  /** More parameters for the authorization request. An empty value leaves one of ours out. */
  authorizeParams?: Readonly<Record<string, string>>;
}

export const LOG_IN_AGAIN = 'Log in again.';

/**
 * Adds `offline_access` where the issuer has it. With no scope the issuer uses its defaults, which that would turn off.
 */
export function scopesToAsk(scopes: readonly string[], server: AuthorizationServer): string[] {
  return union(scopes, scopes.length > 0 && hasOfflineAccess(server) ? ['offline_access'] : []);
}

export function hasOfflineAccess({ scopes_supported: supported }: AuthorizationServer): boolean {
  return isStrings(supported) && supported.includes('offline_access');
}

/** Our parameters with the user's on top of them, and without those that are empty. */
export function withAuthorizeParams(
  ours: Record<string, string | undefined>,
  { authorizeParams }: ConsentOptions,
): Record<string, string> {
  const all = Object.entries({ ...ours, ...authorizeParams });
  return Object.fromEntries(all.filter((entry): entry is [string, string] => Boolean(entry[1])));
}

/**
 * Runs `work` until it settles, the person's time is up, or the connection closes. Its signal aborts at any of these.
 */
export async function waitForPerson<T>(
  { timeoutMs = 600_000 }: ConsentOptions,
  { signal, endpoint }: Network,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  signal?.throwIfAborted();
  const ended = new AbortController();
  // The login is over when this aborts, so a listener's failure changes nothing.
  guardListeners(ended.signal, () => {});
  const abort = (): void => reject(signal?.reason);
  let reject!: (reason: unknown) => void;
  const late = `Nobody finished logging in to ${endpoint} within ${timeoutMs / 1000} s. ${LOG_IN_AGAIN}`;
  const timer = setTimeout(() => reject(unauthorized(late)), Math.min(timeoutMs, 2 ** 31 - 1));
  signal?.addEventListener('abort', abort);
  try {
    return await new Promise<T>((resolve, fail) => {
      reject = fail;
      work(ended.signal).then(resolve, fail);
    });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', abort);
    ended.abort();
  }
}

/** For `.catch`, once a person has been asked. A client retries any other kind of error, and would ask them again. */
export function asPermanent(error: unknown): never {
  throw unauthorized(messageOf(error));
}

export function loginRefused(login: LoginDraft, error: OAuthError): Error {
  const { issuer } = login;
  if (error.code === 'access_denied') {
    return unauthorized(`Consent was denied at ${issuer}: ${error.reason}. Log in again, and allow access.`);
  }
  const advice = error.advice(login, "Check the client's id and the scopes asked for.");
  return unauthorized(`${issuer} refused the login: ${error.reason}. ${advice}`);
}
