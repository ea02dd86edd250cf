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
  const ms = /^\d+(\.\d+)?$/.test(value) ? Number(value) * 1000 : Date.parse(value) - Date.now();
  return Number.isNaN(ms) ? undefined : Math.max(0, ms);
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
