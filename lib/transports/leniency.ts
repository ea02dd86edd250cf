/**
 * Every fault in a server's framing and HTTP that the client ends forgive, so that the transports themselves read as
 * the specification does. The rule: accept what is unambiguous, and say so. Faults of meaning are forgiven in
 * `client/leniency.ts`.
 */
import { INTERNAL_ERROR, INVALID_PARAMS, McpwireError, METHOD_NOT_FOUND } from '../jsonrpc/errors.ts';
import { faultIn, isId, isObject } from '../jsonrpc/messages.ts';
import type { ErrorResponse, Id, JsonObject, Message } from '../jsonrpc/messages.ts';
import type { Link } from './link.ts';

/** The messages in a line, frame, body or event. Banners and logs are skipped. */
export function readMessages(text: string, link: Link): Message[] {
  const value = parseJson(text);
  if (faultIn(value) === undefined) return [value as Message];

  const messages = [value].flat().flatMap((member) => salvage(member, link) ?? []);
  if (messages.length === 0) link.skipped(text);
  else if (Array.isArray(value) && !link.revision?.batches)
    link.forgive('sent a batch, which this revision does not have');
  return messages;
}

function parseJson(text: string): unknown {
  try {
    // A byte order mark is not JSON, though some servers write one.
    return JSON.parse(text.trimStart());
  } catch {
    return undefined;
  }
}

function salvage(value: unknown, link: Link): Message | undefined {
  const fault = faultIn(value);
  if (fault === undefined) return value as Message;
  // A JSON log line may well have an `id`, a `method` or an `error`, but hardly these together.
  if (!isObject(value) || !('jsonrpc' in value || (isId(value.id) && isObject(value.result ?? value.error)))) return;

  const mended = mend(value);
  if (faultIn(mended) === undefined) {
    link.forgive(`sent a malformed message (${fault})`);
    return mended as unknown as Message;
  }
  if (isId(value.id) && !('method' in value)) {
    const malformed = `The response is malformed: ${fault}.`;
    link.lose(new McpwireError('INVALID_RESPONSE', malformed, { outcome: 'unknown' }), value.id);
  }
  return undefined;
}

/** Serializers write absent fields as null, and hand-written servers forget `jsonrpc` or send an error as bare text. */
function mend(value: JsonObject): JsonObject {
  const mended = Object.fromEntries(Object.entries(value).filter(([, member]) => member !== null));
  if (value.result === null && !mended.error && !mended.method) mended.result = {};
  if (typeof mended.error === 'string') mended.error = { code: INTERNAL_ERROR, message: mended.error };
  return { ...mended, jsonrpc: '2.0' };
}

/** Whether a body is worth reading, whatever its media type says. A web page or an "Accepted" is not. */
export function mayHoldMessage(body: string | undefined): body is string {
  return body !== undefined && (body.includes('"jsonrpc"') || body.includes('"result"'));
}

/** The id of a response too large to read, if its start gives it away. */
export function idAtStart(start: string): Id | undefined {
  const id = /^\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*(\d+)\s*,\s*"(?:result|error|jsonrpc)"/.exec(
    start,
  )?.[1];
  return id === undefined ? undefined : Number(id);
}

/** The JSON-RPC error in the body of a refused POST. It judges that POST, whatever id it carries. */
export function errorInBody(body: string): ErrorResponse | undefined {
  const value = parseJson(body);
  if (!isObject(value) || faultIn(value) !== undefined) return undefined;
  return 'error' in value ? (value as unknown as ErrorResponse) : undefined;
}

/**
 * Whether a refusal says that the session is gone. That is a 404, but many servers answer 400 and blame the session
 * in words. A request that ran and failed must not pass for one, or it would be sent again.
 */
export function blamesSession(status: number, body: string, id?: Id): boolean {
  const response = errorInBody(body);
  const code = id !== undefined && response?.id === id ? response.error.code : undefined;
  const saysSo = /session|not initiali[sz]ed/i.test(body);
  if (status === 404) return code === undefined || (saysSo && code !== METHOD_NOT_FOUND && code !== INVALID_PARAMS);
  return (status === 400 || status === 410) && saysSo && code !== INVALID_PARAMS && code !== INTERNAL_ERROR;
}

/** The server selected no WebSocket subprotocol, which `ws` would refuse. It is only a convention. */
export function assumeSubprotocol(headers: Record<string, unknown>, subprotocol: string): void {
  headers['sec-websocket-protocol'] ??= subprotocol;
}
