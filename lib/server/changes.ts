/**
 * Change notifications. A change is published on the store's bus under a topic, and whoever watches that topic, on any
 * replica and in either era, passes it on to its client.
 */
import { INVALID_PARAMS, RpcError } from '../jsonrpc/errors.ts';
import type { Topic } from '../protocol/serving.ts';
import type { Store } from '../store/contract.ts';

export const LISTS = ['tools', 'prompts', 'resources'] as const;
export type List = (typeof LISTS)[number];

export function listTopic(list: List): Topic {
  return { name: list, notification: { jsonrpc: '2.0', method: `notifications/${list}/list_changed` } };
}

/** With a principal, the topic of changes that are for its ears alone. */
export function resourceTopic(uri: string, principal?: string): Topic {
  return {
    name: JSON.stringify(['resource', uri, principal]),
    notification: { jsonrpc: '2.0', method: 'notifications/resources/updated', params: { uri } },
  };
}

export function tooManySubscriptions(max: number): RpcError {
  return new RpcError(INVALID_PARAMS, `At most ${max} resources can be subscribed to (maxSubscriptions).`);
}

/** Publishes a server's changes to each store through which it is served: once, however many listeners share it. */
export class Publisher {
  readonly #stores: Store[] = [];
  readonly #changedLists = new Set<List>();
  readonly #report: (error: unknown) => void;

  constructor(report: (error: unknown) => void) {
    this.#report = report;
  }

  attach(store: Store): () => void {
    this.#stores.push(store);
    return () => this.#stores.splice(this.#stores.indexOf(store), 1);
  }

  /** Never rejects: the change has happened, and its author may well not be waiting. */
  async publish({ name, notification }: Topic): Promise<void> {
    const message = JSON.stringify(notification);
    await Promise.all([...new Set(this.#stores)].map((store) => store.publish(name, message).catch(this.#report)));
  }

  /** Changes that are made together are announced once. */
  listChanged(list: List): void {
    if (this.#stores.length === 0 || this.#changedLists.has(list)) return;
    this.#changedLists.add(list);
    queueMicrotask(() => {
      this.#changedLists.delete(list);
      void this.publish(listTopic(list));
    });
  }
}
