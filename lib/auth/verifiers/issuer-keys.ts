/**
 * An issuer's signing keys. They are fetched on first use, again after ten minutes, and when a token names a key that
 * is not among them. Anyone can send such a token, so fetches keep their distance. Keys outlast their issuer's outage
 * by up to an hour.
 */
import type { JSONWebKeySet, JWTVerifyGetKey } from 'jose';
import { McpwireError, messageOf } from '../../jsonrpc/errors.ts';
import { isLoopback, type TlsOptions } from '../../transports/http/send.ts';
import { unavailable } from '../failure.ts';
import { findIssuerMetadata, Search } from '../issuer-metadata.ts';
import { getDocument } from '../network.ts';
import { endpointOf, trustedUrl } from '../urls.ts';

const FRESH_MS = 600_000;
const USABLE_MS = 3_600_000;
const DISTANCE_MS = 5_000;

export function issuerKeys(
  issuer: string,
  given: string | URL | JSONWebKeySet | undefined,
  tls: TlsOptions | undefined,
): JWTVerifyGetKey {
  const obtain = keySource(issuer, given, tls);
  let keys: JWTVerifyGetKey | undefined;
  let fetchedAt = 0;
  let triedAt = 0;
  let latest = Promise.resolve();

  function reload(): Promise<void> {
    if (Date.now() - triedAt < DISTANCE_MS) return latest;
    triedAt = Infinity;
    latest = (async () => {
      try {
        const { createLocalJWKSet } = await import('jose/jwks/local');
        keys = createLocalJWKSet(await obtain());
        fetchedAt = Date.now();
      } catch (error) {
        // Whatever went wrong, it is not the fault of the token at hand.
        throw unavailable(`Could not get the keys of ${issuer}. ${messageOf(error)}`);
      } finally {
        triedAt = Date.now();
      }
    })();
    return latest;
  }

  return async (header, token) => {
    const age = Date.now() - fetchedAt;
    if (age > USABLE_MS) await reload();
    else if (age > FRESH_MS) reload().catch(() => {});
    try {
      return await keys!(header, token);
    } catch (error) {
      if ((error as { code?: string }).code !== 'ERR_JWKS_NO_MATCHING_KEY') throw error;
      await reload();
      return keys!(header, token);
    }
  };
}

function keySource(
  issuer: string,
  given: string | URL | JSONWebKeySet | undefined,
  tls: TlsOptions | undefined,
): () => Promise<JSONWebKeySet> {
  if (typeof given === 'object' && !(given instanceof URL)) return async () => given;
  const start = URL.parse(String(given ?? issuer));
  if (!start || !(start.protocol === 'https:' || (start.protocol === 'http:' && isLoopback(start)))) {
    const option = given ? 'jwks' : 'issuer';
    throw new McpwireError('INVALID_ARGUMENT', `jwtVerifier's ${option} must be an HTTPS URL, or HTTP on loopback.`);
  }
  const network = { endpoint: endpointOf(start), tls };

  async function locate(): Promise<URL> {
    const search = new Search(network);
    const metadata = await findIssuerMetadata(issuer, search, network.endpoint);
    if (!metadata) throw search.failure('It has no metadata', 'Check the issuer option, or give jwks.');
    return trustedUrl(metadata.jwks_uri, 'jwks_uri', network.endpoint);
  }

  return async () => {
    const url = given ? start : await locate();
    const { status, json } = await getDocument(url, network);
    if (status === 200 && Array.isArray(json?.keys)) return { keys: json.keys };
    throw new Error(`GET ${endpointOf(url)} answered ${status} with no key set.`);
  };
}
