/** What the code flow and client credentials differ in. All else is in `session.ts`. */
import type { Network } from '../network.ts';
import type { Login, Registration, Tokens, TokenStore } from '../stores/token-store.ts';
import { trustedUrl } from '../urls.ts';
import type { Discovered } from './discovery.ts';
import type { Refusal } from './token-endpoint.ts';

export interface Grant {
  readonly store: TokenStore;
  /** Asked for in every authorization, in place of all that the server supports. */
  readonly scopes: readonly string[];
  /** The id of a client that was registered beforehand, whose credentials are good at one issuer only. */
  readonly clientId?: string;
  readonly issuer?: string;
  /** New tokens with no person involved, or undefined where the login allows none. */
  renew(login: Login, network: Network): Promise<Tokens | Refusal> | undefined;
  /** Makes a login. Where that is not allowed, the advice to give instead; `missing` is given if there was a login. */
  readonly authorize: ((request: Authorization) => Promise<Login>) | { advice(missing?: readonly string[]): string };
}

export interface Authorization {
  readonly discovered: Discovered;
  readonly scopes: readonly string[];
  /** The login that this one replaces. */
  readonly saved: Login | undefined;
  readonly network: Network;
}

/** A login that has yet to get its tokens. */
export type LoginDraft = Omit<Login, 'tokens'> & { readonly tokens?: Tokens };

/** The part of a login that the issuer's metadata decides, and that may change with it. */
export function issuerEndpoints(
  { server }: Discovered,
  { endpoint }: Network,
): Pick<Login, 'tokenEndpoint' | 'revocationEndpoint'> {
  return {
    tokenEndpoint: trustedUrl(server.token_endpoint, 'token endpoint', endpoint).href,
    revocationEndpoint: typeof server.revocation_endpoint === 'string' ? server.revocation_endpoint : undefined,
  };
}

export function draftLogin({ discovered, scopes, network }: Authorization, client: Registration): LoginDraft {
  return {
    issuer: discovered.server.issuer,
    resource: discovered.resource,
    endpoints: [network.endpoint],
    ...issuerEndpoints(discovered, network),
    client,
    scopes,
  };
}
