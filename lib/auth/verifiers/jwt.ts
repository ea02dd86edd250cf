/**
 * Access tokens that are JWTs, checked against their issuer's published keys (2026-07-28, "Token Handling").
 * A token must be signed by that issuer, name this server in its audience, and have an expiry that has not passed.
 */
import type { errors, JSONWebKeySet, JWTPayload, JWTVerifyGetKey } from 'jose';
import { McpwireError } from '../../jsonrpc/errors.ts';
import type { Principal, VerifyToken } from '../../protocol/principal.ts';
import type { TlsOptions } from '../../transports/http/send.ts';
import { unauthorized } from '../failure.ts';
import { parseScopes } from '../scopes.ts';
import { issuerKeys } from './issuer-keys.ts';

export interface JwtVerifierOptions {
  /** The `iss` that a token must have, exactly. Its keys are found through its metadata. */
  issuer: string;
  /** What `aud` must name. The default is the URL of the endpoint that was called. */
  audience?: string | readonly string[];
  /** The issuer's keys or their URL, in place of discovery. */
  jwks?: string | URL | { keys: object[] };
  tls?: TlsOptions;
}

/** A client sends one token with every request, and a signature costs more to check than a call does to serve. */
const REMEMBER_MS = 60_000;
const MAX_REMEMBERED = 10_000;

export function jwtVerifier({ issuer, audience, jwks, tls }: JwtVerifierOptions): VerifyToken {
  if (!issuer || audience?.length === 0) {
    throw new McpwireError('INVALID_ARGUMENT', 'jwtVerifier needs an issuer, and its audience cannot be empty.');
  }
  const keys = issuerKeys(issuer, jwks as string | URL | JSONWebKeySet | undefined, tls);
  const remembered = new Map<string, { principal: Principal; resource: string; until: number }>();

  async function verify(token: string, resource: string): Promise<Principal> {
    const principal = principalOf(await verifiedClaims(token, keys, issuer, [audience ?? resource].flat()));
    if (remembered.size >= MAX_REMEMBERED) remembered.clear();
    remembered.set(token, { principal, resource, until: Math.min(principal.expiresAt!, Date.now() + REMEMBER_MS) });
    return principal;
  }

  return (token, { resource }) => {
    const known = remembered.get(token);
    return known?.resource === resource && Date.now() < known.until ? known.principal : verify(token, resource);
  };
}

async function verifiedClaims(
  token: string,
  keys: JWTVerifyGetKey,
  issuer: string,
  audience: string[],
): Promise<JWTPayload> {
  const { jwtVerify } = await import('jose/jwt/verify');
  // The tolerance is for `nbf` from an issuer whose clock is ahead. `principalOf` holds `exp` to the second.
  const rules = { issuer, audience, requiredClaims: ['exp'], clockTolerance: 30 };
  try {
    return (await jwtVerify(token, keys, rules)).payload;
  } catch (error) {
    if (error instanceof McpwireError) throw error;
    let cause = error as errors.JWTClaimValidationFailed | errors.JWKSMultipleMatchingKeys;
    // A token with no `kid` may be signed by any key of its kind.
    if (Symbol.asyncIterator in cause) {
      for await (const key of cause) {
        const verified = await jwtVerify(token, key, rules).catch((failure: typeof cause) => {
          if ('claim' in failure) cause = failure;
        });
        if (verified) return verified.payload;
      }
    }
    throw refusal(faultOf(cause, issuer, audience));
  }
}

function faultOf({ code, claim }: { code?: string; claim?: string }, issuer: string, audience: string[]): string {
  if (code === 'ERR_JWT_EXPIRED') return 'has expired';
  if (claim === 'aud') return `is for another audience than ${audience.join(' or ')}`;
  if (claim === 'iss') return `is from another issuer than ${issuer}`;
  if (claim === 'nbf') return 'is not valid yet';
  if (claim !== undefined) return `has no valid ${claim} claim`;
  if (code === 'ERR_JWS_INVALID' || code === 'ERR_JWT_INVALID') return 'is not a JWT';
  return `has no valid signature from ${issuer}`;
}

function principalOf(claims: JWTPayload): Principal {
  const id = claims.sub ?? claims.client_id;
  const expiresAt = claims.exp! * 1000;
  if (expiresAt <= Date.now()) throw refusal('has expired');
  if (typeof id !== 'string' || id === '') throw refusal('names nobody: it has no sub or client_id claim');
  if (claims.cnf !== undefined) throw refusal('is bound to a key, so it is not a bearer token');
  return { id, scopes: parseScopes(claims.scope ?? claims.scp), expiresAt, claims };
}

function refusal(fault: string): McpwireError {
  return unauthorized(`The token ${fault}. Get a new one for this server.`);
}
