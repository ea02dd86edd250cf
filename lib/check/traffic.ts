/** All that was recorded under one revision, on every connection, as the checks on traffic ask for it. */
import type { Exchange, Frame, Message } from './drivers/exchange.ts';
import { at, objectsIn } from './json.ts';
import type { Json } from './json.ts';
import { META } from './revisions.ts';
import type { Connection } from './connection.ts';

/** A part of a message, with the message as its proof. */
export interface Part {
  value: Json;
  proof: Message;
}

export class Traffic {
  readonly connections: readonly Connection[];
  readonly exchanges: Exchange[];
  readonly frames: Frame[];
  readonly messages: Message[];
  readonly #connectionOf: Map<Message, Connection>;

  constructor(connections: readonly Connection[]) {
    this.connections = connections;
    this.exchanges = connections.flatMap(({ recorder }) => recorder.exchanges);
    this.frames = connections.flatMap(({ recorder }) => recorder.frames);
    this.messages = connections.flatMap(({ recorder }) => recorder.messages);
    this.#connectionOf = new Map(
      connections.flatMap((connection) => connection.recorder.messages.map((each) => [each, connection] as const)),
    );
  }

  /** A response to a notification is at fault for being sent at all, so its form is not judged as well. */
  get responses(): Message[] {
    return this.messages.filter(({ kind, exchange }) => {
      return kind === 'response' && (exchange?.kind !== 'notification' || (exchange.status ?? 200) >= 400);
    });
  }

  get errors(): Message[] {
    return this.responses.filter(({ json }) => json.error !== undefined && json.error !== null);
  }

  get requests(): Message[] {
    return this.messages.filter(({ kind }) => kind === 'request');
  }

  notifications(method?: string): Message[] {
    return this.messages.filter(({ kind, json }) => kind === 'notification' && (!method || json.method === method));
  }

  /** The results of well-formed requests. */
  results(...methods: string[]): Part[] {
    return this.exchanges
      .filter(
        (each) => each.kind === 'request' && each.result && (methods.length === 0 || methods.includes(each.method)),
      )
      .map((each) => ({ value: each.result!, proof: each.response! }));
  }

  /** The results that hold what was asked for. What a probe got for a request that it altered is left to that probe. */
  completed(...methods: string[]): Part[] {
    return this.results(...methods).filter(({ value, proof: { exchange } }) => {
      const opens = this.connections.some(({ opening }) => opening === exchange);
      const interim = value.resultType === 'input_required' || value.resultType === 'task';
      return !interim && (opens || !exchange!.unusual);
    });
  }

  /** The entries of an array in those results. */
  entries(method: string, key: string): Part[] {
    return this.completed(method).flatMap(({ value, proof }) =>
      objectsIn(value[key]).map((each) => ({ value: each, proof })),
    );
  }

  /** The content blocks of tool results and prompts. */
  get content(): Part[] {
    const inPrompts = this.entries('prompts/get', 'messages').flatMap(({ value, proof }) =>
      objectsIn([value.content]).map((block) => ({ value: block, proof })),
    );
    return [...this.entries('tools/call', 'content'), ...inPrompts];
  }

  /** What resources hold, whether read or embedded. */
  get resourceContents(): Part[] {
    const embedded = this.content.flatMap(({ value, proof }) =>
      objectsIn([value.resource]).map((contents) => ({ value: contents, proof })),
    );
    return [...this.entries('resources/read', 'contents'), ...embedded];
  }

  /** The results that ask for input. */
  get interim(): Part[] {
    return this.results().filter(({ value }) => value.resultType === 'input_required');
  }

  /** The params of one kind of notification. Params that are no object are left to the check on that. */
  paramsOf(method: string): Part[] {
    return this.notifications(method).flatMap((proof) =>
      objectsIn([proof.json.params ?? {}]).map((value) => ({ value, proof })),
    );
  }

  connectionOf(message: Message): Connection {
    return this.#connectionOf.get(message)!;
  }
}

/** Progress and log messages are forbidden there by one rule, so the rules on them leave such a message alone. */
export function isOnTaskSubscription({ json, frame }: Message, { recorder }: Connection): boolean {
  const tag = metaOf(json, META.subscription);
  const subscription = tag === undefined ? frame.carrier : recorder.exchanges.find(({ ids }) => ids[0] === tag);
  return at(subscription?.sent, 'params', 'notifications', 'taskIds') !== undefined;
}

export function metaOf(message: unknown, key: string): unknown {
  return at(message, 'params', '_meta', key);
}
