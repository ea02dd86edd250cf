/**
 * One bearer token per agent, each revocable alone and stored only as a hash.
 *
 *   mcpwire_<name>_<256 random bits in hex>
 *
 * A token names its agent, so verifying is one map lookup and one hash. The store is read the first time an agent is
 * seen, and again only when it reports a removal or a token fails to match.
 */
import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { McpwireError } from '../../jsonrpc/errors.ts';
import type { Principal } from '../../protocol/principal.ts';
import { checkScopes } from '../scopes.ts';
import { memoryAgentStore, type Agent, type AgentRecord, type AgentStore } from './agent-store.ts';

export interface AgentTokens {
  /** Makes an agent and returns its token, which cannot be read again. */
  issue(name: string, options?: { scopes?: readonly string[]; expiresAt?: number }): Promise<string>;
  /** The names of all agents, sorted. */
  list(): Promise<string[]>;
  get(name: string): Promise<Agent | undefined>;
  /** Returns false if there was no such agent. */
  revoke(name: string): Promise<boolean>;
  /** For a server's `verifyToken` option. */
  readonly verify: (token: string) => Promise<Principal>;
  /** Stops watching the store. */
  close(): void;
}

const NAME = /^[A-Za-z0-9][\w.-]{0,63}$/;
const TOKEN = /^mcpwire_([A-Za-z0-9][\w.-]{0,63})_[0-9a-f]{64}$/;

const hashOf = (token: string): Buffer => createHash('sha256').update(token).digest();

export function agentTokens({ store = memoryAgentStore() }: { store?: AgentStore } = {}): AgentTokens {
  const known = new KnownAgents(store);
  return {
    async issue(name, { scopes = [], expiresAt } = {}) {
      checkAgent(name, expiresAt);
      const token = `mcpwire_${name}_${randomBytes(32).toString('hex')}`;
      const record = { name, hash: hashOf(token).toString('hex'), scopes: checkScopes(scopes), issuedAt: Date.now() };
      if (await store.add(expiresAt === undefined ? record : { ...record, expiresAt })) return token;
      throw new McpwireError(
        'INVALID_ARGUMENT',
        `An agent named "${name}" exists. To replace its token, revoke it first.`,
      );
    },

    list: async () => (await store.names()).sort(),

    async get(name) {
      return NAME.test(name) ? (known.peek(name) ?? (await known.read(name)))?.agent : undefined;
    },

    async revoke(name) {
      if (!NAME.test(name) || !(await store.remove(name))) return false;
      await known.recheck(name);
      return true;
    },

    async verify(token) {
      const name = TOKEN.exec(token)?.[1];
      if (name === undefined) throw refusal('is not an agent token');
      const hash = hashOf(token);
      const matching = (entry: Entry | undefined): Entry | undefined =>
        entry && timingSafeEqual(entry.hash, hash) ? entry : undefined;
      // The name may have been issued again a moment ago, so only the store can refuse a token.
      const entry = matching(known.peek(name)) ?? matching(await known.read(name));
      if (!entry) throw refusal('was revoked, or never issued');
      if ((entry.agent.expiresAt ?? Infinity) <= Date.now()) throw refusal('has expired');
      return entry.principal;
    },

    close: () => known.close(),
  };
}

function refusal(cause: string): McpwireError {
  return new McpwireError('UNAUTHORIZED', `The token ${cause}. Ask the server's operator for a new one.`);
}

function checkAgent(name: string, expiresAt: number | undefined): void {
  if (typeof name !== 'string' || !NAME.test(name)) {
    throw new McpwireError(
      'INVALID_ARGUMENT',
      `An agent's name is 1 to 64 ASCII letters, digits, ".", "_" and "-", and starts with a letter or digit.`,
    );
  }
  if (expiresAt !== undefined && !(Number.isFinite(expiresAt) && expiresAt > Date.now())) {
    throw new McpwireError('INVALID_ARGUMENT', 'expiresAt must be a time to come, in milliseconds since the epoch.');
  }
}

interface Entry {
  readonly agent: Agent;
  readonly hash: Buffer;
  readonly principal: Principal;
  readonly revocation: AbortController;
  /** The store may have removed it. Until the store says, the agent's streams stay open but its requests wait. */
  doubted: boolean;
}

/** The agents that this process has met, kept true to the store. */
class KnownAgents {
  readonly #store: AgentStore;
  readonly #entries = new Map<string, Entry>();
  readonly #reads = new Map<string, Promise<Entry | undefined>>();
  /** Names that were reported removed while they were being read: the answer on its way may be too old. */
  readonly #overtaken = new Set<string>();
  #unwatch: (() => void) | undefined;
  #closed = false;

  constructor(store: AgentStore) {
    this.#store = store;
  }

  peek(name: string): Entry | undefined {
    const entry = this.#entries.get(name);
    return entry?.doubted || this.#closed ? undefined : entry;
  }

  read(name: string): Promise<Entry | undefined> {
    if (!this.#closed) this.#unwatch ??= this.#store.watch((removed) => void this.recheck(removed));
    const read = this.#reads.get(name) ?? this.#load(name).finally(() => this.#reads.delete(name));
    this.#reads.set(name, read);
    return read;
  }

  /** Asks the store again about one agent, or about all. */
  async recheck(name?: string): Promise<void> {
    const suspects = name === undefined ? new Set([...this.#entries.keys(), ...this.#reads.keys()]) : [name];
    const doubted: string[] = [];
    for (const suspect of suspects) {
      if (this.#reads.has(suspect)) this.#overtaken.add(suspect);
      const entry = this.#entries.get(suspect);
      if (!entry) continue;
      entry.doubted = true;
      doubted.push(suspect);
    }
    // An entry that cannot be read stays doubted, and the agent's next request meets the error.
    for (const suspect of doubted) await this.read(suspect).catch(() => {});
  }

  close(): void {
    this.#closed = true;
    this.#unwatch?.();
  }

  async #load(name: string): Promise<Entry | undefined> {
    let record = await this.#store.get(name);
    while (this.#overtaken.delete(name)) record = await this.#store.get(name);

    const old = this.#entries.get(name);
    if (old && old.hash.toString('hex') === record?.hash) {
      old.doubted = false;
      return old;
    }
    const entry = record && entryFor(record);
    if (entry) this.#entries.set(name, entry);
    else this.#entries.delete(name);
    old?.revocation.abort();
    return entry;
  }
}

function entryFor({ hash, ...agent }: AgentRecord): Entry {
  const revocation = new AbortController();
  // Each of the agent's open streams listens to this one signal.
  setMaxListeners(0, revocation.signal);
  const principal = { id: agent.name, scopes: agent.scopes, expiresAt: agent.expiresAt, revoked: revocation.signal };
  return { agent, hash: Buffer.from(hash, 'hex'), principal, revocation, doubted: false };
}
