/**
 * Which of several servers a URI belongs to.
 *
 * A resource keeps its own URI, so that a link to it in any text still works. When two servers list the same one, the
 * first keeps it, and the other's is shown as `mcpwire://<server>/<URI>`. The same goes for templates.
 */
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';

/** Past this, the oldest is forgotten, and is then looked for again. */
const MAX_URIS = 100_000;
const ALIAS = /^mcpwire:\/\/([^/]*)\/(.*)$/s;

export function aliasOf(server: string, uri: string): string {
  return `mcpwire://${encodeURIComponent(server)}/${uri}`;
}

export class ResourceOwners {
  readonly #servers: readonly string[];
  /** By URI or template. */
  readonly #owners = new Map<string, string>();
  /** By the text before a template's first variable. */
  readonly #prefixes = new Map<string, Set<string>>();

  constructor(servers: readonly string[]) {
    this.#servers = servers;
  }

  /** Notes that a server has a URI or a template, and gives what callers are to be shown. */
  claim(server: string, uri: string): string {
    const owner = this.#owners.get(uri) ?? server;
    if (owner !== server) return aliasOf(server, uri);
    this.#owners.set(uri, server);
    const [oldest] = this.#owners.keys();
    if (this.#owners.size > MAX_URIS) this.#owners.delete(oldest!);
    const [prefix = '', variable] = uri.split('{', 2);
    if (variable !== undefined) this.#prefixes.set(prefix, (this.#prefixes.get(prefix) ?? new Set()).add(server));
    return uri;
  }

  /** A tool may link to a resource that no list has. */
  withLinksOf(server: string, result: JsonObject): JsonObject {
    const isLink = (block: unknown): block is JsonObject => isObject(block) && block.type === 'resource_link';
    if (!Array.isArray(result.content) || !result.content.some(isLink)) return result;
    const content = result.content.map((block: unknown) =>
      isLink(block) ? { ...block, uri: this.claim(server, String(block.uri)) } : block,
    );
    return { ...result, content };
  }

  isKnown(uri: string): boolean {
    return this.find(uri).certain;
  }

  /** The servers to try, in order, and the URI to give them. One that nobody has listed may be anyone's. */
  find(given: string): { servers: readonly string[]; uri: string; certain: boolean } {
    const [, encoded, uri] = ALIAS.exec(given) ?? [];
    const aliased = this.#servers.find((server) => encodeURIComponent(server) === encoded);
    if (aliased !== undefined) return { servers: [aliased], uri: uri!, certain: true };

    const owner = this.#owners.get(given);
    const matching = [...this.#prefixes].filter(([prefix]) => given.startsWith(prefix));
    const longestFirst = matching.sort(([a], [b]) => b.length - a.length).flatMap(([, servers]) => [...servers]);
    const servers = owner === undefined ? [...new Set(longestFirst)] : [owner];
    return servers.length > 0
      ? { servers, uri: given, certain: true }
      : { servers: this.#servers, uri: given, certain: false };
  }
}
