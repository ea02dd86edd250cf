/** `mcpwire`: the client. */
export { Client } from './client/client.ts';
export { connect } from './client/connect.ts';
export { detectTransport } from './client/detect.ts';
export { McpwireError, RpcError } from './jsonrpc/errors.ts';

export type { TransportName } from './client/detect.ts';
export type * from './client/options.ts';
export type { ErrorCode, Outcome } from './jsonrpc/errors.ts';
export type { Message, Notification, Request, Response } from './jsonrpc/messages.ts';
export type * from './jsonrpc/transport.ts';
export type { ProtocolVersion } from './protocol/revisions.ts';
export type * from './protocol/types.ts';
export type { TlsOptions } from './transports/http/agent.ts';
export type { AuthProvider } from './transports/http/auth-provider.ts';
export type { WireEvent } from './wire/events.ts';
