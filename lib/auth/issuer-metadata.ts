/**
 * An authorization server's metadata (2026-07-28, "Authorization Server Metadata Discovery").
 * For the issuer https://a.example/tenant, in this order:
 *
 *   GET /.well-known/oauth-authorization-server/tenant
 *   GET /.well-known/openid-configuration/tenant
 *   GET /tenant/.well-known/openid-configuration
 *
 * A document counts only if its `issuer` is the very string that led to it.
 */
import type { AuthorizationServer } from 'oauth4webapi';
import { isOutOfOrder, unauthorized, unavailable } from './failure.ts';
import { getDocument, type Network } from './network.ts';
import type { JsonObject } from './stored-json.ts';
import { endpointOf, quoteUrl, trustedUrl } from './urls.ts';

/** A look through well-known URLs, which remembers what each one said so that a failure can list them. */
export class Search {
  readonly #network: Network;
  readonly #tried: string[] = [];
  #outOfOrder: number | undefined;

  constructor(network: Network) {
    this.#network = network;
  }

  /** The JSON object at `url`, if there is one and it has the field that marks its kind. */
  async get(url: URL, field: string, headers?: Record<string, string>): Promise<JsonObject | undefined> {
    const { status, json } = await getDocument(url, this.#network, headers);
    if (status === 200 && json && field in json) return json;
    if (isOutOfOrder(status)) this.#outOfOrder = status;
    this.note(url, status !== 200 ? `answered ${status}` : json ? `has no "${field}"` : 'is not a JSON object');
    return undefined;
  }

  note(url: URL, finding: string): void {
    this.#tried.push(`  GET ${endpointOf(url)} ${finding}`);
  }

  /** A server that was out of order has not said that its document does not exist. */
  get inconclusive(): boolean {
    return this.#outOfOrder !== undefined;
  }

  failure(problem: string, remedy: string): Error {
    const text = [`${problem}:`, ...this.#tried].join('\n');
    if (this.inconclusive) return unavailable(`${text}\nTry again later.`, this.#outOfOrder);
    return unauthorized(`${text}\n${remedy}`);
  }
}

export async function findIssuerMetadata(
  issuer: string,
  search: Search,
  namedBy: string,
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
    if (metadata?.issuer === issuer) return metadata as AuthorizationServer;
    if (metadata) search.note(new URL(location), `describes another issuer, "${quoteUrl(metadata.issuer)}"`);
  }
  return undefined;
}
