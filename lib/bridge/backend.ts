/** The seam between the callers' side of the bridge and the servers' side. */
import type { JsonObject, Notification } from '../jsonrpc/messages.ts';
import type { Route } from '../jsonrpc/transport.ts';
import type { Session } from '../protocol/caller.ts';
import type { MirroredParameter } from '../protocol/mirrored.ts';
import type { Revision } from '../protocol/revisions.ts';
import type { Implementation, LogLevel, ServerCapabilities } from '../protocol/types.ts';
import type { RequestContext } from '../server/context.ts';
import { MCPWIRE } from '../version.ts';
import type { UpstreamRequest } from './questions.ts';

/** The bridge's own name, for where it cannot give one upstream's. */
export const BRIDGE_INFO: Implementation = { name: 'mcpwire-bridge', version: MCPWIRE.version };

/** What is offered for a server that has not connected yet. The caller is told when its lists have changed. */
export const ASSUMED_CAPABILITIES: ServerCapabilities = {
  tools: { listChanged: true },
  prompts: { listChanged: true },
  resources: { listChanged: true, subscribe: true },
};

/** What a caller learns from `initialize` or `server/discover`. */
export interface Description {
  readonly serverInfo: Implementation | undefined;
  readonly capabilities: ServerCapabilities;
  readonly instructions: string | undefined;
  /** The other fields of the upstream's own result. */
  readonly rest?: JsonObject;
}

export type Deliver = (notification: Notification) => void;

/** One server (`relay.ts`), or several as one (`several.ts`). Each method rejects with an error that is fit for a caller. */
export interface Backend {
  /** It has a call or a subscription. */
  readonly busy: boolean;
  /** A server that is connected was told the caller's capabilities once and for all. */
  readonly hasLegacyUpstream: boolean;
  describe(caller: Revision): Promise<Description>;
  /** `params` stand for the request's own. */
  request(context: RequestContext, params: JsonObject | undefined): Promise<JsonObject>;
  notify(notification: Notification, from: Session | undefined): Promise<void>;
  /** `atLeast` keeps a level that another caller has set, if it gives more. */
  setLogLevel(level: LogLevel, atLeast: boolean): Promise<void>;
  /** From when this resolves, `Callers.onListChanged` hears of every change. */
  wantLists(): Promise<void>;
  subscribe(context: RequestContext, uri: string, deliver: Deliver): Promise<() => Promise<void>>;
  /** Listens, until `signal` aborts, for what an extension has added to the filter. Gives the part that is honoured. */
  listenForOthers?(context: RequestContext, filter: JsonObject, listener: OtherListener): Promise<JsonObject>;
  /** The arguments of a tool that headers repeat. */
  mirroredBy(tool: string, context: RequestContext): MirroredParameter[] | Promise<MirroredParameter[]>;
  /** Never rejects. */
  close(): Promise<void>;
}

export interface OtherListener {
  readonly signal: AbortSignal;
  readonly deliver: Deliver;
  /** The upstream has ended its listen. */
  onEnd(): void;
}

/** Those who share a backend, as it sees them. */
export interface Callers {
  /** They may be of different principals. */
  readonly shared: boolean;
  /** Present if the backend belongs to one legacy session, which then gets all that belongs to no call. */
  readonly owner: Owner | undefined;
  send(route: Route, notification: Notification): void;
  onListChanged(notification: Notification): void;
  room(): Promise<void> | undefined;
}

export interface Owner {
  readonly deliver: Deliver;
  readonly inputTimeoutMs: number;
  canAnswer(request: UpstreamRequest): boolean;
  ask(request: UpstreamRequest, signal: AbortSignal): Promise<JsonObject>;
}
