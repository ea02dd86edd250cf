/** The seam between the network transports and whatever obtains their tokens. No transport knows of OAuth. */
import type { TlsOptions } from './agent.ts';

export interface AuthProvider {
  /** Called once for each URL that a `connect` may try, `ws:` and `wss:` included. */
  authorizer(target: { url: URL; tls: TlsOptions | undefined; signal: AbortSignal }): Authorizer;
}

export interface Authorizer {
  /**
   * The bearer token for the next request, if there is one. Asked before every request, so answer without a promise
   * when nothing has to be loaded or refreshed. It is not asked to start an authorization.
   */
  token(): string | undefined | Promise<string | undefined>;
  /**
   * The server refused a request with 401 or 403. Resolve true when the request is worth sending again, false to let
   * the refusal stand, or reject with the cause. Several requests may be refused at once. One operation, be it a
   * request or all of `connect`, is sent again at most three times, and the client's clocks stop meanwhile.
   */
  renew(challenge: Challenge): Promise<boolean>;
}

export interface Challenge {
  status: number;
  /** The `WWW-Authenticate` header, with repeats joined by commas. */
  header: string | undefined;
  /** The token that the refused request carried. */
  token: string | undefined;
  /** How many times this operation has been renewed already. */
  attempt: number;
}
