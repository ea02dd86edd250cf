/** `mcpwire mailbox`: serves the agent mailbox, and adds, revokes and lists its agents, with or without a server. */
import { once } from 'node:events';
import type { AgentTokens } from '../../auth/index.ts';
import { messageOf } from '../../jsonrpc/errors.ts';
import { DEFAULT_LIMITS, type MailboxLimits } from '../../mailbox/limits.ts';
import type { Storage } from '../../mailbox/storage.ts';
import { MCPWIRE } from '../../version.ts';
import { CommandError, defineCommand, EXIT, UsageError, type Invocation } from '../command.ts';

const DEFAULT_PORT = 8725;

const FLAGS = {
  data: { type: 'string', value: 'DIR', help: 'Keep agents and mail in this folder (default: in your data directory)' },
  redis: { type: 'string', value: 'URL', help: 'Keep them in Redis, which any number of replicas can share' },
  port: { type: 'string', value: 'P', help: `The port to serve on; 0 takes any free one (default: ${DEFAULT_PORT})` },
  host: { type: 'string', value: 'H', help: 'The address to serve on (default: 127.0.0.1)' },
  'allowed-host': { type: 'strings', value: 'NAME', help: 'Another name by which agents reach the server; repeatable' },
  'max-sender-messages': { type: 'string', value: 'N', help: "One sender's messages that may wait in one inbox" },
  'max-sender-bytes': { type: 'string', value: 'N', help: "One sender's bytes that may wait in all inboxes" },
  'max-sender-keys': { type: 'string', value: 'N', help: "One sender's keys in 25 hours" },
  'max-fetches': { type: 'string', value: 'N', help: "One agent's fetches under way" },
  'max-unread-bytes': { type: 'string', value: 'N', help: 'Bytes that one agent has fetched and not yet read' },
  'max-sessions': { type: 'string', value: 'N', help: 'Sessions of all agents' },
  'max-sessions-per-principal': { type: 'string', value: 'N', help: 'Sessions of one agent' },
  json: { type: 'boolean', help: 'Print the result as JSON' },
} as const;

type Call = Invocation<typeof FLAGS>;
type Action = (agents: AgentTokens, name: string, call: Call) => Promise<void>;

const ACTIONS = new Map<string, Action>([
  ['add', add],
  ['revoke', revoke],
  ['list', list],
]);

export const command = defineCommand({
  summary: 'Serve a mailbox through which agents message each other',
  usage: ['[--port P] [--host H]', 'add NAME', 'revoke NAME', 'list'],
  details:
    'With no other word it serves until interrupted, and prints its URL. add makes an agent and prints its bearer ' +
    'token, which cannot be shown again. revoke ends that token within a second, and keeps the mail. add, revoke ' +
    'and list work whether or not a server is running.',
  examples: ['mailbox add planner', 'mailbox --port 8725', 'mailbox --redis redis://127.0.0.1:6379'],
  operands: [0, 2],
  flags: FLAGS,

  async run(call) {
    const use = call.operands.length === 0 ? serving(call) : managing(call);
    const storage = await openStorage(call);
    await use(storage).finally(() => storage.close());
    return EXIT.ok;
  },
});

async function openStorage({ flags: { data, redis } }: Call): Promise<Storage> {
  if (data !== undefined && redis !== undefined) throw new UsageError('Give either --data or --redis, not both.');
  // An unset shell variable must not turn into the working directory, or into some other mailbox.
  if (data === '' || redis === '') throw new UsageError(`The value of ${data === '' ? '--data' : '--redis'} is empty.`);
  if (redis !== undefined) {
    const { openRedisStorage } = await import('../../mailbox/redis/storage.ts');
    return openRedisStorage(redis).catch((error: unknown) => {
      throw error instanceof TypeError ? new UsageError(error.message) : error;
    });
  }
  const { defaultFolder, folderStorage } = await import('../../mailbox/folder/storage.ts');
  return folderStorage(data ?? defaultFolder());
}

function serving({ flags, terminal, signal }: Call): (storage: Storage) => Promise<void> {
  const { host, 'allowed-host': allowedHosts } = flags;
  const port = parsePort(flags.port);
  const limits = readLimits(flags);
  const maxSessions = parseLimit(flags, 'max-sessions');
  const maxSessionsPerPrincipal = parseLimit(flags, 'max-sessions-per-principal');
  if (host === '') throw new UsageError('The value of --host is empty.');

  // A full disk or a lost Redis fails every request in the same words.
  let last = { text: '', at: 0 };
  function onWarning(text: string): void {
    if (text === last.text && Date.now() - last.at < 60_000) return;
    last = { text, at: Date.now() };
    terminal.warn(text);
  }
  const onError = (error: unknown): void => onWarning(messageOf(error));

  return async (storage) => {
    const { serveMailbox } = await import('../../mailbox/serve.ts');
    const options = {
      port,
      host,
      allowedHosts,
      limits,
      maxSessions,
      maxSessionsPerPrincipal,
      version: MCPWIRE.version,
      onWarning,
      onError,
    };
    const mailbox = await serveMailbox(storage, options).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== 'EADDRINUSE') throw error;
      throw new CommandError(EXIT.failed, `Port ${port} is in use. Choose another with --port.`);
    });
    if ((host === '0.0.0.0' || host === '::') && allowedHosts.length === 0) {
      terminal.warn('Agents on other machines are refused until --allowed-host gives the name by which they call.');
    }
    if (flags.json) terminal.out.json({ url: mailbox.url }, 0);
    else terminal.out.text(mailbox.url);
    if (!signal.aborted) await once(signal, 'abort');
    await mailbox.close();
  };
}

function parsePort(text = String(DEFAULT_PORT)): number {
  if (/^\d+$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new UsageError('--port takes a number from 0 to 65535.');
}

function readLimits(flags: Call['flags']): MailboxLimits {
  return {
    maxSenderMessages: parseLimit(flags, 'max-sender-messages') ?? DEFAULT_LIMITS.maxSenderMessages,
    maxSenderBytes: parseLimit(flags, 'max-sender-bytes') ?? DEFAULT_LIMITS.maxSenderBytes,
    maxSenderKeys: parseLimit(flags, 'max-sender-keys') ?? DEFAULT_LIMITS.maxSenderKeys,
    maxFetches: parseLimit(flags, 'max-fetches') ?? DEFAULT_LIMITS.maxFetches,
    maxUnreadBytes: parseLimit(flags, 'max-unread-bytes') ?? DEFAULT_LIMITS.maxUnreadBytes,
  };
}

function parseLimit(flags: Call['flags'], flag: Extract<keyof typeof FLAGS, `max-${string}`>): number | undefined {
  const text = flags[flag];
  if (text === undefined) return undefined;
  if (/^[1-9]\d{0,14}$/.test(text)) return Number(text);
  throw new UsageError(`--${flag} takes a whole number, 1 or more, in digits alone.`);
}

function managing(call: Call): (storage: Storage) => Promise<void> {
  const [word = '', name] = call.operands;
  const action = ACTIONS.get(word);
  if (!action) throw new UsageError('After mailbox comes add NAME, revoke NAME, list, or nothing, to serve.');
  if (action === list && name !== undefined) throw new UsageError('list takes no name.');
  if (action !== list && name === undefined) throw new UsageError(`A name is missing: mcpwire mailbox ${word} NAME`);

  return async (storage) => {
    const { agentTokens } = await import('../../auth/verifiers/agent-tokens.ts');
    const agents = agentTokens({ store: storage.agents });
    await action(agents, name ?? '', call).finally(() => agents.close());
  };
}

async function add(agents: AgentTokens, name: string, { flags, terminal }: Call): Promise<void> {
  const token = await agents.issue(name);
  if (flags.json) terminal.out.json({ name, token });
  else terminal.out.line(token);
  if (terminal.out.isTerminal) terminal.err.text(`Give ${name} this bearer token. It cannot be shown again.`, 'dim');
}

async function revoke(agents: AgentTokens, name: string, { flags, terminal }: Call): Promise<void> {
  // The name is not repeated, since a token is easily given in its place.
  if (!(await agents.revoke(name))) {
    throw new CommandError(EXIT.failed, 'There is no agent of that name. See: mcpwire mailbox list');
  }
  if (flags.json) terminal.out.json({ name, revoked: true });
  else terminal.out.text(`Revoked ${name}.`);
}

async function list(agents: AgentTokens, _: string, { flags, terminal }: Call): Promise<void> {
  const names = await agents.list();
  if (flags.json) terminal.out.json(names.map((name) => ({ name })));
  else if (names.length > 0) terminal.out.text(names.join('\n'));
  else terminal.err.text('There are no agents. Make one with: mcpwire mailbox add NAME');
}
