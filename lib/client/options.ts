/** What a caller gives to the client and hears from it. */
import type { Transport } from '../jsonrpc/transport.ts';
import type { ProtocolVersion } from '../protocol/revisions.ts';
import type * as mcp from '../protocol/types.ts';
import type { TlsOptions } from '../transports/http/agent.ts';
import type { AuthProvider } from '../transports/http/auth-provider.ts';
import type { WireEvent } from '../wire/events.ts';
import type { TransportName } from './detect.ts';

/** One entry of a host's `mcpServers`. */
export type ServerEntry =
  | { command: string; args?: readonly string[]; env?: Record<string, string>; cwd?: string; type?: string }
  /** `type` names the transport to try first: `http` (or `streamable-http`), `sse` or `ws`. */
  | { url: string; headers?: Record<string, string>; type?: string };

export type Target = string | URL | ServerEntry | (() => Transport);

/** An object, or the pairs of a `Headers` or a `Map`. */
type GivenHeaders = Record<string, string> | Iterable<readonly [string, string]>;

export interface ConnectOptions {
  /** Pins the transport; nothing else is tried. */
  transport?: TransportName;
  /** Pins the revision; nothing else is tried. */
  protocolVersion?: ProtocolVersion;
  /** A function is asked before each request. */
  headers?: GivenHeaders | (() => GivenHeaders | Promise<GivenHeaders>);
  /** A bearer token, or a provider from `mcpwire/auth`. */
  auth?: string | AuthProvider;
  tls?: TlsOptions;
  /** Merged over a safe base; the host's other variables stay out. */
  env?: Record<string, string | undefined>;
  cwd?: string;
  /** For each request; progress restarts it. Default: 60 s. */
  timeoutMs?: number;
  /** For each request, whatever its progress. Default: 1 hour. */
  maxTotalMs?: number;
  /** For all of `connect`. Default: 60 s. */
  connectTimeoutMs?: number;
  /** How often a WebSocket or an idle HTTP+SSE server is pinged, and how long it may then stay silent. Default: 15 s. */
  heartbeatMs?: number;
  /** Default: 64 MiB. */
  maxMessageBytes?: number;
  reconnect?: boolean | ReconnectOptions;
  onElicit?: (request: mcp.ElicitRequest, context: AskContext) => mcp.ElicitResult | Promise<mcp.ElicitResult>;
  onSample?: (request: mcp.SampleRequest, context: AskContext) => mcp.SampleResult | Promise<mcp.SampleResult>;
  roots?: readonly mcp.Root[] | (() => readonly mcp.Root[] | Promise<readonly mcp.Root[]>);
  /** Merged over what the three above declare: for URL elicitation, sampling with tools, and extensions. */
  capabilities?: mcp.ClientCapabilities;
  observe?: (event: WireEvent) => void;
  clientInfo?: mcp.Implementation;
  /** Aborts `connect`. It has no effect once `connect` has resolved. */
  signal?: AbortSignal;
}

export interface ReconnectOptions {
  /** The first wait; each later one doubles. Default: 100 ms. */
  initialDelayMs?: number;
  /** Default: 10 s. */
  maxDelayMs?: number;
  /** Failures in a row before the client closes. Default: 5 for a process, no end for a network. */
  maxAttempts?: number;
}

export interface AskContext {
  /** Aborts when the answer is no longer wanted. */
  readonly signal: AbortSignal;
}

export interface RequestOptions {
  signal?: AbortSignal;
  timeoutMs?: number;
  maxTotalMs?: number;
  onProgress?: (progress: mcp.Progress) => void;
}

export interface CallOptions extends RequestOptions {
  /** Running it twice does no harm, so it may be sent again when its outcome is unknown. */
  idempotent?: boolean;
}

export type ClientState = 'connected' | 'reconnecting' | 'closed';

export interface Warning {
  /**
   * `NOTIFICATIONS_MISSED`: there was a gap, so read again whatever you follow. `PEER_FAULT`: the server broke a rule
   * and was forgiven. `URL_FALLBACK`: another URL than the one given worked. `BACKGROUND_FAILURE`: something that nobody
   * awaits went wrong, such as a reconnect or a listener.
   */
  code: 'NOTIFICATIONS_MISSED' | 'PEER_FAULT' | 'URL_FALLBACK' | 'BACKGROUND_FAILURE';
  message: string;
}

/** Each event's arguments. */
export interface ClientEvents {
  notification: [notification: { method: string; params?: Record<string, unknown> }];
  toolsChanged: [tools: mcp.Tool[]];
  /** `cause` is what broke the connection, when something did. */
  state: [state: ClientState, cause?: Error];
  stderr: [line: string];
  warning: [warning: Warning];
}
