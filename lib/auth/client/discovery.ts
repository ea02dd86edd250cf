/**
 * From a refusal to the authorization server (2026-07-28, "Authorization Server Discovery").
 *
 *   401  WWW-Authenticate: Bearer resource_metadata="…"
 *   GET  that URL; with none, /.well-known/oauth-protected-resource/mcp and then the same without /mcp
 *        ->  { resource, authorization_servers, scopes_supported }
 *   GET  the issuer's metadata
 *
 * A 2025-03-26 server has no resource metadata. Its own origin is the issuer, and if that has no metadata either,
 * the endpoints are /authorize, /token and /register.
 */
import type { AuthorizationServer } from 'oauth4webapi';
import { unauthorized } from '../failure.ts';
import { findIssuerMetadata, Search } from '../issuer-metadata.ts';
import type { Network } from '../network.ts';
import { parseScopes } from '../scopes.ts';
import { isStrings, type JsonObject } from '../stored-json.ts';
import { covers, quoteUrl, trustedUrl } from '../urls.ts';

export interface Discovered {
  /** As the server wrote it, byte for byte: the issuer compares it as text. */
  readonly resource: string;
  readonly scopesSupported: readonly string[];
  readonly server: AuthorizationServer;
  /** Nothing was published, and the endpoints are the defaults of 2025-03-26. */
  readonly assumed?: boolean;
}

export interface Hints {
  readonly resourceMetadata?: string;
  /** Issuers to try first, if the server names them. */
  readonly preferred?: readonly string[];
  /** The only issuer that our credentials may be shown to. */
  readonly required?: string;
}

const MAX_ISSUERS = 5;
const MEND = "The server's operator must mend that.";

export async function discover(network: Network, hints: Hints): Promise<Discovered> {
  const { endpoint } = network;
  const search = new Search(network);
  const metadata = await findResourceMetadata(endpoint, hints.resourceMetadata, search);
  if (!metadata) {
    const found = await discoverOwnOrigin(endpoint, search);
    rankIssuers([found.server.issuer], hints, endpoint);
    return found;
  }

  const { resource, authorization_servers: issuers } = metadata;
  if (typeof resource !== 'string' || !covers(resource, endpoint)) {
    throw unauthorized(
      `The metadata of ${endpoint} is for another resource, ${quoteUrl(resource)}, so no token was asked for. ` +
        `If that is the server you meant, connect to that URL.`,
    );
  }
  if (!isStrings(issuers) || issuers.length === 0) {
    throw unauthorized(`The metadata of ${endpoint} names no "authorization_servers". Give it a token of its own.`);
  }
  const issuerSearch = new Search(network);
  for (const issuer of rankIssuers(issuers, hints, endpoint)) {
    const server = await findIssuerMetadata(issuer, issuerSearch, endpoint);
    if (server) return { resource, scopesSupported: parseScopes(metadata.scopes_supported), server };
  }
  throw issuerSearch.failure(`Found no metadata for ${quoteUrl(issuers[0])}, which authorizes ${endpoint}`, MEND);
}

async function findResourceMetadata(
  endpoint: string,
  named: string | undefined,
  search: Search,
): Promise<JsonObject | undefined> {
  const { origin, pathname } = new URL(endpoint);
  const root = `${origin}/.well-known/oauth-protected-resource`;
  const locations = named === undefined ? new Set([root + pathname.replace(/\/$/, ''), root]) : [named];
  for (const location of locations) {
    const metadata = await search.get(trustedUrl(location, 'resource metadata', endpoint), 'resource');
    if (metadata) return metadata;
  }
  if (named === undefined && !search.inconclusive) return undefined;
  throw search.failure(`Could not read the resource metadata of ${endpoint}`, MEND);
}

function rankIssuers(issuers: string[], { preferred = [], required }: Hints, endpoint: string): string[] {
  if (required === undefined) {
    const known = issuers.filter((issuer) => preferred.includes(issuer));
    return [...new Set([...known, ...issuers])].slice(0, MAX_ISSUERS);
  }
  if (issuers.includes(required)) return [required];
  throw unauthorized(
    `${endpoint} is authorized by ${quoteUrl(issuers[0])}, but this client's credentials are for ${required}, so ` +
      `they were not sent. Register the client with the new issuer, and name it as the client's issuer.`,
  );
}

async function discoverOwnOrigin(endpoint: string, search: Search): Promise<Discovered> {
  const { origin } = new URL(endpoint);
  const location = new URL('/.well-known/oauth-authorization-server', origin);
  const metadata = await search.get(location, 'issuer', { 'mcp-protocol-version': '2025-03-26' });
  const found = { resource: endpoint, scopesSupported: [] };

  // Nobody has told us this issuer's name, so it may spell its origin either way.
  if (metadata?.issuer === origin || metadata?.issuer === `${origin}/`) {
    return { ...found, server: metadata as AuthorizationServer };
  }
  if (metadata) search.note(location, `describes another issuer, "${quoteUrl(metadata.issuer)}"`);
  if (metadata || search.inconclusive) throw search.failure(`Found no authorization server for ${endpoint}`, MEND);

  const server = {
    issuer: origin,
    authorization_endpoint: `${origin}/authorize`,
    token_endpoint: `${origin}/token`,
    registration_endpoint: `${origin}/register`,
    // That revision requires PKCE of every server.
    code_challenge_methods_supported: ['S256'],
  };
  return { ...found, server, assumed: true };
}
