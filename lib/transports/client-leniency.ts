/**
 * Every fault in a server's framing and HTTP that the client ends forgive, so that the transports themselves read as
 * the specification does. The rule: accept what is unambiguous, and say so. Faults of meaning are forgiven in
 * `client/leniency.ts`.
 */
import { INTERNAL_ERROR, INVALID_PARAMS, McpwireError, METHOD_NOT_FOUND } from '../jsonrpc/errors.ts';
import { faultIn, isId, isObject, isResponse } from '../jsonrpc/messages.ts';
import type { ErrorResponse, Id, JsonObject, Message, Response } from '../jsonrpc/messages.ts';
import type { Head } from './http/send.ts';
import type { Link } from './client-link.ts';

/** The messages in a line, frame, body or event. Banners and logs are skipped. */
export function readMessages(text: string, link: Link): Message[] {
  const value = parseJson(text);
  if (faultIn(value) === undefined) return [value as Message];

  if (value === undefined) return salvageText(text, link);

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

/** Output with no line break of its own lands in front of the next response, and Python writes NaN, which is not JSON. */
function salvageText(text: string, link: Link): Message[] {
  const start = text.indexOf('{');
  const response = start > 0 ? responseIn(text.slice(start)) : undefined;
  link.skipped(response ? text.slice(0, start) : text);
  if (response) return isId(response.id) && link.awaits(response.id) ? [response] : [];
  const id = idOfResponse(text, text);
  if (id !== undefined) link.lose(malformed('it is not JSON'), id);
  return [];
}

function malformed(fault: string): McpwireError {
  return new McpwireError('INVALID_RESPONSE', `The response is malformed: ${fault}.`, { outcome: 'unknown' });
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
  if (isId(value.id) && !('method' in value)) link.lose(malformed(fault), value.id);
  return undefined;
}

/** Serializers write null for what is absent and [] for {}. Hand-written servers forget `jsonrpc`, or send an error as text. */
function mend(value: JsonObject): JsonObject {
  const mended = Object.fromEntries(Object.entries(value).filter(([, member]) => member !== null));
  if (value.result === null && !mended.error && !mended.method) mended.result = {};
  for (const field of ['params', 'result'])
    if (Array.isArray(mended[field]) && !mended[field].length) mended[field] = {};
  if (typeof mended.error === 'string') mended.error = { code: INTERNAL_ERROR, message: mended.error };
  return { ...mended, jsonrpc: '2.0' };
}

/** Whether a body is worth reading, whatever its media type says. A web page or an "Accepted" is not. */
export function mayHoldMessage(body: string | undefined): body is string {
  return body !== undefined && (body.includes('"jsonrpc"') || body.includes('"result"'));
}

const ID_FIRST =
  /^\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*(\d+)\s*,\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"(?:result|error)"/;
const RESULT_FIRST = /^\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"(?:result|error)"/;
const ID_LAST = /"jsonrpc"\s*:\s*"2\.0"\s*,\s*"id"\s*:\s*(\d+)\s*\}\s*$/;

/** The id of a response that cannot be read, being too large or not JSON, if its start or its end gives it away. */
export function idOfResponse(start: string, end = ''): Id | undefined {
  const id = (idComesLast(start) ? ID_LAST.exec(end.slice(-100)) : ID_FIRST.exec(start))?.[1];
  return id === undefined ? undefined : Number(id);
}

export function idComesLast(start: string): boolean {
  return RESULT_FIRST.test(start);
}

/**
 * The response that a text is the whole of. Such a text is taken from a stream that ends without its last blank line,
 * and from the body of a refused POST, which it judges whatever id it carries.
 */
export function responseIn(text: string): Response | undefined {
  const value = parseJson(text);
  return faultIn(value) === undefined && isResponse(value as Message) ? (value as Response) : undefined;
}

export function errorInBody(body: string): ErrorResponse | undefined {
  const response = responseIn(body);
  return response && 'error' in response ? response : undefined;
}

/** In the answer to one POST, an error that names no request of ours (null, "server-error") is about that POST's. */
export function attributeError(message: Message, id: Id): void {
  if (isResponse(message) && 'error' in message && typeof message.id !== 'number') message.id = id;
}

/** Words that can only be about MCP's session, and not about a tool's own, such as a browser's. */
const SESSION_UNKNOWN = new RegExp(
  [
    '(^|[":] ?|mcp )session (\\S+ ){0,3}(not (found|exist)|expired|terminated|unknown|invalid|required)',
    '(invalid|unknown|expired|missing|no (valid|active|such)) (mcp )?session\\b',
    'mcp-session-id|(server|session) not initiali[sz]ed',
  ].join('|'),
  'i',
);

/**
 * Whether a refusal says that the session is gone. That is a 404, but servers also answer 400, 401, 410 or a 5xx, and
 * blame the session in words. A request that ran and failed must not pass for one, or it would be sent again.
 */
export function blamesSession({ status, headers, body = '' }: Head & { body: string | undefined }, id?: Id): boolean {
  const response = responseIn(body);
  if (response && 'result' in response) return false;
  if (status === 401) return headers['www-authenticate'] === undefined && /session not found/i.test(body);
  if (response && id !== undefined && response.id === id) {
    const { code, message } = response.error;
    const ran = [METHOD_NOT_FOUND, INVALID_PARAMS].includes(code) || (status === 400 && code === INTERNAL_ERROR);
    return !ran && [400, 404, 410].includes(status) && SESSION_UNKNOWN.test(message);
  }
  if (status === 400 || status === 410) return /session|not initiali[sz]ed/i.test(body);
  return status === 404 || ((status === 500 || status === 503) && SESSION_UNKNOWN.test(body));
}

/** The server selected no WebSocket subprotocol, which `ws` would refuse. It is only a convention. */
export function assumeSubprotocol(headers: Record<string, unknown>, subprotocol: string): void {
  headers['sec-websocket-protocol'] ??= subprotocol;
}
