/**
 * The mailbox's rules, whatever stores the mail.
 *
 *   send   ->  stored durably  ->  recipient notified  ->  its id
 *   fetch  ->  the oldest messages; if there are none, it may wait for a notification
 *   ack    ->  deleted
 *
 * A notification only says that the inbox should be read. The mail is stored before it, and stays there until
 * acknowledged.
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
export class CallerError extends Error {}

export interface OutgoingMessage {
  readonly to: string;
  readonly body: string;
  readonly key?: string | undefined;
  readonly replyTo?: string | undefined;
}

export interface DeliveryOptions {
  readonly mail: MailStore;
  readonly agents: AgentTokens;
  /** Carries notifications to waiting fetches, on any replica. */
  readonly bus: Pick<Store, 'publish' | 'subscribe'>;
  /** Notifies the clients that subscribe to an agent's inbox. */
  readonly onMail: (agent: string) => Promise<void>;
  readonly onError: (error: unknown) => void;
}

const topicOf = (agent: string): string => `mailbox:${agent}`;

export class Delivery {
  readonly #options: DeliveryOptions;
  readonly #waitingFetches = new Set<() => void>();
  #closing = false;

  constructor(options: DeliveryOptions) {
    this.#options = options;
  }

  async send(from: string, { to, body, key: givenKey, replyTo }: OutgoingMessage): Promise<string> {
    const { mail, agents } = this.#options;
    const bytes = Buffer.byteLength(body);
    if (bytes > MAX_BODY_BYTES) {
      throw new CallerError(`The body has ${bytes} bytes, over the limit of 1 MiB (${MAX_BODY_BYTES} bytes of UTF-8).`);
    }
    const key = givenKey === undefined ? undefined : storedKey(from, givenKey);
    if (!(await agents.get(to))) {
      // A send that succeeded stays safe to repeat after its recipient is revoked.
      const id = key && (await mail.idOf(key));
      if (id) return id;
      throw new CallerError(`Unknown recipient: there is no agent named ${JSON.stringify(to)}. See list_agents.`);
    }

    // Ids in time order fill an index from one end, where random ones would touch a new page each.
    const message = { id: timeOrderedId(), from, body, replyTo, sentAt: new Date().toISOString() };
    const receipt = await mail.add(to, message, key);
    if (receipt === 'inbox-full') {
      throw new CallerError(
        `The inbox of "${to}" is full: ${MAX_WAITING.toLocaleString('en')} messages wait to be acknowledged.`,
      );
    }
    // A repeated send notifies too, since the replica that stored the message may have stopped before it notified.
    if (receipt.waiting) this.#notify(to);
    return receipt.id;
  }

  peek(agent: string, limit: number): Promise<Message[]> {
    return this.#options.mail.oldest(agent, Math.min(limit, MAX_FETCHED), MAX_FETCHED_BYTES);
  }

  /** As `peek`, but an empty inbox is watched until mail comes, the time is up, or the mailbox closes. */
  async fetch(agent: string, limit: number, waitMs: number, signal: AbortSignal): Promise<Message[]> {
    const waiting = await this.peek(agent, limit);
    if (waiting.length > 0 || waitMs === 0) return waiting;

    let wake = (): void => {};
    let ended = false;
    const end = (): void => {
      ended = true;
      wake();
    };
    // Subscribing comes before looking again, so that no message falls between the two.
    const unsubscribe = await this.#options.bus.subscribe(topicOf(agent), () => wake());
    const timer = setTimeout(end, waitMs);
    signal.addEventListener('abort', end);
    this.#waitingFetches.add(end);
    try {
      for (;;) {
        const woken = new Promise<void>((resolve) => (wake = resolve));
        const messages = await this.peek(agent, limit);
        if (messages.length > 0 || ended || this.#closing || signal.aborted) return messages;
        await woken;
      }
    } finally {
      this.#waitingFetches.delete(end);
      signal.removeEventListener('abort', end);
      clearTimeout(timer);
      unsubscribe();
    }
  }

  async acknowledge(agent: string, ids: readonly string[]): Promise<number> {
    let acknowledged = 0;
    for (let start = 0; start < ids.length; start += IDS_AT_ONCE) {
      acknowledged += await this.#options.mail.remove(agent, ids.slice(start, start + IDS_AT_ONCE));
    }
    return acknowledged;
  }

  /** Lets every waiting fetch answer now, rather than be cut off by the shutdown. */
  stopWaiting(): void {
    this.#closing = true;
    for (const end of this.#waitingFetches) end();
  }

  #notify(agent: string): void {
    const { bus, onMail, onError } = this.#options;
    Promise.all([bus.publish(topicOf(agent), ''), onMail(agent)]).catch(onError);
  }
}
