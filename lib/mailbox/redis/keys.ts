/** The mailbox's keys in Redis, format version 1. An agent's name has no ":", so no two keys can be confused. */

export const VERSION = '1';

const PREFIX = `mcpwire:mailbox:v${VERSION}`;

export const KEYS = {
  /** String: the version. It is the one key that every version shares, so a release knows when it is too old. */
  format: 'mcpwire:mailbox:format',
  /** Hash: an agent's record as JSON, by its name. */
  agents: `${PREFIX}:agents`,
  /** List: the latest revocations, newest first, each as `<uuid> <name>`. */
  revoked: `${PREFIX}:revoked`,
  /** Sorted set: the ids that wait, scored in the order they came. */
  inbox: (agent: string): string => `${PREFIX}:inbox:${agent}`,
  /** Hash: those messages as JSON, by id. */
  mail: (agent: string): string => `${PREFIX}:mail:${agent}`,
  /** String that expires: the id of the message sent with this key. */
  sent: (key: string): string => `${PREFIX}:key:${key}`,
};

const QUOTA = 'mcpwire:mailbox:quota:v1';

/** The senders' quotas, a format of its own at version 1. 0.1.0 does not know these keys. */
export const QUOTA_KEYS = {
  /** Hash: the sender's waiting `bytes`, its messages in each inbox as `to:<name>`, and a `cursor` into `sent`. */
  used: (sender: string): string => `${QUOTA}:used:${sender}`,
  /** Hash: each message that is counted, by id, as `<bytes> <recipient>`. */
  sent: (sender: string): string => `${QUOTA}:sent:${sender}`,
  /** Hash: the sender of each counted message in an inbox, by id. */
  senders: (recipient: string): string => `${QUOTA}:senders:${recipient}`,
  /** String that expires: how many keys the sender has used. */
  keys: (sender: string): string => `${QUOTA}:keys:${sender}`,
};
