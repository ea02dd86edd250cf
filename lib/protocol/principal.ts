/** Who is calling a server, as its token says. */

export interface Principal {
  /** Stable across tokens: sessions and request states belong to it. */
  readonly id: string;
  readonly scopes: readonly string[];
  /** When the token expires, in milliseconds since the epoch. Its streams end then. */
  readonly expiresAt?: number | undefined;
  /** Aborts when the token is revoked. Its streams end then. */
  readonly revoked?: AbortSignal | undefined;
  readonly claims?: Readonly<Record<string, unknown>> | undefined;
}

/**
 * Checks a bearer token that was presented to `resource`. To refuse it, return undefined, or throw an error whose
 * code is `UNAUTHORIZED` to give the reason. Any other error means that the token could not be checked.
 */
export type VerifyToken = (
  token: string,
  context: { resource: string },
) => Principal | undefined | Promise<Principal | undefined>;

export function isExpiredOrRevoked(principal: Principal | undefined): boolean {
  return principal !== undefined && (principal.revoked?.aborted || (principal.expiresAt ?? Infinity) <= Date.now());
}
