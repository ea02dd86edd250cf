/**
 * How every server end reads a frame: a line, a WebSocket message or the body of a POST (Basic, "Messages").
 *
 * A server is strict. What is not a message gets -32700 or -32600, with the id at fault wherever that can be read,
 * so that the sender's call fails at once. Nothing here ends a connection.
 */
import {
  encodeResponse,
  errorResponse,
  INVALID_REQUEST,
  McpwireError,
  PARSE_ERROR,
  RpcError,
} from '../jsonrpc/errors.ts';
import { parseJson } from '../jsonrpc/exact-json.ts';
import { faultIn, isId, isObject, type Id, type Message, type Response } from '../jsonrpc/messages.ts';
import type { Route } from '../jsonrpc/transport.ts';
import { METHODS } from '../protocol/methods.ts';
import type { Revision } from '../protocol/revisions.ts';
import type { Limits } from './server-limits.ts';

/** What can be told of a frame that is not, or not wholly, parsed. */
interface Outline {
  id?: unknown;
  isResponse: boolean;
}

export class Malformed {
  readonly error: RpcError;
  /** The request that it was meant to be. */
  readonly id: Id | undefined;
  /** If it was meant to answer a request of ours, an error to deliver in its place, so that nothing waits on. */
  readonly substitute: Response | undefined;

  constructor(code: number, message: string, { id, isResponse }: Outline = { isResponse: false }) {
    this.error = new RpcError(code, message);
    this.id = isId(id) && !isResponse ? id : undefined;
    this.substitute = isId(id) && isResponse ? errorResponse(id, this.error) : undefined;
  }

  response(revision: Revision | undefined): Response {
    return errorResponse(this.id ?? revision?.unreadId, this.error);
  }
}

export type Batch = (Message | Malformed)[];
export type Frame = Message | Malformed | Batch;
/** The response to one request, or those to a batch. */
export type Responses = Response | Response[];
export type Deliver = (message: Message) => Promise<Response | undefined> | undefined;

/** The route of a message that is delivered with no stream for the messages that it might cause. */
export const NO_ROUTE: Route = {
  notify: async () => {},
  call({ method }) {
    throw new McpwireError('UNSUPPORTED', `There is no stream for ${method}.`);
  },
};

export function parseFrame(text: string, { maxDepth, maxInFlight }: Limits): Frame {
  // Measured before parsing, which would build every level. A short text cannot be deep.
  const outline = text.length > 2 * maxDepth ? scan(text) : undefined;
  if (outline && outline.depth > maxDepth) {
    return new Malformed(INVALID_REQUEST, `The message nests deeper than ${maxDepth} levels (maxDepth).`, outline);
  }
  const value = tryParse(text);
  if (value === undefined) return new Malformed(PARSE_ERROR, 'Parse error: the message is not valid JSON.');
  if (!Array.isArray(value)) return toMessage(value);
  if (value.length > 0 && value.length <= maxInFlight) return value.map(toBatchMember);
  return new Malformed(INVALID_REQUEST, `A batch must hold from 1 to ${maxInFlight} messages (maxInFlight).`);
}

/** `start` is as much of the message as was kept. */
export function tooLarge(maxBytes: number, start = ''): Malformed {
  return new Malformed(INVALID_REQUEST, `The message is larger than ${maxBytes} bytes (maxMessageBytes).`, scan(start));
}

/** Only one revision has batches. */
export function batchRefused(): Malformed {
  return new Malformed(INVALID_REQUEST, 'Batches are not accepted under this protocol version.');
}

export function messagesIn(frame: Frame): Message[] {
  return (Array.isArray(frame) ? frame : [frame]).filter((member): member is Message => !(member instanceof Malformed));
}

/** Delivers a frame's messages in order. There is no response to a frame that holds no request. */
export function deliverFrame(frame: Message | Batch, deliver: Deliver): Promise<Responses | undefined> | undefined {
  return Array.isArray(frame) ? deliverBatch(frame, deliver) : deliver(frame);
}

export function encodeResponses(responses: Responses, report: (error: unknown) => void): string {
  if (!Array.isArray(responses)) return encodeResponse(responses, report);
  return `[${responses.map((response) => encodeResponse(response, report)).join(',')}]`;
}

async function deliverBatch(batch: Batch, deliver: Deliver): Promise<Response[] | undefined> {
  const outcomes = await Promise.all(
    batch.map(async (member) =>
      member instanceof Malformed ? errorResponse(member.id ?? null, member.error) : deliver(member),
    ),
  );
  const responses = outcomes.filter((response) => response !== undefined);
  return responses.length > 0 ? responses : undefined;
}

function tryParse(text: string): unknown {
  try {
    return parseJson(text);
  } catch {
    return undefined;
  }
}

function toMessage(value: unknown): Message | Malformed {
  // Serialisers in Go, Java and C# write null for what is absent.
  if (isObject(value) && value.params === null) delete value.params;
  const fault = faultIn(value);
  if (!fault) return value as Message;
  const fields = isObject(value) ? value : {};
  const isResponse = !('method' in fields) && ('result' in fields || 'error' in fields);
  return new Malformed(INVALID_REQUEST, `Invalid request: ${fault}.`, { id: fields.id, isResponse });
}

function toBatchMember(value: unknown): Message | Malformed {
  const member = toMessage(value);
  if (!('method' in member) || !METHODS.get(member.method)?.opening) return member;
  const id = 'id' in member ? member.id : undefined;
  return new Malformed(INVALID_REQUEST, `${member.method} cannot be part of a batch.`, { id, isResponse: false });
}

/** A member of the outermost object that says what the message is, and its value if that could be an id. */
const IDENTIFYING_MEMBER = /"(id|result|error)"\s*:\s*(?:(-?\d+|"(?:[^"\\]|\\.){0,1000}")\s*[,}])?/sy;

/** Walks JSON text without building anything. The text may be cut short. */
function scan(text: string): Outline & { depth: number } {
  const outline: Outline & { depth: number } = { depth: 0, isResponse: false };
  let depth = 0;
  for (let index = 0; index < text.length; index++) {
    const character = text[index];
    if (character === '{' || character === '[') outline.depth = Math.max(outline.depth, ++depth);
    else if (character === '}' || character === ']') depth--;
    else if (character === '"') {
      IDENTIFYING_MEMBER.lastIndex = index;
      const [, name, value] = (depth === 1 && IDENTIFYING_MEMBER.exec(text)) || [];
      if (name === 'id') outline.id = value && tryParse(value);
      else if (name) outline.isResponse = true;
      index = endOfString(text, index);
    }
  }
  return outline;
}

function endOfString(text: string, start: number): number {
  for (let end = text.indexOf('"', start + 1); end !== -1; end = text.indexOf('"', end + 1)) {
    let backslashes = 0;
    while (text[end - 1 - backslashes] === '\\') backslashes++;
    if (backslashes % 2 === 0) return end;
  }
  return text.length;
}
