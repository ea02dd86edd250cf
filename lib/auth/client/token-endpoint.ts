/**
 * What a client asks of the issuer in its own name: tokens, under any grant, and their revocation (RFC 7009).
 *
 *   POST /token   grant_type=…&resource=…   ->  { access_token, refresh_token?, expires_in? }, or { error }
 */
import type { ClientAuth, PrivateKey, TokenEndpointRequestOptions } from 'oauth4webapi';
import { isOutOfOrder, quote, quoteError, unauthorized, unavailable } from '../failure.ts';
import { post, type Network } from '../network.ts';
import { parseObject, type JsonObject } from '../stored-json.ts';
import type { Login, Registration, Tokens } from '../stores/token-store.ts';
import { quoteUrl, trustedUrl } from '../urls.ts';
import type { LoginDraft } from './grant.ts';

/** An OAuth error response. What follows from it depends on the grant, so it is returned and not thrown. */
export interface Refusal {
  readonly error: string;
  /** The error and its description, fit for a message. */
  readonly reason: string;
}

type Library = typeof import('oauth4webapi');

const SECRET_PARAMETERS = ['code', 'code_verifier', 'refresh_token'];

export async function requestTokens(
  login: LoginDraft,
  grant: string,
  parameters: Record<string, string>,
  network: Network,
  key?: PrivateKey,
): Promise<Tokens | Refusal> {
  const oauth = await import('oauth4webapi');
  const url = trustedUrl(login.tokenEndpoint, 'token endpoint', network.endpoint);
  const server = { issuer: login.issuer, token_endpoint: url.href };
  const client = { client_id: login.client.id };
  const secrets = [...secretsOf(login), ...SECRET_PARAMETERS.map((name) => parameters[name])];
  const issuedAt = Date.now();

  const response = await oauth.genericTokenEndpointRequest(
    server,
    client,
    key ? oauth.PrivateKeyJwt(key) : authenticate(oauth, login.client),
    grant,
    { ...parameters, resource: login.resource },
    through(network, oauth),
  );
  const { status } = response;
  const json = parseObject(await response.text()) ?? {};
  const answer = `POST ${quoteUrl(url.href)} answered ${status}`;
  if (isOutOfOrder(status)) throw unavailable(`Could not get a token: ${answer}. Try again later.`, status);
  if (typeof json.error === 'string' && json.error !== '') {
    return { error: json.error, reason: quoteError(json.error, json.error_description, secrets) };
  }

  try {
    const tokens = await oauth.processGenericTokenEndpointResponse(
      server,
      client,
      Response.json(tidy(json), { status }),
    );
    if (tokens.token_type !== 'bearer') throw new Error('it is not a bearer token');
    if (!/^[\x21-\x7e]+$/.test(tokens.access_token)) throw new Error('it cannot be sent in a header');
    const expiresAt = tokens.expires_in ? issuedAt + tokens.expires_in * 1000 : undefined;
    return { access: tokens.access_token, refresh: tokens.refresh_token, issuedAt, expiresAt };
  } catch (error) {
    const fault = quote((error as Error).message, secrets);
    throw unauthorized(`${answer}, with no usable token: ${fault}. The issuer's operator must mend that.`);
  }
}

/** Forgiven: null or "" for a field that is absent, and no `token_type`. An ID token is not ours to use, or to judge. */
function tidy(json: JsonObject): JsonObject {
  const used = ['access_token', 'refresh_token', 'expires_in', 'token_type'];
  const fields = Object.entries(json).filter(([name, value]) => used.includes(name) && value !== null && value !== '');
  return { token_type: 'bearer', ...Object.fromEntries(fields) };
}

/** Revokes both tokens, since an issuer need not end the one with the other. False if the issuer offers no way to. */
export async function revokeTokens(login: Login, network: Network): Promise<boolean> {
  if (login.revocationEndpoint === undefined) return false;
  const oauth = await import('oauth4webapi');
  const url = trustedUrl(login.revocationEndpoint, 'revocation endpoint', network.endpoint);
  const tokens = { refresh_token: login.tokens.refresh, access_token: login.tokens.access };

  let revoked = false;
  for (const [hint, token] of Object.entries(tokens)) {
    if (token === undefined) continue;
    const response = await oauth.revocationRequest(
      { issuer: login.issuer, revocation_endpoint: url.href },
      { client_id: login.client.id },
      authenticate(oauth, login.client),
      token,
      { ...through(network, oauth), additionalParameters: { token_type_hint: hint } },
    );
    const { error, error_description } = parseObject(await response.text()) ?? {};
    revoked ||= response.ok;
    // A self-contained access token cannot be called back. It runs out by itself.
    if (response.ok || error === 'unsupported_token_type') continue;
    const said = error === undefined ? '' : `, ${quoteError(error, error_description, secretsOf(login))}`;
    throw unauthorized(`POST ${quoteUrl(url.href)} answered ${response.status}${said}.`);
  }
  return revoked;
}

export function secretsOf(login: LoginDraft | undefined): (string | undefined)[] {
  return login ? [login.tokens?.access, login.tokens?.refresh, login.client.secret, basic(login.client)] : [];
}

/** oauth4webapi's own Basic also escapes `-`, `_` and `.`, which many issuers do not decode. */
function basic({ id, secret = '' }: Registration): string {
  return btoa(`${encodeURIComponent(id)}:${encodeURIComponent(secret)}`);
}

function authenticate(oauth: Library, client: Registration): ClientAuth {
  if (client.secret === undefined || client.method === 'none') return oauth.None();
  if (client.method === 'client_secret_post') return oauth.ClientSecretPost(client.secret);
  return (_server, _client, _body, headers) => headers.set('authorization', `Basic ${basic(client)}`);
}

function through(network: Network, oauth: Library): TokenEndpointRequestOptions {
  return {
    // `trustedUrl` has applied a finer rule than the library's.
    [oauth.allowInsecureRequests]: true,
    [oauth.customFetch]: async (url, { headers, body }) => {
      const { status, json } = await post(new URL(url), network, headers, body.toString());
      return new Response(json ? JSON.stringify(json) : null, { status });
    },
  };
}
