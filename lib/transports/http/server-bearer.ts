/**
 * The server as an OAuth resource (Authorization; RFC 6750, RFC 9728), on all three network transports.
 *
 *   no token, or a bad one   ->  401  WWW-Authenticate: Bearer resource_metadata="…"
 *   too few scopes           ->  403  WWW-Authenticate: Bearer error="insufficient_scope", scope="…"
 *   GET /.well-known/oauth-protected-resource/mcp  ->  {resource, authorization_servers}
 *
 * What a token means is the business of `verifyToken`.
 */
import { isIPv6 } from 'node:net';
import { messageOf } from '../../jsonrpc/errors.ts';
import { isObject } from '../../jsonrpc/messages.ts';
import type { Principal, VerifyToken } from '../../protocol/principal.ts';
import { unavailable } from '../../protocol/server-seam.ts';
import { withoutPort, type OriginGuard } from './server-origin.ts';
import { hasLapsed, Refusal, type Reply } from './server-reply.ts';

export interface BearerOptions {
  /** With this, every request and upgrade needs a bearer token. */
  readonly verifyToken?: VerifyToken | undefined;
  /** The URL by which clients know the server, and so its tokens' audience. Needed behind a proxy. */
  readonly resource?: string | undefined;
  /** The issuers of its tokens. With these, the server publishes resource metadata. */
  readonly authorizationServers?: readonly string[] | undefined;
  /** The scopes that every request needs. */
  readonly scopes?: readonly string[] | undefined;
}

/** Where a request was sent. */
export interface Place {
  readonly prefix: string;
  readonly endpoint: 'mcp' | 'sse';
}

export const METADATA_PATH = '/.well-known/oauth-protected-resource';

export class BearerGuard {
  readonly #options: BearerOptions;
  readonly #verify: VerifyToken;
  readonly #origins: OriginGuard;
  readonly #report: (error: unknown) => void;

  constructor(verify: VerifyToken, options: BearerOptions, origins: OriginGuard, report: (error: unknown) => void) {
    for (const url of [options.resource ?? [], options.authorizationServers ?? []].flat()) {
      if (!/^https?:/.test(url) || !URL.canParse(url)) throw new TypeError(`${url} is not an http or https URL.`);
    }
    this.#verify = verify;
    this.#options = options;
    this.#origins = origins;
    this.#report = report;
  }

  async authenticate(reply: Reply, place: Place): Promise<void> {
    const token = /^bearer +(\S+)$/i.exec(reply.header('authorization') ?? '')?.[1];
    if (!token) throw this.#challenge(reply, place, 401, 'This server needs a bearer token.');

    let verdict = await this.#judge(token, this.#resource(reply, place));
    // A token for /mcp is a token for this server, and so is good at /sse too.
    if (typeof verdict === 'string' && place.endpoint === 'sse') {
      const second = await this.#judge(token, this.#resource(reply, { ...place, endpoint: 'mcp' }));
      if (typeof second !== 'string') verdict = second;
    }
    if (typeof verdict === 'string') throw this.#challenge(reply, place, 401, verdict, 'invalid_token');
    reply.principal = verdict;
    this.requireScopes(reply, place, []);
  }

  /** The challenge names every scope that the request needs, so that one new token is enough. */
  requireScopes(reply: Reply, place: Place, scopes: readonly string[]): void {
    const needed = [...new Set([...(this.#options.scopes ?? []), ...scopes])];
    const missing = needed.filter((scope) => !reply.principal?.scopes.includes(scope));
    if (missing.length === 0) return;
    throw this.#challenge(
      reply,
      place,
      403,
      `The token lacks the scope ${missing.join(', ')}.`,
      'insufficient_scope',
      needed,
    );
  }

  get publishes(): boolean {
    return Boolean(this.#options.authorizationServers?.length);
  }

  publish(reply: Reply, place: Place): void {
    const metadata = {
      resource: this.#resource(reply, place),
      authorization_servers: this.#options.authorizationServers,
      scopes_supported: this.#options.scopes,
      bearer_methods_supported: ['header'],
    };
    reply.json(200, JSON.stringify(metadata));
  }

  /** The principal, or why there is none. */
  async #judge(token: string, resource: string): Promise<Principal | string> {
    try {
      const principal = await this.#verify(token, { resource });
      if (!principal) return 'The token is not valid.';
      if (typeof principal.id !== 'string' || !Array.isArray(principal.scopes)) {
        throw new TypeError('verifyToken must return { id: string, scopes: string[] }, or undefined.');
      }
      return hasLapsed(principal) ? 'The token has expired or was revoked.' : principal;
    } catch (error) {
      if (isObject(error) && error.code === 'UNAUTHORIZED') return messageOf(error).replaceAll(token, '[token]');
      this.#report(error);
      throw unavailable('The token cannot be checked just now.');
    }
  }

  /** A client requires the resource to be the URL that it called, or a parent of it, so /sse has a name of its own. */
  #resource(reply: Reply, { prefix, endpoint }: Place): string {
    const { resource } = this.#options;
    return resource?.replace(/\/mcp(?=\/?$)/, `/${endpoint}`) ?? `${this.#ownOrigin(reply)}${prefix}/${endpoint}`;
  }

  /** Only a listed name is taken from `Host`, and never the port: the caller must not choose its token's audience. */
  #ownOrigin(reply: Reply): string {
    const { socket } = reply.request;
    const { localAddress = 'localhost', localPort = 80 } = socket;
    const host = reply.header('host')?.toLowerCase() ?? '';
    const address = isIPv6(localAddress) ? `[${localAddress}]` : localAddress;
    const name = this.#origins.lists(host) ? withoutPort(host) : address;
    return new URL(`${'encrypted' in socket ? 'https' : 'http'}://${name}:${localPort}`).origin;
  }

  /** Under the endpoint's own prefix, which a proxy or a router is sure to pass on. */
  #metadataUrl(reply: Reply, place: Place): string {
    const { origin, pathname } = new URL(this.#resource(reply, place));
    const prefix = pathname === '/' ? place.prefix : pathname.replace(/(\/mcp|\/sse)?\/?$/, '');
    return `${origin}${prefix}${METADATA_PATH}/${place.endpoint}`;
  }

  #challenge(
    reply: Reply,
    place: Place,
    status: number,
    why: string,
    error?: string,
    scopes = this.#options.scopes,
  ): Refusal {
    const parameters = Object.entries({
      error,
      error_description: error && why,
      scope: scopes?.join(' '),
      resource_metadata: this.publishes ? this.#metadataUrl(reply, place) : undefined,
    }).flatMap(([name, value]) => (value ? `${name}="${value.replace(/[^ !#-[\]-~]/g, "'")}"` : []));
    return new Refusal(status, why, { 'www-authenticate': `Bearer ${parameters.join(', ') || 'realm="mcp"'}` });
  }
}
