/** Reading an HTTP request, for both HTTP transports: its `Accept` and version headers, its body, and its scopes. */
import { Incoming, runHandler } from '../../jsonrpc/dispatcher.ts';
import { isRequest, type Message, type Response } from '../../jsonrpc/messages.ts';
import { isInsufficientScope, unavailable } from '../../protocol/refusals.ts';
import { findRevision, HEADERLESS_REVISION, type Revision } from '../../protocol/revisions.ts';
import { ByteCollector, decodeUtf8, encodeUtf8 } from '../../wire/bytes.ts';
import { JSON_TYPE, mediaType } from '../../wire/header-values.ts';
import { NO_ROUTE, tooLarge } from '../server-frames.ts';
import type { Limits } from '../server-limits.ts';
import type { ServerState } from '../server-state.ts';
import { SMALL_BYTES } from '../server-usage.ts';
import type { HttpPort } from './server-port.ts';
import { HttpError, type Reply } from './server-reply.ts';

/** Throws if the messages of a POST may not be handled now. Sets the reply's `challenge` if they may lack a scope. */
export type Admit = (messages: readonly Message[]) => void;

/** Whether the `Accept` header allows a type (RFC 9110, 12.5.1): the most specific range that covers it decides. */
export function accepts(port: HttpPort, type: string): boolean {
  const ranges = port.header('accept')?.split(',');
  if (!ranges?.[0]) return true;
  for (const covering of [type, `${type.slice(0, type.indexOf('/'))}/*`, '*/*']) {
    const range = ranges.find((candidate) => mediaType(candidate) === covering);
    if (range !== undefined) return !/;\s*q=0(\.0*)?\s*(;|$)/i.test(range);
  }
  return false;
}

/** The `MCP-Protocol-Version` header. Some hosts send it twice, which is no fault if both say the same. */
export function protocolVersionHeader(port: HttpPort): string | undefined {
  const header = port.header('mcp-protocol-version');
  if (!header?.includes(',')) return header;
  const versions = new Set(header.split(',').map((version) => version.trim()));
  return versions.size === 1 ? [...versions][0] : header;
}

export function revisionInHeader(port: HttpPort): Revision | undefined {
  return findRevision(protocolVersionHeader(port));
}

/** Refuses a body as soon as it is known to be past a limit. */
export async function readBody(reply: Reply, { maxMessageBytes, maxInFlight }: Limits): Promise<string> {
  const { port, hold } = reply;
  const type = mediaType(port.header('content-type'));
  if (type !== JSON_TYPE && type !== '') throw new HttpError(415, `Content-Type must be ${JSON_TYPE}.`);
  const text = port.bodyText();
  if (text === undefined && (port.header('content-encoding') ?? 'identity') !== 'identity') {
    throw new HttpError(415, 'The body must not be compressed.', { 'accept-encoding': 'identity' });
  }

  const declared = (text === undefined && Number(port.header('content-length'))) || 0;
  let reserved = 0;
  function reserve(bytes: number): void {
    if (bytes > maxMessageBytes) throw new HttpError(413, tooLarge(maxMessageBytes).error);
    if (bytes <= reserved) return;
    const refusal = hold.setInput(bytes);
    if (refusal) throw refusal;
    // A large body may take long to arrive, and meanwhile counts as a request in flight.
    if (reserved <= SMALL_BYTES && bytes > SMALL_BYTES && !hold.addRequest()) {
      throw unavailable(`More than ${maxInFlight} requests are in flight (maxInFlight).`);
    }
    reserved = bytes;
  }

  const body = new ByteCollector(declared);
  function take(chunk: Uint8Array): void {
    // A small body that comes whole is counted only once it is parsed, since a cancellation is taken past any limit.
    if (chunk.length !== declared || declared > SMALL_BYTES) reserve(body.length + chunk.length);
    body.add(chunk);
  }
  if (declared > Math.min(SMALL_BYTES, maxMessageBytes)) reserve(declared);
  try {
    if (text === undefined) await port.readBody(take);
    else take(encodeUtf8(text));
    return decodeUtf8(body.take());
  } finally {
    body.take();
    if (reserved > SMALL_BYTES) hold.removeRequest();
  }
}

/**
 * Throws the reply's challenge if a request lacks a scope. This is for a POST whose status cannot wait for its
 * responses: a batch, or any POST of HTTP+SSE. The request is handled ahead and alone, so that middleware sees it. If
 * middleware ends it in another way, the response is returned. What the caller cannot see takes the ordinary path.
 */
export async function challengeAhead(
  server: ServerState,
  reply: Reply,
  messages: readonly Message[],
): Promise<Response | undefined> {
  const { principal, port, challenge } = reply;
  const caller = {
    route: NO_ROUTE,
    principal,
    headers: reply,
    revision: revisionInHeader(port) ?? HEADERLESS_REVISION,
  };
  let response: Response | undefined;
  for (const request of messages.filter(isRequest)) {
    if (server.scopesFor(request).every((scope) => principal?.scopes.includes(scope))) continue;
    const incoming = new Incoming(caller);
    // Whatever fails here fails again when the request is handled, and is answered there.
    if (await server.isHidden(request, incoming).catch(() => false)) continue;
    response = await runHandler(server.handleRequest, request, incoming);
    if (challenge && response && isInsufficientScope(response)) throw challenge;
  }
  return response;
}
