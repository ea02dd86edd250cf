/**
 * How a connection reaches an origin: directly or through the proxy that the environment names, with the caller's TLS
 * settings. Every network transport and OAuth go through here.
 */
import type { Socket } from 'node:net';
import type { Dispatcher, Pool } from 'undici';
import { McpwireError } from '../../jsonrpc/errors.ts';

export interface TlsOptions {
  /** The certificates to trust, in PEM, in place of the system's. */
  ca?: string | Buffer | (string | Buffer)[];
  /** A client certificate and its key, in PEM. */
  cert?: string | Buffer;
  key?: string | Buffer;
  passphrase?: string;
}

/** Has `dispatch` and `destroy`, but not undici's `request`: see `send.ts`. Its `close` hangs on an open stream. */
export type Agent = Pick<Dispatcher, 'dispatch' | 'destroy'>;

export function isLoopback({ hostname }: URL): boolean {
  return /^((.+\.)?localhost\.?|127(\.\d+){3}|\[::1\])$/.test(hostname);
}

/** The proxy for a URL, by `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` in either case. Loopback is never proxied. */
export function proxyFor(url: URL, env: NodeJS.ProcessEnv = process.env): string | undefined {
  const variable = (name: string): string | undefined => env[name] || env[name.toUpperCase()] || undefined;
  const secure = url.protocol === 'https:' || url.protocol === 'wss:';
  const proxy = (secure ? variable('https_proxy') : undefined) ?? variable('http_proxy');
  if (proxy === undefined || isLoopback(url)) return undefined;

  const names = [url.hostname, `${url.hostname}:${url.port || (secure ? 443 : 80)}`];
  const exempt = (variable('no_proxy') ?? '').split(/[\s,]+/).some((entry) => {
    const domain = entry.toLowerCase().replace(/^\*?\./, '');
    return entry === '*' || names.some((name) => name === domain || (domain !== '' && name.endsWith(`.${domain}`)));
  });
  if (exempt) return undefined;
  const address = proxy.includes('://') ? proxy : `http://${proxy}`;
  // Checked here, because the error of `new URL` would hold the proxy's password.
  if (!URL.canParse(address)) throw new McpwireError('INVALID_ARGUMENT', 'The proxy variable does not hold a URL.');
  return address;
}

/**
 * An agent for the origin of `url`. Only undici's pool is loaded: the whole package takes three times as
 * long, and makes itself the host's global dispatcher.
 */
export async function createAgent(url: URL, tls?: TlsOptions): Promise<Agent> {
  // undici's own timeouts would end a quiet stream after five minutes. The client keeps its own deadlines.
  const options = { headersTimeout: 0, bodyTimeout: 0 };
  const uri = proxyFor(url);
  if (uri === undefined) return createPool(url, options, tls);
  // A tunnel needs the whole package. Touching `Response` has Node set up its own global dispatcher first.
  Reflect.get(globalThis, 'Response');
  const { ProxyAgent } = await import('undici');
  return new ProxyAgent({ ...options, uri, requestTls: { ...tls }, proxyTls: { ca: tls?.ca } });
}

/** undici's own pool, once destroyed, leaves a socket that is still connecting to hold the process for ten seconds. */
async function createPool(url: URL, options: Pool.Options, tls: TlsOptions | undefined): Promise<Agent> {
  const { default: Pool } = await import('undici/lib/dispatcher/pool.js');
  const { default: buildConnector } = await import('undici/lib/core/connect.js');
  const connector = buildConnector({ ...tls });
  const connecting = new Set<Socket>();
  const pool = new Pool(url.origin, {
    ...options,
    connect(target, done) {
      const socket = connector(target, (...outcome) => {
        connecting.delete(socket);
        done(...outcome);
      });
      connecting.add(socket);
    },
  });
  const destroy = pool.destroy.bind(pool) as (...args: unknown[]) => Promise<void>;
  pool.destroy = (...args: unknown[]) => {
    for (const socket of connecting) socket.destroy(new Error('The agent was destroyed.'));
    return destroy(...args);
  };
  return pool;
}

/** Why a connection failed, in words. A refused `localhost` is an AggregateError with no message of its own. */
export function describeNetworkError(error: Error): string {
  if (error instanceof AggregateError) return (error.errors as Error[]).map(describeNetworkError).join('; ');
  const { code = '' } = error as NodeJS.ErrnoException;
  const text = error.message.includes(code) || code.startsWith('UND_') ? error.message : `${error.message} (${code})`;
  if (/SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)/.test(code)) return `${text}; give the server's CA in the tls option`;
  return code === 'ERR_SSL_WRONG_VERSION_NUMBER' ? 'the server does not speak TLS on this port' : text.trim();
}
