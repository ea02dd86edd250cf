/**
 * The ways to reach a target, in the order to try them. This is the only part of the client that imports transports,
 * and it loads each on first use.
 */
import { McpwireError } from '../jsonrpc/errors.ts';
import { isObject } from '../jsonrpc/messages.ts';
import type { Transport } from '../jsonrpc/transport.ts';
import type { Access } from '../transports/http/client-access.ts';
import type { Link } from '../transports/client-link.ts';
import type { Command } from '../transports/stdio/process.ts';
import { MCPWIRE } from '../version.ts';
import { describeCommand, describeUrl } from '../wire/redaction.ts';
import type { Context } from './context.ts';
import { parseTarget, type TransportName } from './detect.ts';
import type { ServerEntry, Target } from './options.ts';

type NetworkTransport = Exclude<TransportName, 'stdio'>;

export interface Candidate {
  readonly transport: TransportName | 'custom';
  /** The URL or the command, as errors may show it. */
  readonly label: string;
  /** The same again, but waiting longer for a stream that was silent. */
  readonly patient?: Candidate;
  open(link: Link): Transport | Promise<Transport>;
}

/** A silent stream may be a Streamable HTTP server's, or a slow start. */
const FIRST_PATIENCE_MS = 3000;
const SECOND_PATIENCE_MS = 15_000;

/** Firewalls in front of hosted servers refuse a request that has none. */
const USER_AGENT = { 'user-agent': `${MCPWIRE.name}/${MCPWIRE.version}` };

const ENTRY_TYPES = new Map<string, TransportName>([
  ['stdio', 'stdio'],
  ['http', 'streamable-http'],
  ['streamablehttp', 'streamable-http'],
  ['sse', 'sse'],
  ['ws', 'websocket'],
  ['websocket', 'websocket'],
]);

export async function candidatesFor(target: Target, context: Context): Promise<Candidate[]> {
  if (typeof target === 'function')
    return [{ transport: 'custom', label: 'the custom transport', open: () => target() }];
  if (typeof target !== 'string' && !(target instanceof URL)) return forEntry(target, context);
  const parsed = parseTarget(String(target));
  return parsed.transport === 'stdio' ? forCommand(parsed, context) : forUrl(parsed.url, parsed.transport, {}, context);
}

function forEntry(entry: ServerEntry, context: Context): Candidate[] | Promise<Candidate[]> {
  const invalid = (why: string): McpwireError => new McpwireError('INVALID_TARGET', why);
  if (!isObject(entry)) throw invalid('The target must be a string, a URL, an entry or a function.');
  if ('command' in entry && typeof entry.command === 'string' && entry.command !== '') {
    if (entry.args !== undefined && !Array.isArray(entry.args)) throw invalid('An entry\'s "args" must be an array.');
    return forCommand({ ...entry, args: entry.args?.map(String) ?? [] }, context);
  }
  if (!('url' in entry)) throw invalid('An entry needs a "command" or a "url".');
  const parsed = parseTarget(String(entry.url));
  if (parsed.transport === 'stdio')
    throw invalid('An entry\'s "url" must start with http://, https://, ws:// or wss://.');
  const typed =
    entry.type === undefined ? parsed.transport : ENTRY_TYPES.get(entry.type.toLowerCase().replace(/[-_]/g, ''));
  if (!typed || typed === 'stdio') throw invalid('The "type" of an entry with a "url" must be http, sse or ws.');
  return forUrl(parsed.url, parsed.transport === 'websocket' ? 'websocket' : typed, entry.headers ?? {}, context);
}

function forCommand(given: Command, { settings, secrets }: Context): Candidate[] {
  const { transport = 'stdio' } = settings;
  if (transport !== 'stdio') throw new McpwireError('INVALID_TARGET', `The ${transport} transport needs a URL.`);
  const command = { ...given, env: { ...given.env, ...settings.env }, cwd: settings.cwd ?? given.cwd };
  secrets.addCommand([command.command, ...command.args].slice(command.command.includes('=') ? 0 : 1), command.env);
  const open = async (link: Link): Promise<Transport> =>
    (await import('../transports/stdio/client.ts')).stdioClient(command, link);
  return [{ transport, label: describeCommand(command.command, command.args), open }];
}

async function forUrl(
  url: URL,
  first: NetworkTransport,
  headers: Record<string, string>,
  context: Context,
): Promise<Candidate[]> {
  const { settings, secrets, clock, lifetime } = context;
  const pinned = settings.transport;
  if (pinned !== undefined && !['streamable-http', 'sse', 'websocket'].includes(pinned)) {
    throw new McpwireError('INVALID_TARGET', 'For a URL the transport is streamable-http, sse or websocket.');
  }
  secrets.addUrl(url);
  const { Access, plainHeaders } = await import('../transports/http/client-access.ts');
  // Each URL has its own, because a token is for one endpoint.
  const accessTo = (url: URL): Access =>
    new Access({
      url,
      headers: {
        ...USER_AGENT,
        ...plainHeaders(headers),
        ...(typeof settings.headers === 'object' && plainHeaders(settings.headers)),
      },
      askHeaders: typeof settings.headers === 'function' ? settings.headers : undefined,
      auth: settings.auth,
      tls: settings.tls,
      secrets,
      signal: lifetime.signal,
      offTheClock: (work) => clock.stopDuring(work),
      opening: () => context.opening,
    });

  if ((pinned ?? first) === 'websocket') return [webSocketCandidate(url, accessTo(url), settings.heartbeatMs)];
  if (url.protocol.startsWith('ws'))
    throw new McpwireError('INVALID_TARGET', `The ${pinned} transport needs an http(s) URL.`);
  if (pinned)
    return [pinned === 'sse' ? sseCandidate(url, accessTo(url), Infinity) : streamableCandidate(url, accessTo(url))];

  const both = (url: URL, sseFirst: boolean): Candidate[] => {
    const access = accessTo(url);
    const sse = {
      ...sseCandidate(url, access, FIRST_PATIENCE_MS),
      patient: sseCandidate(url, access, SECOND_PATIENCE_MS),
    };
    return sseFirst ? [sse, streamableCandidate(url, access)] : [streamableCandidate(url, access), sse];
  };
  const usual = url.pathname === '/' ? ['/mcp', '/sse'] : [];
  return [
    ...both(url, first === 'sse'),
    ...usual.flatMap((path) => both(new URL(path + url.search, url), path === '/sse')),
  ];
}

function streamableCandidate(url: URL, access: Access): Candidate {
  async function open(link: Link): Promise<Transport> {
    const { StreamableHttpClient } = await import('../transports/streamable-http/client.ts');
    return new StreamableHttpClient(url, { agent: await access.createAgent(), access, link });
  }
  return { transport: 'streamable-http', label: describeUrl(url), open };
}

function sseCandidate(url: URL, access: Access, patienceMs: number): Candidate {
  async function open(link: Link): Promise<Transport> {
    const { sseClient } = await import('../transports/sse/client.ts');
    return sseClient(url, { agent: await access.createAgent(), access, link }, patienceMs);
  }
  return { transport: 'sse', label: describeUrl(url), open };
}

function webSocketCandidate(url: URL, access: Access, heartbeatMs: number): Candidate {
  const open = async (link: Link): Promise<Transport> =>
    (await import('../transports/websocket/client.ts')).webSocketClient({ url, access, heartbeatMs }, link);
  return { transport: 'websocket', label: describeUrl(url), open };
}
