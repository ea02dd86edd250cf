/**
 * An authorization server's metadata (2026-07-28, "Authorization Server Metadata Discovery").
 * For the issuer https://a.example/tenant, in this order:
 *
 *   GET /.well-known/oauth-authorization-server/tenant
 *   GET /.well-known/openid-configuration/tenant
 *   GET /tenant/.well-known/openid-configuration
 *
 * A document counts only if its `issuer` is exactly the string from which its URL was made (RFC 8414, 3.3).
 */
import type { AuthorizationServer } from 'oauth4webapi';
import { SUBJECT_TO_CORS } from '#platform/auth';
import { isTransient, isTransientStatus, unauthorized, unavailable } from './errors.ts';
import { getDocument, type Network } from './network.ts';
import type { JsonObject } from './json.ts';
import { endpointOf, quoteUrl, sameButForSlash, trustedUrl } from './urls.ts';

/** Tries well-known URLs, and remembers each response so that an error can list them. */
export class MetadataSearch {
  readonly #network: Network;
  readonly #tried: string[] = [];
  #transientFailure: { status?: number } | undefined;

  constructor(network: Network) {
    this.#network = network;
  }

  /** The JSON object at `url`, if there is one and it has the field that marks its kind. */
  async get(url: URL, field: string, headers?: Record<string, string>): Promise<JsonObject | undefined> {
    const response = await getDocument(url, this.#network, headers).catch((error: unknown) => {
      // A 404 seldom has CORS headers, so in a page it looks like a network failure. The next URL may still work.
      if (!SUBJECT_TO_CORS || !isTransient(error)) throw error;
    });
    if (!response) {
      this.#transientFailure ??= {};
      this.note(url, 'failed, or does not allow this page to read it (CORS)');
      return undefined;
    }
    const { status, json } = response;
    if (status === 200 && json && field in json) return json;
    if (isTransientStatus(status)) this.#transientFailure = { status };
    this.note(url, status !== 200 ? `answered ${status}` : json ? `has no "${field}"` : 'is not a JSON object');
    return undefined;
  }

  note(url: URL, finding: string): void {
    this.#tried.push(`  GET ${endpointOf(url)} ${finding}`);
  }

  /** After a transient failure, we do not know whether the document exists. */
  get inconclusive(): boolean {
    return this.#transientFailure !== undefined;
  }

  failure(problem: string, remedy: string): Error {
    const text = [`${problem}:`, ...this.#tried].join('\n');
    if (this.inconclusive) return unavailable(`${text}\nTry again later.`, this.#transientFailure?.status);
    return unauthorized(`${text}\n${remedy}`);
  }
}

/** `acceptsSlash` is asked about a document whose `issuer` differs from the one sought by a trailing slash alone. */
export async function findIssuerMetadata(
  issuer: string,
  search: MetadataSearch,
  namedBy: string,
  acceptsSlash?: (found: string) => boolean,
): Promise<AuthorizationServer | undefined> {
  const { origin, pathname } = trustedUrl(issuer, 'authorization server', namedBy);
  const path = pathname.replace(/\/$/, '');
  const locations = new Set([
    `${origin}/.well-known/oauth-authorization-server${path}`,
    `${origin}/.well-known/openid-configuration${path}`,
    `${origin}${path}/.well-known/openid-configuration`,
  ]);
  for (const location of locations) {
    const metadata = await search.get(new URL(location), 'issuer');
    if (!metadata) continue;
    const found = metadata.issuer;
    const differsBySlash = typeof found === 'string' && found !== issuer && sameButForSlash(found, issuer);
    if (found === issuer || (differsBySlash && acceptsSlash?.(found))) return metadata as AuthorizationServer;
    const hint = differsBySlash
      ? '. Only a trailing slash differs: to accept it, give that as the issuer option (--issuer)'
      : '';
    search.note(new URL(location), `describes another issuer, "${quoteUrl(found)}"${hint}`);
  }
  return undefined;
}
