/** Turns the record behind a finding into a transcript that is short, in order and free of credentials. */
import type { WireEvent } from '../wire/events.ts';
import { describeUrl } from '../wire/redaction.ts';
import type { Secrets } from '../wire/redaction.ts';
import { Exchange } from './drivers/exchange.ts';
import type { Entry, Frame, Message } from './drivers/exchange.ts';
import type { TranscriptLine } from './report.ts';

export type Proof = Exchange | Message | Frame | undefined;

const MAX_LINE_LENGTH = 2000;
/** Of an exchange with more entries than twice this, the middle is left out. */
const ENTRIES_AT_EACH_END = 6;
/** Headers that no rule is about. */
const NOISE = ['connection', 'content-length', 'date', 'etag', 'keep-alive', 'transfer-encoding', 'x-powered-by'];

export function transcribe(proof: Proof[], secrets: Secrets): TranscriptLine[] {
  const entries = [...new Set(proof.flatMap(entriesOf))].sort((a, b) => a.order - b.order);
  return entries.map(({ event }) => {
    const { direction, text } = describe(event.type === 'note' ? event : redactEvent(event, secrets));
    return { direction, text: shorten(secrets.redact(text), MAX_LINE_LENGTH) };
  });
}

export function shorten(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length)}… (${text.length - length} more characters)` : text;
}

export function redactEvent(event: WireEvent, secrets: Secrets): WireEvent {
  if ('text' in event) return { ...event, text: secrets.redact(event.text) };
  if (!('url' in event)) return event;
  return { ...event, url: describeUrl(new URL(event.url)), headers: secrets.redactHeaders(event.headers) };
}

function entriesOf(proof: Proof): Entry[] {
  if (proof === undefined) return [];
  if (proof instanceof Exchange) {
    return [...proof.entries.slice(0, ENTRIES_AT_EACH_END), ...proof.entries.slice(-ENTRIES_AT_EACH_END)];
  }
  if ('frame' in proof) return [proof.frame.entry, ...entriesOf(proof.exchange ?? proof.frame.carrier)];
  return [proof.entry, ...entriesOf(proof.carrier)];
}

function describe(event: Entry['event']): TranscriptLine {
  switch (event.type) {
    case 'note':
      return { direction: 'note', text: event.text };
    case 'send':
      return { direction: 'sent', text: event.text };
    case 'receive':
      return { direction: 'received', text: event.text };
    case 'event':
      return {
        direction: 'received',
        text: `event: ${event.event}${event.id === undefined ? '' : `, id: ${event.id}`}`,
      };
    case 'retry':
      return { direction: 'received', text: `retry: ${event.ms}` };
    default: {
      const start = event.type === 'request' ? `${event.method} ${event.url}` : `HTTP ${event.status}`;
      const headers = Object.entries(event.headers).filter(([name]) => !NOISE.includes(name));
      const text = [start, ...headers.map(([name, value]) => `${name}: ${String(value)}`)].join('\n');
      return { direction: event.type === 'request' ? 'sent' : 'received', text };
    }
  }
}
