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
import { tryParseJson } from '../jsonrpc/exact-json.ts';
import { measure, type Measures, type Outline } from '../jsonrpc/measure.ts';
import { faultIn, isId, isObject, isRequest, type Id, type Message, type Response } from '../jsonrpc/messages.ts';
import type { Route } from '../jsonrpc/transport.ts';
import { METHODS } from '../protocol/methods.ts';
import type { Revision } from '../protocol/revisions.ts';
import type { Limits } from './server-limits.ts';
import { SMALL_BYTES, type Hold } from './server-usage.ts';

/** A frame that is refused before it reaches a dispatcher. */
export class Malformed {
  readonly error: RpcError;
  /** Its id, if it was meant as a request. */
  readonly id: Id | undefined;
  /**
   * If it was meant as the response to a request of ours: an error to deliver in its place, so that the request ends.
   */
  readonly substitute: Response | undefined;

  constructor(error: RpcError, { id, isResponse }: Outline = { isResponse: false }) {
    this.error = error;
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

/** About what a request costs beyond its message. */
const REQUEST_BYTES = 2048;

/** `hold` is charged with what the parsed message will cost. */
export function parseFrame(text: string, limits: Limits, hold?: Hold): Frame {
  // Measured before parsing, which would build every level and every value. A short text can be neither deep nor wide.
  const outline = text.length > Math.min(2 * limits.maxDepth, 512) ? measure(text) : undefined;
  const excess = outline && excessIn(outline, limits);
  if (excess) return invalid(excess, outline);
  const textBytes = outline && /[^\0-\xff]/.test(text) ? 2 * text.length : text.length;
  const cost = REQUEST_BYTES + textBytes + (outline?.valueBytes ?? 0);
  const refusal = hold?.setInput(cost);
  if (refusal && cost > SMALL_BYTES) return new Malformed(refusal, outline);

  const value = tryParseJson(text);
  if (value === undefined)
    return new Malformed(new RpcError(PARSE_ERROR, 'Parse error: the message is not valid JSON.'));
  if (!Array.isArray(value)) {
    const message = toMessage(value);
    // A response or a cancellation lets a call end and free its memory, so it is taken past the caller's limit too.
    const refused = refusal && !(message instanceof Malformed) && isRequest(message);
    return refused ? new Malformed(refusal, { id: message.id, isResponse: false }) : message;
  }
  if (value.length === 0 || value.length > limits.maxInFlight) return invalid(batchSize(limits));
  return refusal ? new Malformed(refusal) : value.map(toBatchMember);
}

function excessIn({ depth, members, valueBytes }: Measures, limits: Limits): string | undefined {
  const { maxDepth, maxInFlight, maxCallerBytes } = limits;
  if (depth > maxDepth) return `The message nests deeper than ${maxDepth} levels (maxDepth).`;
  if (members > maxInFlight) return batchSize(limits);
  if (valueBytes <= maxCallerBytes) return undefined;
  return `The message has so many values that it would take more than ${maxCallerBytes} bytes (maxCallerBytes).`;
}

function batchSize({ maxInFlight }: Limits): string {
  return `A batch must hold from 1 to ${maxInFlight} messages (maxInFlight).`;
}

function invalid(reason: string, outline?: Outline): Malformed {
  return new Malformed(new RpcError(INVALID_REQUEST, reason), outline);
}

/** `start` is as much of the message as was kept. */
export function tooLarge(maxBytes: number, start = ''): Malformed {
  return invalid(`The message is larger than ${maxBytes} bytes (maxMessageBytes).`, measure(start));
}

/** Only one revision has batches. */
export function batchRefused(): Malformed {
  return invalid('Batches are not accepted under this protocol version.');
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

function toMessage(value: unknown): Message | Malformed {
  // Serialisers in Go, Java and C# write null for what is absent.
  if (isObject(value) && value.params === null) delete value.params;
  const fault = faultIn(value);
  if (!fault) return value as Message;
  const fields = isObject(value) ? value : {};
  const isResponse = !('method' in fields) && ('result' in fields || 'error' in fields);
  return invalid(`Invalid request: ${fault}.`, { id: fields.id, isResponse });
}

function toBatchMember(value: unknown): Message | Malformed {
  const member = toMessage(value);
  if (!('method' in member) || !METHODS.get(member.method)?.opening) return member;
  const id = 'id' in member ? member.id : undefined;
  return invalid(`${member.method} cannot be part of a batch.`, { id, isResponse: false });
}
