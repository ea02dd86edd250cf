/**
 * What each sender has used of its quota, format version 1: two tables beside the mail, which 0.1.0 does not know.
 *
 * Triggers keep the count of waiting mail. They are part of the database, so it stays right even if 0.1.0 serves the
 * folder for a while.
 */
import type { Quota } from '../limits.ts';
import { KEY_LIFE_MS, OVERHEAD_BYTES } from '../storage.ts';
import type { MailDatabase } from './database.ts';

/** The recipient of the row that counts a sender's mail in all inboxes. No agent has this name. */
const ALL = "''";

const senderOf = (row: string): string => `${row}.json ->> 'from'`;
const bytesOf = (row: string): string => `(octet_length(${row}.json) + ${OVERHEAD_BYTES})`;
const count = (row: string, sign: string): string => `
  INSERT INTO quota_v1_mail VALUES
    (${senderOf(row)}, ${row}.recipient, ${sign}1, ${sign}${bytesOf(row)}),
    (${senderOf(row)}, ${ALL}, ${sign}1, ${sign}${bytesOf(row)})
  ON CONFLICT DO UPDATE SET messages = messages + excluded.messages, bytes = bytes + excluded.bytes;`;

const SCHEMA = [
  `CREATE TABLE quota_v1_mail (
    sender    TEXT NOT NULL,
    recipient TEXT NOT NULL,
    messages  INTEGER NOT NULL,
    bytes     INTEGER NOT NULL,
    PRIMARY KEY (sender, recipient)
  ) STRICT, WITHOUT ROWID`,
  `CREATE TABLE quota_v1_keys (
    sender     TEXT PRIMARY KEY,
    keys       INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
  ) STRICT, WITHOUT ROWID`,

  `INSERT INTO quota_v1_mail SELECT ${senderOf('messages')}, recipient, 1, ${bytesOf('messages')} FROM messages WHERE true
  ON CONFLICT DO UPDATE SET messages = messages + 1, bytes = bytes + excluded.bytes`,
  `INSERT INTO quota_v1_mail SELECT sender, ${ALL}, sum(messages), sum(bytes) FROM quota_v1_mail GROUP BY sender`,

  `CREATE TRIGGER quota_v1_sent AFTER INSERT ON messages BEGIN ${count('new', '+')} END`,
  `CREATE TRIGGER quota_v1_acknowledged AFTER DELETE ON messages BEGIN ${count('old', '-')} END`,
  `CREATE TRIGGER quota_v1_emptied AFTER UPDATE ON quota_v1_mail WHEN new.messages = 0 BEGIN
    DELETE FROM quota_v1_mail WHERE sender = new.sender AND recipient = new.recipient;
  END`,
];

/**
 * Within a change: makes the tables if they are missing, and counts the mail that is there. A send does this, and not
 * the start, so that a folder on a full disk still opens and can be emptied.
 */
export function prepareQuota(database: MailDatabase): void {
  if (database.query("SELECT 1 FROM sqlite_schema WHERE name = 'quota_v1_mail'").length > 0) return;
  for (const statement of SCHEMA) database.query(statement);
}

/** The limit that one more message would pass, if any. */
export function passedLimit(
  database: MailDatabase,
  { from, to, bytes, keyed }: { from: string; to: string; bytes: number; keyed: boolean },
  quota: Quota,
): keyof Quota | undefined {
  const [used] = database.query<{ messages: number; bytes: number; keys: number }>(
    `SELECT
      ifnull((SELECT messages FROM quota_v1_mail WHERE sender = ?1 AND recipient = ?2), 0) AS messages,
      ifnull((SELECT bytes FROM quota_v1_mail WHERE sender = ?1 AND recipient = ${ALL}), 0) AS bytes,
      ifnull((SELECT keys FROM quota_v1_keys WHERE sender = ?1 AND expires_at > ?3), 0) AS keys`,
    from,
    to,
    Date.now(),
  );
  if (used!.messages >= quota.maxSenderMessages) return 'maxSenderMessages';
  if (used!.bytes + bytes > quota.maxSenderBytes) return 'maxSenderBytes';
  return keyed && used!.keys >= quota.maxSenderKeys ? 'maxSenderKeys' : undefined;
}

export function countKey(database: MailDatabase, sender: string): void {
  database.query(
    `INSERT INTO quota_v1_keys VALUES (?1, 1, ?2 + ${KEY_LIFE_MS}) ON CONFLICT DO UPDATE SET
      keys = iif(expires_at > ?2, keys + 1, 1),
      expires_at = iif(expires_at > ?2, expires_at, excluded.expires_at)`,
    sender,
    Date.now(),
  );
}
