/**
 * Getting a request admitted, on all three network transports: the caller's headers and token, a new token after a
 * challenge, and redirects. Credentials go only to the origin they were given for.
 *
 * One `Access` lasts as long as its client, across reconnects.
 */
import { unescape } from 'node:querystring';
import { McpwireError, messageOf } from '../../jsonrpc/errors.ts';
import type { Secrets } from '../../wire/redaction.ts';
import { blamesSession } from '../client-leniency.ts';
import { createAgent, type Agent, type TlsOptions } from './agent.ts';
import type { AuthProvider, Authorizer } from './auth-provider.ts';
import { sameOriginRedirect, type Answer } from './client-answer.ts';

// On Node 24 an `import` of it would load all of Node's own undici, which sets the global dispatcher.
const { validateHeaderName, validateHeaderValue } = process.getBuiltinModule('node:http');

type Headers = Record<string, string>;
/** An object, or the pairs of a `Headers` or a `Map`. */
type GivenHeaders = Headers | Iterable<readonly [string, string]>;

export interface AccessOptions {
  url: URL;
  headers: Headers;
  askHeaders: (() => GivenHeaders | Promise<GivenHeaders>) | undefined;
  auth: string | AuthProvider | undefined;
  tls: TlsOptions | undefined;
  secrets: Secrets;
  /** Aborts when the client closes. */
  signal: AbortSignal;
  /** Stops the client's clocks during some work. */
  offTheClock<T>(work: () => Promise<T>): Promise<T>;
  /** Counts the authorizations of `connect`, which is one operation however many requests it takes. */
  opening(): { renewals: number } | undefined;
}

const MAX_REDIRECTS = 5;
const MAX_RENEWALS = 3;

export class Access {
  readonly tls: TlsOptions | undefined;
  readonly #options: AccessOptions;
  readonly #headers: Headers;
  readonly #authorizer: Authorizer | undefined;
  /** Redirects that were followed: the URL asked for, and the one that answered. */
  readonly #moved = new WeakMap<URL, URL>();

  constructor(options: AccessOptions) {
    const { url, headers, auth, tls, signal } = options;
    this.tls = tls;
    this.#options = options;
    this.#headers = this.#checked({ ...userInfo(url), ...headers, ...(typeof auth === 'string' && bearer(auth)) });
    this.#authorizer = typeof auth === 'object' ? auth.authorizer({ url, tls, signal }) : undefined;
  }

  /** Each transport has its own, so that closing it closes its sockets. */
  createAgent(): Promise<Agent> {
    return createAgent(this.#options.url, this.tls);
  }

  /** Makes `attempt` until it is neither redirected nor challenged. Each refusal means that the request did not run. */
  async request(asked: URL, attempt: (url: URL, headers: Headers) => Promise<Answer>): Promise<Answer> {
    const operation = this.#options.opening() ?? { renewals: 0 };
    let url = this.#moved.get(asked) ?? asked;
    for (let redirects = 0; ;) {
      const token = this.#authorizer && (await this.#token(this.#authorizer));
      const headers = token === undefined && !this.#options.askHeaders ? this.#headers : await this.#current(token);
      const answer = await attempt(url, headers);
      const location = redirects++ < MAX_REDIRECTS ? sameOriginRedirect(answer) : undefined;
      if (location) url = location;
      else if (!(await this.#renewed(answer, token, operation))) {
        if (answer.status < 400 && url !== asked) this.#moved.set(asked, url);
        return answer;
      }
    }
  }

  #token(authorizer: Authorizer): string | undefined | Promise<string | undefined> {
    const token = authorizer.token();
    return token instanceof Promise ? this.#options.offTheClock(() => token) : token;
  }

  async #current(token: string | undefined): Promise<Headers> {
    let asked: Headers | undefined;
    try {
      asked = plainHeaders(await this.#options.askHeaders?.());
    } catch (cause) {
      throw new McpwireError('CALLBACK_FAILED', `The headers function failed: ${messageOf(cause)}`, { cause });
    }
    return { ...this.#headers, ...this.#checked({ ...asked, ...(token !== undefined && bearer(token)) }) };
  }

  #renewed(answer: Answer, token: string | undefined, operation: { renewals: number }): false | Promise<boolean> {
    const { status, headers } = answer;
    const authorizer = this.#authorizer;
    if (!authorizer || (status !== 401 && status !== 403) || blamesSession(answer)) return false;
    if (operation.renewals >= MAX_RENEWALS || this.#options.signal.aborted) return false;
    const header = [headers['www-authenticate'] ?? []].flat().join(', ') || undefined;
    return this.#options.offTheClock(() => authorizer.renew({ status, header, token, attempt: operation.renewals++ }));
  }

  #checked(given: Headers): Headers {
    const headers: Headers = {};
    for (const [name, text] of Object.entries(given)) {
      if (text === undefined) continue;
      // A token read from a file ends in a line break.
      const value = String(text).trim();
      try {
        validateHeaderName(name);
        validateHeaderValue(name, value);
      } catch {
        const shown = /^[\w-]*/.exec(name)?.[0];
        throw new McpwireError('INVALID_ARGUMENT', `The header "${shown}" holds a character that HTTP does not allow.`);
      }
      headers[name.toLowerCase()] = value;
    }
    this.#options.secrets.addHeaders(headers);
    return headers;
  }
}

export function plainHeaders(given: GivenHeaders | undefined): Headers {
  return given && Symbol.iterator in given ? Object.fromEntries(given) : (given ?? {});
}

function bearer(token: string): Headers {
  return { authorization: `Bearer ${token.trim().replace(/^bearer +/i, '')}` };
}

function userInfo({ username, password }: URL): Headers {
  if (username === '' && password === '') return {};
  return { authorization: `Basic ${Buffer.from(unescape(`${username}:${password}`)).toString('base64')}` };
}
