/**
 * The mailbox's rules, whatever stores the mail.
 *
 *   send   ->  stored durably  ->  announced  ->  its id
 *   fetch  ->  the oldest that wait; with none, it may wait for an announcement
 *   ack    ->  gone
 *
 * An announcement is only a hint to look. The mail is in the store before it, and stays there until acknowledged.
 */
import { v7 as timeOrderedId } from 'uuid';
import type { AgentTokens } from '../auth/index.ts';
import type { Store } from '../store/contract.ts';
import { MAX_WAITING, storedKey } from './storage.ts';
import type { MailStore, Message } from './storage.ts';

const MAX_BODY_BYTES = 1024 * 1024;
const MAX_FETCHED = 10_000;
/** A result holds its messages twice, as text and as structure, and must stay within what clients accept. */
const MAX_FETCHED_BYTES = 4 * 1024 * 1024;
/** So that one long acknowledgment holds up no other agent. */
const IDS_AT_ONCE = 1000;

/** The caller asked for what the rules do not allow. Nothing is wrong with the mailbox. */
export class Refusal extends Error {}

export interface Letter {
  readonly to: string;
  readonly body: string;
  readonly key?: string | undefined;
  readonly replyTo?: string | undefined;
}

export interface PostOfficeParts {
  readonly mail: MailStore;
  readonly agents: AgentTokens;
  /** Carries announcements to fetches that wait, on any replica. */
  readonly bus: Pick<Store, 'publish' | 'subscribe'>;
  /** Tells an agent's subscribers. */
  readonly onMail: (agent: string) => Promise<void>;
  readonly onError: (error: unknown) => void;
}

const topicOf = (agent: string): string => `mailbox:${agent}`;

export class PostOffice {
  readonly #parts: PostOfficeParts;
  readonly #waits = new Set<() => void>();
  #closing = false;

  constructor(parts: PostOfficeParts) {
    this.#parts = parts;
  }

  async send(from: string, { to, body, key: givenKey, replyTo }: Letter): Promise<string> {
    const { mail, agents } = this.#parts;
    const bytes = Buffer.byteLength(body);
    if (bytes > MAX_BODY_BYTES) {
      throw new Refusal(`The body has ${bytes} bytes, over the limit of 1 MiB (${MAX_BODY_BYTES} bytes of UTF-8).`);
    }
    const key = givenKey === undefined ? undefined : storedKey(from, givenKey);
    if (!(await agents.get(to))) {
      // A send that succeeded stays safe to repeat after its recipient is revoked.
      const id = key && (await mail.idOf(key));
      if (id) return id;
      throw new Refusal(`Unknown recipient: there is no agent named ${JSON.stringify(to)}. See list_agents.`);
    }

    // Ids in time order fill an index from one end, where random ones would touch a new page each.
    const message = { id: timeOrderedId(), from, body, replyTo, sentAt: new Date().toISOString() };
    const receipt = await mail.add(to, message, key);
    if (receipt === 'inbox-full') {
      throw new Refusal(
        `The inbox of "${to}" is full: ${MAX_WAITING.toLocaleString('en')} messages wait to be acknowledged.`,
      );
    }
    // A repeat announces too, since the replica that stored the first may have died before it could.
    if (receipt.waiting) this.#announce(to);
    return receipt.id;
  }

  peek(agent: string, limit: number): Promise<Message[]> {
    return this.#parts.mail.oldest(agent, Math.min(limit, MAX_FETCHED), MAX_FETCHED_BYTES);
  }

  /** As `peek`, but an empty inbox is watched until mail comes, the time is up, or the mailbox closes. */
  async fetch(agent: string, limit: number, waitMs: number, signal: AbortSignal): Promise<Message[]> {
    const waiting = await this.peek(agent, limit);
    if (waiting.length > 0 || waitMs === 0) return waiting;

    let wake = (): void => {};
    let over = false;
    const end = (): void => {
      over = true;
      wake();
    };
    // Subscribing comes before looking again, so that no message falls between the two.
    const unsubscribe = await this.#parts.bus.subscribe(topicOf(agent), () => wake());
    const timer = setTimeout(end, waitMs);
    signal.addEventListener('abort', end);
    this.#waits.add(end);
    try {
      for (;;) {
        const woken = new Promise<void>((resolve) => (wake = resolve));
        const messages = await this.peek(agent, limit);
        if (messages.length > 0 || over || this.#closing || signal.aborted) return messages;
        await woken;
      }
    } finally {
      this.#waits.delete(end);
      signal.removeEventListener('abort', end);
      clearTimeout(timer);
      unsubscribe();
    }
  }

  async acknowledge(agent: string, ids: readonly string[]): Promise<number> {
    let acknowledged = 0;
    for (let start = 0; start < ids.length; start += IDS_AT_ONCE) {
      acknowledged += await this.#parts.mail.remove(agent, ids.slice(start, start + IDS_AT_ONCE));
    }
    return acknowledged;
  }

  /** Lets every fetch that waits answer now, rather than be cut off by the shutdown. */
  stopWaiting(): void {
    this.#closing = true;
    for (const end of this.#waits) end();
  }

  #announce(agent: string): void {
    const { bus, onMail, onError } = this.#parts;
    Promise.all([bus.publish(topicOf(agent), ''), onMail(agent)]).catch(onError);
  }
}
