/**
 * One connection's token, and what is done when the server refuses it. The cheapest remedy comes first:
 *
 *   1. Another request has renewed the token already: use that one.
 *   2. Read the resource's metadata again, since the issuer may have changed.
 *   3. Another process has renewed it, and the store has the result: use that.
 *   4. Refresh, unless more scope is wanted, which a refresh cannot give.
 *   5. Authorize, for the scopes asked for before and the challenge's together.
 *
 * Steps 3 and 4 are one change to the store, so any number of refusals spend a refresh token once. A step that has
 * just failed to satisfy the server is not repeated.
 */
import type { McpwireError } from '../../jsonrpc/errors.ts';
import type { Authorizer, AuthProvider, Challenge } from '../../transports/http/auth-provider.ts';
import { mayPass, quote, unauthorized } from '../failure.ts';
import type { Network } from '../network.ts';
import { includesAll, union } from '../scopes.ts';
import type { Login, LoginKey, Tokens } from '../stores/token-store.ts';
import { covers, endpointOf } from '../urls.ts';
import { parseBearer, type Bearer } from './challenge.ts';
import { discover, type Discovered } from './discovery.ts';
import { issuerEndpoints, type Authorization, type Grant } from './grant.ts';
import { secretsOf } from './token-endpoint.ts';

/** What the connections of one provider share. */
interface Shared {
  readonly grant: Grant;
  /** By endpoint, the recovery under way: a person is asked once, however many requests were refused. */
  readonly recoveries: Map<string, { done: Promise<void>; signal: AbortSignal }>;
  /** The issuer that accepted a pre-registered client, which is then shown to no other. */
  issuer?: string;
}

type Source = 'store' | 'renewal' | 'authorization';
type Refused = Challenge & Bearer;

export function providerFor(grant: Grant): AuthProvider {
  const shared: Shared = { grant, recoveries: new Map() };
  return { authorizer: ({ url, tls, signal }) => new Session(shared, { endpoint: endpointOf(url), tls, signal }) };
}

/** A token is renewed 30 s before it expires or, if it is short-lived, at half its life. */
function renewalTime({ issuedAt, expiresAt = Infinity }: Tokens): number {
  return expiresAt - Math.min(30_000, (expiresAt - issuedAt) / 2);
}

const wantsScope = ({ error }: Bearer): boolean => error === 'insufficient_scope';

class Session implements Authorizer {
  readonly #shared: Shared;
  readonly #grant: Grant;
  readonly #network: Network & { signal: AbortSignal };
  #login: Login | undefined;
  #source: Source = 'store';
  #renewAt = 0;
  #loading: Promise<void> | undefined;
  /** Why the issuer last refused to renew, until the server's refusal comes and it can be reported. */
  #renewalRefusal: string | undefined;

  constructor(shared: Shared, network: Network & { signal: AbortSignal }) {
    this.#shared = shared;
    this.#grant = shared.grant;
    this.#network = network;
  }

  token(): string | undefined | Promise<string | undefined> {
    if (Date.now() < this.#renewAt) return this.#login?.tokens.access;
    this.#loading ??= this.#load().finally(() => (this.#loading = undefined));
    return this.#loading.then(() => this.#login?.tokens.access);
  }

  async renew(challenge: Challenge): Promise<boolean> {
    const refused = { ...challenge, ...parseBearer(challenge.header) };
    if (refused.status !== 401 && !wantsScope(refused)) return false;

    const { recoveries } = this.#shared;
    const { endpoint, signal } = this.#network;
    for (let other; (other = recoveries.get(endpoint));) {
      // Its failure is ours too, unless it failed because its own connection closed.
      await other.done.catch((error: unknown) => (other!.signal.aborted ? undefined : Promise.reject(error)));
    }
    if (this.#login && this.#answers(this.#login, refused)) return true;

    const done = this.#recover(refused).finally(() => {
      recoveries.delete(endpoint);
      this.#renewalRefusal = undefined;
    });
    recoveries.set(endpoint, { done, signal });
    await done;
    return true;
  }

  /** Whether a login has a token that this refusal says nothing against. */
  #answers({ tokens, scopes }: Login, refused: Refused): boolean {
    return tokens.access !== refused.token && (!wantsScope(refused) || includesAll(scopes, refused.scopes));
  }

  /** Whether a saved login is one that these options would have made. */
  #isOurs({ client, issuer, scopes }: Login): boolean {
    const grant = this.#grant;
    const same = (grant.clientId ?? client.id) === client.id && (grant.issuer ?? issuer) === issuer;
    return same && includesAll(scopes, grant.scopes);
  }

  #hold(login: Login, source: Source): Login {
    this.#login = login;
    this.#source = source;
    this.#renewAt = renewalTime(login.tokens);
    return login;
  }

  /** Takes the saved token, and renews it ahead of its expiry. What fails here is reported if the server refuses. */
  async #load(): Promise<void> {
    const { store } = this.#grant;
    const mine = (login: Login): boolean => login.endpoints.includes(this.#network.endpoint) && this.#isOurs(login);
    if (!this.#login) {
      const logins = (await store.list().catch(() => [])).filter(mine);
      const newest = logins.sort((a, b) => b.tokens.issuedAt - a.tokens.issuedAt)[0];
      if (newest) this.#hold(newest, 'store');
    }
    try {
      if (!this.#login || Date.now() < this.#renewAt) return;
      await store.update(this.#login, async (saved) => {
        if (!saved || !mine(saved)) return saved;
        return Date.now() < renewalTime(this.#hold(saved, 'store').tokens) ? saved : (await this.#renew(saved)).login;
      });
    } catch (error) {
      // With the issuer down, the old token may serve a little longer.
      if (!mayPass(error)) throw error;
    } finally {
      if (this.#renewAt <= Date.now()) this.#renewAt = Infinity;
    }
  }

  /** Runs inside a change to the store, and gives what the store should then hold. */
  async #renew(saved: Login): Promise<{ login: Login | undefined; renewed: boolean }> {
    // A refresh outlives a closing connection: given up halfway, it would spend the old token and lose the new.
    const tokens = await this.#grant.renew(saved, { ...this.#network, signal: undefined });
    if (!tokens) return { login: saved, renewed: false };
    if (!('error' in tokens)) {
      const refresh = tokens.refresh ?? saved.tokens.refresh;
      return { login: this.#hold({ ...saved, tokens: { ...tokens, refresh } }, 'renewal'), renewed: true };
    }
    this.#renewalRefusal = `${saved.issuer} refused to refresh the token: ${tokens.reason}`;
    const forgotten = tokens.error === 'invalid_client' && saved.client.source === 'dynamic';
    const spent = tokens.error === 'invalid_grant';
    const login = forgotten ? undefined : spent ? { ...saved, tokens: { ...saved.tokens, refresh: undefined } } : saved;
    return { login, renewed: false };
  }

  async #recover(refused: Refused): Promise<void> {
    const { store, authorize, clientId } = this.#grant;
    const { endpoint } = this.#network;
    const known = (await store.list()).filter((login) => covers(login.resource, endpoint));
    if ('advice' in authorize && known.length === 0) throw this.#failure(refused, authorize.advice());

    const registered = known.find(({ client }) => client.source === 'pre-registered' && client.id === clientId);
    const discovered = await discover(this.#network, {
      resourceMetadata: refused.resourceMetadata,
      preferred: known.map((login) => login.issuer),
      required: this.#grant.issuer ?? this.#shared.issuer ?? registered?.issuer,
    });
    const key = { issuer: discovered.server.issuer, resource: discovered.resource };
    const held = this.#login?.issuer === key.issuer ? this.#login : undefined;
    const justTried = held && refused.attempt > 0 ? this.#source : undefined;

    const { saved, recovered } = await this.#recoverFromStore(key, discovered, refused, justTried);
    if (recovered) return;
    const stepUp = wantsScope(refused);
    if ('advice' in authorize) throw this.#failure(refused, authorize.advice(stepUp ? refused.scopes : []));

    const asked = union(held?.scopes, saved?.scopes);
    const named = union(this.#grant.scopes, refused.scopes);
    const scopes = union(asked, named.length > 0 ? named : discovered.scopesSupported);
    if (justTried === 'authorization' && includesAll(asked, scopes)) {
      const futile = `${key.issuer} has just issued that token, so asking again would not help.`;
      const remedy = stepUp ? 'Does this account or client have that scope?' : "Tell the server's operator.";
      throw this.#failure(refused, `${futile} ${remedy}`);
    }
    await this.#authorize(authorize, key, { discovered, scopes, saved, network: this.#network }, stepUp);
  }

  async #recoverFromStore(
    key: LoginKey,
    discovered: Discovered,
    refused: Refused,
    justTried: Source | undefined,
  ): Promise<{ saved: Login | undefined; recovered: boolean }> {
    let saved: Login | undefined;
    let recovered = false;
    await this.#grant.store.update(key, async (found) => {
      saved = found;
      if (!found || !this.#isOurs(found)) return found;
      const endpoints = union(found.endpoints, [this.#network.endpoint]);
      const login = { ...found, endpoints, ...issuerEndpoints(discovered, this.#network) };

      recovered = this.#answers(login, refused) && Date.now() < (login.tokens.expiresAt ?? Infinity);
      if (recovered) return this.#hold(login, 'store');
      const mayHelp = !wantsScope(refused) && !this.#renewalRefusal && (justTried ?? 'store') === 'store';
      if (mayHelp) ({ login: saved, renewed: recovered } = await this.#renew(login));
      return saved;
    });
    return { saved, recovered };
  }

  async #authorize(
    authorize: (request: Authorization) => Promise<Login>,
    key: LoginKey,
    request: Authorization,
    stepUp: boolean,
  ): Promise<void> {
    const { store, clientId } = this.#grant;
    const login = await authorize(request).catch(async (error: unknown) => {
      // An issuer that has forgotten a client tells only the browser. So a dead login's registration gets one chance.
      const { client, tokens } = request.saved ?? {};
      if (
        !stepUp &&
        client?.source === 'dynamic' &&
        !tokens?.refresh &&
        this.#login?.tokens.access === tokens?.access
      ) {
        await store.update(key, async (saved) => (saved?.tokens.access === tokens?.access ? undefined : saved));
      }
      throw error;
    });
    if (clientId !== undefined) this.#shared.issuer = key.issuer;
    await store.update(key, async (saved) =>
      this.#hold({ ...login, endpoints: union(saved?.endpoints, login.endpoints) }, 'authorization'),
    );
  }

  #failure(refused: Refused, remedy: string): McpwireError {
    const { token, status, scopes, description } = refused;
    const secrets = [token, ...secretsOf(this.#login)];
    const refusal = token === undefined ? 'needs authorization' : 'refused the token';
    const problem = wantsScope(refused) ? `needs more scope: "${quote(scopes.join(' '), secrets)}"` : refusal;
    const said = description ? `${status}: ${quote(description, secrets)}` : status;
    const causes = [`The server ${problem} (${said})`, this.#renewalRefusal].filter(Boolean);
    return unauthorized(`${causes.join(', and ')}. ${remedy}`, status);
  }
}
