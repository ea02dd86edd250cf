/** Reading and writing the values of HTTP headers. */
import { decodeBase64, encodeBase64, encodeUtf8 } from './bytes.ts';

/** Headers by lower-case name. One that was repeated is an array. */
export type HeaderMap = Record<string, string | string[] | undefined>;

export const JSON_TYPE = 'application/json';
export const SSE_TYPE = 'text/event-stream';

export function firstValue(header: string | string[] | undefined): string | undefined {
  return Array.isArray(header) ? header[0] : header;
}

/** The media type of a `Content-Type`, in lower case and without parameters; empty when there is none. */
export function mediaType(header: string | string[] | undefined): string {
  const value = firstValue(header) ?? '';
  const end = value.indexOf(';');
  return (end === -1 ? value : value.slice(0, end)).trim().toLowerCase();
}

/** The wait that a `Retry-After` asks for, given as seconds or as a date. */
export function retryAfterMs(header: string | string[] | undefined): number | undefined {
  const value = firstValue(header)?.trim() ?? '';
  if (/^\d+(\.\d+)?$/.test(value)) return Number(value) * 1000;
  const date = parseHttpDate(value);
  return date === undefined ? undefined : Math.max(0, date - Date.now());
}

/**
 * Each of HTTP's three date forms is in GMT (RFC 9110, section 5.6.7). `Date.parse` would take the one that does not
 * say so for local time, and a two-digit year from 50 on for one of the last century.
 */
export function parseHttpDate(value: string): number | undefined {
  if (!/\d\d:\d\d/.test(value)) return undefined;
  const dated = value.replace(/(?<=-[a-z]{3}-)[0-6]\d(?= )/i, '20$&');
  const time = Date.parse(/(GMT|UTC?|Z|[+-]\d\d:?\d\d)$/i.test(dated) ? dated : `${dated} GMT`);
  return Number.isNaN(time) ? undefined : time;
}

// Body values repeated in `Mcp-Name` and `Mcp-Param-*` (2026-07-28, Streamable HTTP, "Value Encoding").

const SAFE = /^(?![ \t])[\t\x20-\x7e]*(?<![ \t])$/;
const BASE64 = /^[A-Za-z0-9+/]*={0,2}$/;
const PREFIX = '=?base64?';
const SUFFIX = '?=';

function looksEncoded(value: string): boolean {
  return value.startsWith(PREFIX) && value.endsWith(SUFFIX);
}

export function encodeMirrored(value: string): string {
  if (SAFE.test(value) && !value.includes('\t') && !looksEncoded(value)) return value;
  return PREFIX + encodeBase64(encodeUtf8(value)) + SUFFIX;
}

/** Undefined when the header is malformed. */
export function decodeMirrored(header: string): string | undefined {
  if (!looksEncoded(header)) return SAFE.test(header) ? header : undefined;
  const encoded = header.slice(PREFIX.length, -SUFFIX.length);
  if (encoded.length % 4 !== 0 || !BASE64.test(encoded)) return undefined;
  return new TextDecoder('utf-8', { ignoreBOM: true }).decode(decodeBase64(encoded));
}
