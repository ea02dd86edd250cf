/** Reads a `text/event-stream` body. An event counts only once it is whole, so a cut in the middle of one loses its id too. */
import { StringDecoder } from 'node:string_decoder';
import { createParser } from 'eventsource-parser';

export interface SseEvent {
  id: string | undefined;
  /** `message` when the event names no type. */
  event: string;
  data: string;
}

export interface SseHandlers {
  /** Reports an id that comes with no data line, as an event with empty data. It moves the stream's position too. */
  bareIds?: boolean;
  onEvent(event: SseEvent): void;
  onRetry?: ((ms: number) => void) | undefined;
  /** An event passed the limit. Nothing more is read. */
  onOverflow(): void;
}

/** Room beside the data for the field name that the parser holds with an unfinished line. */
const FIELD_NAME_BYTES = 'data: \r'.length;

/** Returns the function to feed with the body's bytes. Fed nothing, it reports the event that the body left unfinished. */
export function sseReader(maxBytes: number, handlers: SseHandlers): (chunk?: Uint8Array) => void {
  // A streaming TextDecoder costs more to make than all the rest of a call, and most streams carry one event.
  const decoder = new StringDecoder();
  let begun = false;
  let overflowed = false;
  let inLine = false;
  /** What the event being read has so far. */
  let holds: 'id' | 'data' | undefined;

  function overflow(): void {
    if (!overflowed) handlers.onOverflow();
    overflowed = true;
  }

  const parser = createParser({
    // The parser's own limit counts characters, and misses an event that arrives in one chunk.
    maxBufferSize: maxBytes + FIELD_NAME_BYTES,
    onError: (error) => error.type === 'max-buffer-size-exceeded' && overflow(),
    onRetry: handlers.onRetry,
    onEvent({ id, event = 'message', data }) {
      if (data.length * 3 > maxBytes && Buffer.byteLength(data) > maxBytes) overflow();
      if (!overflowed) handlers.onEvent({ id, event, data });
    },
  });

  return (chunk) => {
    if (overflowed) return;
    if (chunk === undefined) return holds === 'data' ? parser.feed('\n\n') : undefined;
    let text = decoder.write(chunk);
    if (text === '') return;
    // The format allows a byte order mark at the start, which the parser would take for part of a field's name.
    if (!begun) text = text.replace(/^\uFEFF/, '');
    begun = true;

    // The parser forgets an event that has no data line, so one with an id is given an empty one before its blank line.
    let filled = '';
    let copied = 0;
    for (let at = 0; at < text.length;) {
      // Of the four fields and a blank line, the first character tells which.
      const first = inLine ? undefined : text[at];
      if (first === 'd') holds = 'data';
      else if (first === 'i') holds ??= 'id';
      else if (first === '\n' || first === '\r') {
        if (holds === 'id' && handlers.bareIds) filled += `${text.slice(copied, (copied = at))}data:\n`;
        holds = undefined;
      }
      at = text.indexOf('\n', at) + 1;
      inLine = at === 0;
      if (inLine) break;
    }
    parser.feed(filled + text.slice(copied));
  };
}
