/** Where `agentTokens` keeps its agents: the contract of a store, and a store in memory. */

export interface Agent {
  readonly name: string;
  readonly scopes: readonly string[];
  /** Milliseconds since the epoch, as is `expiresAt`. */
  readonly issuedAt: number;
  readonly expiresAt?: number;
}

export interface AgentRecord extends Agent {
  /** SHA-256 of the token, in hex. A token has 256 random bits, so a slow or salted hash would add nothing. */
  readonly hash: string;
}

/** Several processes may use one store at once. A record never changes: it is added, and later removed. */
export interface AgentStore {
  /** Stores the record durably, or returns false because its name is taken. */
  add(record: AgentRecord): Promise<boolean>;
  get(name: string): Promise<AgentRecord | undefined>;
  /** Returns false if there was no such agent. */
  remove(name: string): Promise<boolean>;
  names(): Promise<string[]>;
  /**
   * Calls `onRemoved(name)` within half a second of a removal by any process, until the returned function is called.
   * When removals may have been missed, as when a connection is lost and again when it is back, it calls `onRemoved()`.
   */
  watch(onRemoved: (name?: string) => void): () => void;
}

export function memoryAgentStore(): AgentStore {
  const records = new Map<string, AgentRecord>();
  const watchers = new Set<(name: string) => void>();
  return {
    async add(record) {
      if (records.has(record.name)) return false;
      records.set(record.name, record);
      return true;
    },
    get: async (name) => records.get(name),
    async remove(name) {
      if (!records.delete(name)) return false;
      for (const onRemoved of watchers) onRemoved(name);
      return true;
    },
    names: async () => [...records.keys()],
    watch(onRemoved) {
      watchers.add(onRemoved);
      return () => void watchers.delete(onRemoved);
    },
  };
}
