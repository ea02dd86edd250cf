/**
 * How the client gets its id (2026-07-28, "Client Registration"), in order of preference: it was registered
 * beforehand; its id is the URL of a document that describes it; or it registers now (RFC 7591).
 */
import type { AuthorizationServer } from 'oauth4webapi';
import { isOutOfOrder, quoteError, unauthorized, unavailable } from '../failure.ts';
import { post, type Network } from '../network.ts';
import { isStrings } from '../stored-json.ts';
import type { Registration } from '../stores/token-store.ts';
import { endpointOf, trustedUrl } from '../urls.ts';
import type { Discovered } from './discovery.ts';

type Method = Registration['method'];

export interface ClientIdentity {
  /** A client that was registered beforehand, with its secret if it has one. */
  clientId?: string;
  clientSecret?: string;
  /** The HTTPS URL of this client's metadata document, used where the issuer accepts one. */
  clientMetadataUrl?: string;
  /** Shown on the consent page after a dynamic registration. */
  clientName?: string;
}

const SECRET_METHODS = ['client_secret_basic', 'client_secret_post'] as const;

function firstSupported(server: AuthorizationServer, methods: readonly Method[]): Method | undefined {
  const supported = server.token_endpoint_auth_methods_supported;
  return methods.find((method) => !isStrings(supported) || supported.includes(method));
}

export function methodFor(server: AuthorizationServer, secret: string | undefined): Method {
  if (secret === undefined) return 'none';
  return firstSupported(server, [...SECRET_METHODS, 'none']) ?? 'client_secret_basic';
}

export async function identify(
  identity: ClientIdentity,
  { server, assumed }: Discovered,
  redirectUri: string,
  saved: Registration | undefined,
  network: Network,
): Promise<Registration> {
  const { clientId, clientSecret: secret, clientMetadataUrl } = identity;
  if (clientId !== undefined) {
    return { id: clientId, secret, source: 'pre-registered', method: methodFor(server, secret), redirectUri };
  }
  if (clientMetadataUrl !== undefined && server.client_id_metadata_document_supported === true) {
    return { id: clientMetadataUrl, source: 'metadata-document', method: 'none', redirectUri };
  }
  if (saved?.source === 'dynamic' && saved.redirectUri === redirectUri && (saved.expiresAt ?? Infinity) > Date.now())
    return saved;
  if (server.registration_endpoint === undefined) {
    throw unauthorized(
      `${server.issuer} does not let clients register themselves. Register one there with the redirect URI ` +
        `${redirectUri}, and give its id (clientId, or --client-id).`,
    );
  }
  return register(identity.clientName ?? 'mcpwire', server, redirectUri, network, assumed);
}

async function register(
  name: string,
  server: AuthorizationServer,
  redirectUri: string,
  network: Network,
  assumed = false,
): Promise<Registration> {
  const url = trustedUrl(server.registration_endpoint, 'registration endpoint', network.endpoint);
  const grants = server.grant_types_supported;
  const refreshes = !isStrings(grants) || grants.includes('refresh_token');
  const body = JSON.stringify({
    client_name: name,
    application_type: redirectUri.startsWith('https:') ? 'web' : 'native',
    redirect_uris: [redirectUri],
    response_types: ['code'],
    grant_types: refreshes ? ['authorization_code', 'refresh_token'] : ['authorization_code'],
    token_endpoint_auth_method: firstSupported(server, ['none', ...SECRET_METHODS]),
  });
  const { status, json = {} } = await post(url, network, { 'content-type': 'application/json' }, body);

  // Read here because oauth4webapi refuses a 200, and a secret with no expiry, both of which are common.
  const { client_id: id, client_secret, client_secret_expires_at: lapses, token_endpoint_auth_method: given } = json;
  if (status < 300 && typeof id === 'string' && id !== '') {
    const secret = typeof client_secret === 'string' && client_secret !== '' ? client_secret : undefined;
    const stated = (['none', ...SECRET_METHODS] as const).find((method) => method === given);
    const method = (secret && stated) || methodFor(server, secret);
    const expiresAt = typeof lapses === 'number' && lapses > 0 ? lapses * 1000 : undefined;
    return { id, secret, source: 'dynamic', method, redirectUri, expiresAt };
  }

  const said = json.error === undefined ? '' : `, ${quoteError(json.error, json.error_description, [])}`;
  const answer = `POST ${endpointOf(url)} answered ${status}${status < 300 ? ' with no client_id' : said}`;
  if (isOutOfOrder(status)) throw unavailable(`Could not register a client: ${answer}. Try again later.`, status);
  throw unauthorized(
    assumed
      ? `${network.endpoint} wants credentials but publishes no OAuth metadata, and ${answer}. ` +
          `It may want a token of its own: send that in an Authorization header.`
      : `Could not register a client with the redirect URI ${redirectUri}: ${answer}. ` +
          `Register one with ${server.issuer} yourself, and give its id (clientId, or --client-id).`,
  );
}
