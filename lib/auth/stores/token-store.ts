/** Where an OAuth client keeps its logins: the contract, and its form in memory. */

/** How one authorization server knows this client. */
export interface Registration {
  readonly id: string;
  readonly secret?: string;
  readonly source: 'pre-registered' | 'metadata-document' | 'dynamic';
  /** How the client proves itself at the token endpoint. */
  readonly method: 'none' | 'client_secret_basic' | 'client_secret_post' | 'private_key_jwt';
  readonly redirectUri?: string;
  /** When the secret lapses. Every time in a login is in milliseconds since the epoch. */
  readonly expiresAt?: number;
}

export interface Tokens {
  readonly access: string;
  readonly refresh?: string;
  readonly issuedAt: number;
  readonly expiresAt?: number;
}

export interface LoginKey {
  readonly issuer: string;
  readonly resource: string;
}

/** Plain JSON: all that is held for one resource from one issuer. */
export interface Login extends LoginKey {
  /** The MCP endpoints that named this issuer and resource. The access token is sent to no other. */
  readonly endpoints: readonly string[];
  readonly tokenEndpoint: string;
  readonly revocationEndpoint?: string;
  readonly client: Registration;
  /** All that was asked for, which may be more than was granted. */
  readonly scopes: readonly string[];
  readonly tokens: Tokens;
}

export interface TokenStore {
  list(): Promise<Login[]>;
  /**
   * Replaces one login with what `change` returns, and removes it for undefined. Among all who share the store, one
   * change to a login runs at a time: a refresh happens inside it, and a refresh token may be good for a single use.
   */
  update(key: LoginKey, change: (saved: Login | undefined) => Promise<Login | undefined>): Promise<void>;
}

export function keyText({ issuer, resource }: LoginKey): string {
  return JSON.stringify([issuer, resource]);
}

export function memoryTokenStore(): TokenStore {
  const logins = new Map<string, Login>();
  const turns = new Map<string, Promise<unknown>>();
  return {
    list: async () => [...logins.values()],
    update(key, change) {
      const id = keyText(key);
      const run = async (): Promise<void> => {
        const login = await change(logins.get(id));
        if (login) logins.set(id, login);
        else logins.delete(id);
      };
      const turn = (turns.get(id) ?? Promise.resolve()).then(run, run);
      turns.set(id, turn);
      return turn;
    },
  };
}
