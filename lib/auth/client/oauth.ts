/** OAuth on behalf of a person: the code flow, and then refresh tokens. */
import { McpwireError } from '../../jsonrpc/errors.ts';
import { isLoopback } from '../../transports/http/send.ts';
import type { AuthProvider } from '../../transports/http/auth-provider.ts';
import { checkScopes } from '../scopes.ts';
import { memoryTokenStore, type TokenStore } from '../stores/token-store.ts';
import { runCodeFlow, type CodeFlowOptions } from './code-flow.ts';
import type { Grant } from './grant.ts';
import { providerFor } from './session.ts';
import { requestTokens } from './token-endpoint.ts';

export interface OAuthOptions extends CodeFlowOptions {
  /** Where logins are kept. The default is this provider's own memory. */
  store?: TokenStore;
  /** What to ask for, beside what a challenge names. The default is all that the server says it supports. */
  scopes?: readonly string[];
  /** The only authorization server to use. */
  issuer?: string;
  /** With false, saved logins are used and refreshed, and where a person would be needed it is an error. */
  interactive?: boolean;
}

export function oauth(options: OAuthOptions = {}): AuthProvider {
  const grant = codeGrant(options);
  if (options.interactive !== false) return providerFor(grant);
  return providerFor({ ...grant, authorize: { advice: () => 'Log in first: this client is not interactive.' } });
}

export function codeGrant(options: OAuthOptions): Grant {
  checkOptions(options);
  const { store = memoryTokenStore(), scopes = [], clientId, clientSecret, issuer } = options;
  return {
    store,
    scopes: checkScopes(scopes),
    clientId,
    issuer,
    authorize: (request) => runCodeFlow(options, request),
    renew(login, network) {
      const { refresh } = login.tokens;
      // A secret in the options may be newer than the saved one.
      const client = { ...login.client, secret: clientSecret ?? login.client.secret };
      if (refresh === undefined) return undefined;
      return requestTokens({ ...login, client }, 'refresh_token', { refresh_token: refresh }, network);
    },
  };
}

function checkOptions({ clientId, clientSecret, clientMetadataUrl, redirectUri, timeoutMs }: OAuthOptions): void {
  const require = (holds: unknown, rule: string): void => {
    if (!holds) throw new McpwireError('INVALID_ARGUMENT', rule);
  };
  require(clientId !== '' && clientSecret !== '', "A client's id and secret cannot be empty.");
  require(clientSecret === undefined || clientId, "A client's secret needs the client's id beside it.");
  require(timeoutMs === undefined || timeoutMs > 0, 'timeoutMs must be more than 0.');
  if (clientMetadataUrl !== undefined) {
    const url = URL.parse(clientMetadataUrl);
    require(url?.protocol === 'https:' &&
      url.pathname !== '/', "A client's metadata URL must be HTTPS and have a path.");
  }
  if (redirectUri !== undefined) {
    const url = URL.parse(redirectUri);
    const secure = url?.protocol === 'https:' || (url?.protocol === 'http:' && isLoopback(url));
    require(secure && !url?.hash, 'The redirect URI must be HTTPS, or HTTP on loopback, and have no fragment.');
  }
}
