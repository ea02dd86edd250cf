/**
 * Every fault in the meaning of a server's messages that the client forgives. Faults in framing and HTTP are forgiven
 * in `transports/client-leniency.ts`, and the ways to fumble `server/discover` are the subject of `probe.ts`.
 */
import { METHOD_NOT_FOUND, RpcError } from '../jsonrpc/errors.ts';
import { isObject, type Id, type JsonObject } from '../jsonrpc/messages.ts';
import { METHODS } from '../protocol/methods.ts';
import type { CallToolResult, Implementation, ServerCapabilities } from '../protocol/types.ts';
import type { ServerFacts } from './era.ts';

/** Our ids are numbers, and some servers send them back as strings. */
export function ourId(id: Id): Id {
  return String(Number(id)) === id ? Number(id) : id;
}

/** Servers leave out their name or capabilities, or send null for what is absent. */
export function serverFacts(result: JsonObject, serverInfo: unknown): ServerFacts {
  const info = serverInfo ?? result.serverInfo;
  return {
    serverInfo: isObject(info) ? (info as Implementation) : undefined,
    capabilities: isObject(result.capabilities) ? (result.capabilities as ServerCapabilities) : {},
    instructions: typeof result.instructions === 'string' ? result.instructions : undefined,
  };
}

/** A tool with only structured output may leave out `content`. */
export function toolResult(result: JsonObject): CallToolResult {
  result.content ??= [];
  return result as CallToolResult;
}

/** A modern result must say its type, but servers leave it out or send null. */
export function isComplete({ resultType }: JsonObject): boolean {
  return (resultType ?? 'complete') === 'complete';
}

/** Some serializers write an empty list as null. */
export function itemsOf(page: JsonObject, field: string): unknown {
  return page[field] === null ? [] : page[field];
}

/** Only an absent cursor ends a list, but servers also end one with null, or send the same cursor for ever. */
export function nextCursor({ nextCursor }: JsonObject, seen: ReadonlySet<unknown>): unknown {
  return nextCursor === null || seen.has(nextCursor) ? undefined : nextCursor;
}

/**
 * Servers have tools that they forget to declare, so a list is always asked for. One that was neither declared nor
 * implemented is empty, and no capability declares templates.
 */
export function meansEmptyList(error: unknown, method: string, capabilities: ServerCapabilities): boolean {
  const declared = method !== 'resources/templates/list' && capabilities[METHODS.get(method)!.capability!];
  return !declared && error instanceof RpcError && error.code === METHOD_NOT_FOUND;
}
