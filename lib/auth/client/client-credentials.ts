/**
 * OAuth for an agent in its own name, with no person and no browser.
 *
 *   POST /token   grant_type=client_credentials&scope=…&resource=…   with a secret, or a JWT that the agent signs
 */
import { createPrivateKey, type KeyObject } from 'node:crypto';
import type { PrivateKey } from 'oauth4webapi';
import { McpwireError } from '../../jsonrpc/errors.ts';
import type { AuthProvider } from '../../transports/http/auth-provider.ts';
import { unauthorized } from '../failure.ts';
import type { Network } from '../network.ts';
import { checkScopes } from '../scopes.ts';
import { memoryTokenStore, type Tokens } from '../stores/token-store.ts';
import { draftLogin, type LoginDraft } from './grant.ts';
import { methodFor } from './registration.ts';
import { providerFor } from './session.ts';
import { requestTokens, type Refusal } from './token-endpoint.ts';

export interface ClientCredentialsOptions {
  clientId: string;
  /** Give this or `privateKey`. */
  clientSecret?: string;
  /** An RSA, EC or Ed25519 key, as PEM or loaded. */
  privateKey?: string | Buffer | KeyObject;
  /** The JWS algorithm. The default follows from the key, and for RSA is RS256. */
  algorithm?: string;
  /** The key's `kid` at the issuer. */
  keyId?: string;
  scopes?: readonly string[];
  /** The only authorization server that may see these credentials. The default is the first that accepts them. */
  issuer?: string;
}

const ALGORITHMS: Record<string, string[]> = {
  rsa: ['RS256', 'RS384', 'RS512', 'PS256', 'PS384', 'PS512'],
  prime256v1: ['ES256'],
  secp384r1: ['ES384'],
  secp521r1: ['ES512'],
  ed25519: ['Ed25519'],
};

const invalid = (rule: string): McpwireError => new McpwireError('INVALID_ARGUMENT', rule);

export function clientCredentials(options: ClientCredentialsOptions): AuthProvider {
  const { clientId, clientSecret: secret, privateKey, scopes = [], issuer } = options;
  if (!clientId) throw invalid('clientCredentials needs a clientId.');
  if (!secret === !privateKey) throw invalid('clientCredentials needs a clientSecret or a privateKey, and not both.');
  const loadKey = privateKey ? signingKey(privateKey, options) : undefined;

  async function request(login: LoginDraft, network: Network): Promise<Tokens | Refusal> {
    const scope = login.scopes.join(' ');
    return requestTokens(login, 'client_credentials', scope ? { scope } : {}, network, await loadKey?.());
  }

  return providerFor({
    store: memoryTokenStore(),
    scopes: checkScopes(scopes),
    clientId,
    issuer,
    renew: request,
    async authorize(authorization) {
      const method = loadKey ? 'private_key_jwt' : methodFor(authorization.discovered.server, secret);
      const login = draftLogin(authorization, { id: clientId, secret, source: 'pre-registered', method });
      const tokens = await request(login, authorization.network);
      if (!('error' in tokens)) return { ...login, tokens };
      const suspect =
        tokens.error === 'invalid_client' ? `its id and ${loadKey ? 'key' : 'secret'}` : 'what it may ask for';
      throw unauthorized(`${login.issuer} refused the client ${clientId}: ${tokens.reason}. Check ${suspect}.`);
    },
  });
}

/** Checks the key now, and leaves loading jose until it first signs. */
function signingKey(
  given: string | Buffer | KeyObject,
  { algorithm, keyId }: ClientCredentialsOptions,
): () => Promise<PrivateKey> {
  let key: KeyObject;
  let pem: string;
  try {
    key = typeof given === 'string' || Buffer.isBuffer(given) ? createPrivateKey(given) : given;
    pem = key.export({ type: 'pkcs8', format: 'pem' }).toString();
  } catch {
    throw invalid('privateKey must be the text of an unencrypted private key in PEM, or a private KeyObject.');
  }
  const { namedCurve, modulusLength = Infinity } = key.asymmetricKeyDetails ?? {};
  const fitting = ALGORITHMS[namedCurve ?? key.asymmetricKeyType ?? ''];
  if (!fitting || modulusLength < 2048) {
    throw invalid('privateKey must be RSA of 2048 bits or more, EC on P-256, P-384 or P-521, or Ed25519.');
  }
  const chosen = algorithm ?? fitting[0]!;
  if (!fitting.includes(chosen)) throw invalid(`algorithm must fit the key: ${fitting.join(', ')}.`);

  return async () => {
    const { importPKCS8 } = await import('jose/key/import');
    return { key: await importPKCS8(pem, chosen), kid: keyId };
  };
}
