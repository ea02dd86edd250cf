/**
 * The authorization code flow (2026-07-28, "Authorization Flow Steps").
 *
 *   browser  GET  /authorize?client_id&redirect_uri&scope&resource&state&code_challenge
 *   browser  GET  <redirect_uri>?code&state&iss
 *   client   POST /token   code&code_verifier&redirect_uri&resource
 */
import type { AuthorizationServer } from 'oauth4webapi';
import { messageOf } from '../../jsonrpc/errors.ts';
import { isLoopback } from '../../transports/http/send.ts';
import { quoteError, unauthorized } from '../failure.ts';
import type { Network } from '../network.ts';
import { union } from '../scopes.ts';
import { isStrings } from '../stored-json.ts';
import type { Login, Registration } from '../stores/token-store.ts';
import { quoteUrl, trustedUrl } from '../urls.ts';
import { openBrowser } from './browser.ts';
import { draftLogin, type Authorization } from './grant.ts';
import { ANY_PORT, listenForRedirect, type Loopback } from './loopback.ts';
import { identify, type ClientIdentity } from './registration.ts';
import { requestTokens } from './token-endpoint.ts';

export interface CodeFlowOptions extends ClientIdentity {
  /** Where the browser is sent back to. The default is `/callback` on a free port of 127.0.0.1. */
  redirectUri?: string;
  /**
   * Shows the authorization page to a person; the default opens their browser. A redirect to loopback is taken for
   * you. For any other `redirectUri`, resolve with the URL at which the browser arrived. `signal` aborts at the end.
   */
  onAuthorize?: (url: URL, context: { signal: AbortSignal }) => URL | string | void | Promise<URL | string | void>;
  /** How long the person has. The default is ten minutes. */
  timeoutMs?: number;
}

const AGAIN = 'Log in again.';

export async function runCodeFlow(options: CodeFlowOptions, request: Authorization): Promise<Login> {
  const { discovered, saved, network } = request;
  const { server } = discovered;
  const page = trustedUrl(server.authorization_endpoint, 'authorization endpoint', network.endpoint);
  const methods = server.code_challenge_methods_supported;
  if (!isStrings(methods) || !methods.includes('S256')) {
    throw unauthorized(
      `${server.issuer} does not list S256 in code_challenge_methods_supported, and MCP forbids a login without ` +
        `PKCE. The issuer's operator must mend that.`,
    );
  }

  const loopback = await openLoopback(options.redirectUri, saved?.client);
  let authorized = false;
  try {
    const redirectUri = loopback?.redirectUri ?? options.redirectUri!;
    const login = draftLogin(request, await identify(options, discovered, redirectUri, saved?.client, network));

    const oauth = await import('oauth4webapi');
    const verifier = oauth.generateRandomCodeVerifier();
    const state = oauth.generateRandomState();
    const parameters = {
      response_type: 'code',
      client_id: login.client.id,
      redirect_uri: redirectUri,
      resource: login.resource,
      ...scopeParameters(login.scopes, server),
      state,
      code_challenge: await oauth.calculatePKCECodeChallenge(verifier),
      code_challenge_method: 'S256',
    };
    for (const [name, value] of Object.entries(parameters)) page.searchParams.set(name, value);

    const code = readCode(await consent(page, options, loopback, network).catch(final), state, server);
    const exchange = { code, code_verifier: verifier, redirect_uri: redirectUri };
    const tokens = await requestTokens(login, 'authorization_code', exchange, network).catch(final);
    if ('error' in tokens) {
      const remedy = tokens.error === 'invalid_client' ? "Check the client's id and secret." : AGAIN;
      throw unauthorized(`${server.issuer} refused the authorization code: ${tokens.reason}. ${remedy}`);
    }
    authorized = true;
    return { ...login, tokens };
  } finally {
    await loopback?.close(authorized);
  }
}

/** A client tries again by itself after any other kind of failure, and each try would open the browser again. */
function final(error: unknown): never {
  throw unauthorized(messageOf(error));
}

async function openLoopback(uri: string | undefined, saved: Registration | undefined): Promise<Loopback | undefined> {
  const isOurs = (text: string): boolean => text.startsWith('http:') && isLoopback(new URL(text));
  if (uri !== undefined) return isOurs(uri) ? listenForRedirect(uri) : undefined;
  // Many issuers hold a client to the very port that it registered. If that is taken, the client registers again.
  const last = saved?.redirectUri;
  const again = last !== undefined && isOurs(last) ? await listenForRedirect(last).catch(() => undefined) : undefined;
  return again ?? listenForRedirect(ANY_PORT);
}

function scopeParameters(scopes: readonly string[], server: AuthorizationServer): Record<string, string> {
  // With no scope the issuer applies its defaults, which asking for `offline_access` alone would turn off.
  if (scopes.length === 0) return {};
  const offered = isStrings(server.scopes_supported) && server.scopes_supported.includes('offline_access');
  // OpenID Connect (Core, 11) ignores `offline_access` unless consent is asked for.
  if (offered) return { scope: union(scopes, ['offline_access']).join(' '), prompt: 'consent' };
  return { scope: scopes.join(' ') };
}

/** Shows the page, and waits for the redirect by whichever way it comes first. */
async function consent(
  page: URL,
  { onAuthorize = openBrowser, timeoutMs = 600_000 }: CodeFlowOptions,
  loopback: Loopback | undefined,
  { signal, endpoint }: Network,
): Promise<URLSearchParams> {
  signal?.throwIfAborted();
  const over = new AbortController();
  let timer: NodeJS.Timeout | undefined;

  async function show(): Promise<URL> {
    const arrived = await onAuthorize(page, { signal: over.signal });
    if (arrived instanceof URL) return arrived;
    // A web framework gives a request's URL without its origin. Only the query matters here.
    if (typeof arrived === 'string') return URL.parse(arrived, page.origin) ?? new URL(page.origin);
    if (loopback) return loopback.redirected;
    throw unauthorized(
      'The redirectUri is not on loopback, so onAuthorize must return the URL that the browser reached.',
    );
  }

  try {
    const redirect = await new Promise<URL>((resolve, reject) => {
      const late = `Nobody finished logging in to ${endpoint} within ${timeoutMs / 1000} s. ${AGAIN}`;
      timer = setTimeout(() => reject(unauthorized(late)), Math.min(timeoutMs, 2 ** 31 - 1));
      signal?.addEventListener('abort', () => reject(signal.reason), { signal: over.signal });
      void loopback?.redirected.then(resolve);
      show().then(resolve, reject);
    });
    return redirect.searchParams;
  } finally {
    clearTimeout(timer);
    over.abort();
  }
}

/** "Authorization Response Validation": nothing in a response is used or shown until its `state` and `iss` hold. */
function readCode(response: URLSearchParams, state: string, server: AuthorizationServer): string {
  const { issuer } = server;
  const discarded = (fault: string, remedy: string): Error =>
    unauthorized(`The answer to the login at ${issuer} was discarded: ${fault}. ${remedy}`);

  const repeated = ['state', 'iss', 'code'].find((name) => response.getAll(name).length > 1);
  if (repeated) throw discarded(`it has more than one "${repeated}"`, AGAIN);
  if (response.get('state') !== state) {
    throw discarded('its "state" is not the one that was sent', `It may come from an old tab. ${AGAIN}`);
  }
  const iss = response.get('iss');
  if (iss === null && server.authorization_response_iss_parameter_supported === true) {
    throw discarded('it has no "iss", which this issuer promises', "Tell the issuer's operator.");
  }
  if (iss !== null && iss !== issuer) {
    throw discarded(`its "iss" names another issuer, "${quoteUrl(iss)}"`, "Tell the server's operator.");
  }

  const code = response.get('code') ?? undefined;
  const error = response.get('error');
  if (error !== null) {
    const reason = quoteError(error, response.get('error_description'), [code]);
    if (error === 'access_denied')
      throw unauthorized(`Consent was denied at ${issuer}: ${reason}. Log in again, and allow access.`);
    throw unauthorized(`${issuer} refused the login: ${reason}. Check the client's id and the scopes asked for.`);
  }
  if (!code) throw discarded('it has no "code"', AGAIN);
  return code;
}
