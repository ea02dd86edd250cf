/**
 * OAuth's own requests, by the same proxy and TLS settings as the connection that they serve. They carry none of its
 * headers, and are bounded in time and size. They are rare, so each has a socket of its own and leaves none open.
 */
import { McpwireError } from '../jsonrpc/errors.ts';
import { createAgent, describeNetworkError, send } from '../platform/node-http.ts';
import type { Head, TlsOptions } from '../transports/http/send.ts';
import { MCPWIRE } from '../version.ts';
import { firstValue } from '../wire/header-values.ts';
import { unavailable } from './failure.ts';
import { parseObject, type JsonObject } from './stored-json.ts';
import { endpointOf, trustedUrl } from './urls.ts';

export interface Network {
  /** On whose word the URLs are followed: the MCP endpoint or, for a verifier, the issuer. */
  readonly endpoint: string;
  readonly tls?: TlsOptions;
  readonly signal?: AbortSignal;
}

export interface Answer extends Head {
  /** The body, if it is a JSON object, whatever its media type says. */
  readonly json: JsonObject | undefined;
}

const TIMEOUT_MS = 30_000;
const MAX_BYTES = 1 << 20;
const MAX_REDIRECTS = 3;
const HEADERS = { accept: 'application/json', 'user-agent': `${MCPWIRE.name}/${MCPWIRE.version}` };

/** A public document may have moved, to wherever it could have been named. */
export async function getDocument(
  url: URL,
  network: Network,
  headers: Record<string, string> = {},
  redirects = 0,
): Promise<Answer> {
  const answer = await exchange('GET', url, network, headers);
  const location = firstValue(answer.headers.location);
  const moved = answer.status >= 300 && answer.status < 400 && location !== undefined;
  if (!moved || redirects === MAX_REDIRECTS) return answer;
  const next = trustedUrl(URL.parse(location, url.href)?.href, 'redirected metadata', network.endpoint);
  return getDocument(next, network, headers, redirects + 1);
}

/** Follows no redirect, because the request holds credentials. */
export function post(url: URL, network: Network, headers: Record<string, string>, body: string): Promise<Answer> {
  return exchange('POST', url, network, headers, body);
}

async function exchange(
  method: string,
  url: URL,
  { tls, signal }: Network,
  headers: Record<string, string>,
  body?: string,
): Promise<Answer> {
  const agent = await createAgent(url, tls);
  const over = new AbortController();
  let timer: NodeJS.Timeout | undefined;
  try {
    signal?.throwIfAborted();
    return await new Promise((resolve, reject) => {
      const name = `${method} ${endpointOf(url)}`;
      const fail = (cause: string): void => reject(unavailable(`Authorization needs ${name}, which ${cause}.`));
      const chunks: Uint8Array[] = [];
      let head: Head;
      let size = 0;

      timer = setTimeout(() => fail(`gave no answer in ${TIMEOUT_MS / 1000} s`), TIMEOUT_MS);
      signal?.addEventListener('abort', () => reject(signal.reason), { signal: over.signal });
      const request = { method, url, headers: { ...headers, ...HEADERS }, body };
      const sending = send(agent, request, {
        onHead: (received) => (head = received),
        onData(chunk) {
          size += chunk.length;
          if (size <= MAX_BYTES) return void chunks.push(chunk);
          sending.abort();
          reject(new McpwireError('LIMIT_EXCEEDED', `${name} answered with more than the 1 MiB that OAuth may take.`));
        },
        onEnd: () => resolve({ ...head, json: parseObject(new TextDecoder().decode(Buffer.concat(chunks))) }),
        onError: (error) => fail(`failed: ${describeNetworkError(error)}`),
      });
    });
  } finally {
    clearTimeout(timer);
    over.abort();
    await agent.destroy();
  }
}
