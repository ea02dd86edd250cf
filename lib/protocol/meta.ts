/** The names and numbers that MCP reserves: `_meta` keys (2026-07-28, Basic, "_meta") and error codes. */
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';

export const META = {
  protocolVersion: 'io.modelcontextprotocol/protocolVersion',
  clientInfo: 'io.modelcontextprotocol/clientInfo',
  clientCapabilities: 'io.modelcontextprotocol/clientCapabilities',
  logLevel: 'io.modelcontextprotocol/logLevel',
  serverInfo: 'io.modelcontextprotocol/serverInfo',
  subscriptionId: 'io.modelcontextprotocol/subscriptionId',
} as const;

export const HEADER_MISMATCH = -32020;
export const MISSING_CAPABILITY = -32021;
export const UNSUPPORTED_VERSION = -32022;

/** The `_meta` of some params or of a result. */
export function metaOf(holder: JsonObject | undefined): JsonObject | undefined {
  const meta = holder?._meta;
  return isObject(meta) ? meta : undefined;
}
