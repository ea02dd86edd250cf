/** The two places at which a platform can receive the code flow's redirect. */

/** A port that listens for the length of one authorization (RFC 8252, 7.3). */
export interface Loopback {
  readonly redirectUri: string;
  readonly redirected: Promise<URL>;
  /** Tells the waiting browser the outcome, and frees the port. */
  close(outcome: LoginOutcome): Promise<void>;
}

export type LoginOutcome = 'authorized' | 'failed' | 'retrying';

/** The web page in which this code runs. */
export interface Page {
  readonly url: string;
  /** Lasts while the tab is at the issuer. */
  readonly storage: {
    getItem(key: string): string | null;
    setItem(key: string, value: string): void;
    removeItem(key: string): void;
  };
}
