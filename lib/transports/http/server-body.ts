/** Reading a POST: its media types, and its body within the limit. */
import type { IncomingMessage } from 'node:http';
import { setImmediate } from 'node:timers/promises';
import type { Limits } from '../../protocol/server-limits.ts';
import { JSON_TYPE, mediaType } from '../../wire/header-values.ts';
import { tooLarge } from '../server-frames.ts';
import { Refusal, type Reply } from './server-reply.ts';

/** How long the rest of a refused body is skipped. Closing on a client that is still sending would lose it the 413. */
const SKIP_MS = 5000;

/** Whether an `Accept` header allows a type (RFC 9110, 12.5.1): the most specific range that covers it decides. */
export function accepts(header: string | undefined, type: string): boolean {
  if (!header) return true;
  const ranges = header.split(',');
  for (const covering of [type, `${type.slice(0, type.indexOf('/'))}/*`, '*/*']) {
    const range = ranges.find((candidate) => mediaType(candidate) === covering);
    if (range !== undefined) return !/;\s*q=0(\.0*)?\s*(;|$)/i.test(range);
  }
  return false;
}

/** The body as text. `parsed` is what a framework's middleware made of it, if one got there first. */
export async function readBody(reply: Reply, { maxMessageBytes }: Limits, parsed: unknown): Promise<string> {
  const { request } = reply;
  const type = mediaType(reply.header('content-type'));
  if (type !== JSON_TYPE && type !== '') throw new Refusal(415, `Content-Type must be ${JSON_TYPE}.`);

  const text = request.readableEnded ? restore(parsed, maxMessageBytes) : await collect(request, maxMessageBytes);
  await endOfTurn();
  if (text !== undefined) return text.startsWith('\uFEFF') ? text.slice(1) : text;
  if (!request.complete) setTimeout(() => request.complete || request.socket.destroy(), SKIP_MS).unref();
  throw new Refusal(413, tooLarge(maxMessageBytes).error);
}

let turn: Promise<void> | undefined;

/** Requests that arrive together go on together, so that their answers leave together. It saves a quarter of a call's time. */
function endOfTurn(): Promise<void> {
  return (turn ??= setImmediate().then(() => (turn = undefined)));
}

/** Resolves undefined as soon as the body is known to be too large. */
function collect(request: IncomingMessage, maxBytes: number): Promise<string | undefined> {
  return new Promise((resolve, reject) => {
    if (request.destroyed) throw new Refusal(400, 'The client has disconnected.');
    if ((request.headers['content-encoding'] ?? 'identity') !== 'identity') {
      throw new Refusal(415, 'The body must not be compressed.', { 'accept-encoding': 'identity' });
    }
    if (Number(request.headers['content-length']) > maxBytes) return resolve(undefined);
    const chunks: Buffer[] = [];
    let bytes = 0;
    request.on('data', (chunk: Buffer) => {
      bytes += chunk.length;
      if (bytes <= maxBytes) return void chunks.push(chunk);
      chunks.length = 0;
      resolve(undefined);
    });
    // The listeners live as long as the exchange, which may be days, so the chunks are taken out of their reach.
    request.on('end', () => resolve(Buffer.concat(chunks.splice(0)).toString()));
    request.on('error', reject);
  });
}

/** Turns a parsed body back into text, so that it meets the same limits and checks as any other. */
function restore(parsed: unknown, maxBytes: number): string | undefined {
  if (parsed === undefined)
    throw new Refusal(500, 'Middleware has read the body. Pass it to the handler as its third argument.');
  let text: string;
  try {
    text = typeof parsed === 'string' || Buffer.isBuffer(parsed) ? parsed.toString() : JSON.stringify(parsed);
  } catch {
    throw new Refusal(400, 'The message nests too deeply to be read (maxDepth).');
  }
  return Buffer.byteLength(text) > maxBytes ? undefined : text;
}
