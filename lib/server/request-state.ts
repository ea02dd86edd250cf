/**
 * Carries a handler's earlier answers through the client and back (2026-07-28, Patterns, "Multi Round-Trip Requests").
 *
 *   v1.base64url( nonce ‖ tag ‖ AES-256-GCM({ expiresAt, answers }) )
 *
 * The principal, the method and the arguments are authenticated with it but not carried, so a state opens only for
 * the request that it was made for. The request's id is no part of that: it differs in every round.
 */
import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto';
import { INVALID_PARAMS, RpcError } from '../jsonrpc/errors.ts';
import { isObject } from '../jsonrpc/messages.ts';

const VERSION = 'v1.';
const CIPHER = 'aes-256-gcm';
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

export interface Binding {
  readonly principal: string | undefined;
  readonly method: string;
  readonly name: unknown;
  readonly uri: unknown;
  readonly arguments: unknown;
}

export interface State {
  readonly expiresAt: number;
  readonly answers: [key: string, answer: unknown][];
}

export function seal(key: Uint8Array, binding: Binding, state: State): string {
  const nonce = randomBytes(NONCE_BYTES);
  const cipher = createCipheriv(CIPHER, key, nonce).setAAD(bytesOf(binding));
  const sealed = Buffer.concat([cipher.update(JSON.stringify(state)), cipher.final()]);
  return textOf(Buffer.concat([nonce, cipher.getAuthTag(), sealed]));
}

export function unseal(key: Uint8Array, binding: Binding, text: string): State {
  const state = decrypt(key, binding, text);
  if (state && state.expiresAt > Date.now()) return state;
  const fault = state ? 'has expired (inputTimeoutMs)' : 'was changed, or is from another request or caller';
  throw new RpcError(INVALID_PARAMS, `The requestState ${fault}. Start again without it.`);
}

function decrypt(key: Uint8Array, binding: Binding, text: string): State | undefined {
  const bytes = Buffer.from(text.slice(VERSION.length), 'base64url');
  // Decoding skips what is not base64, so a changed text could give the same bytes.
  if (textOf(bytes) !== text) return undefined;
  try {
    const decipher = createDecipheriv(CIPHER, key, bytes.subarray(0, NONCE_BYTES), { authTagLength: TAG_BYTES });
    decipher.setAAD(bytesOf(binding)).setAuthTag(bytes.subarray(NONCE_BYTES, NONCE_BYTES + TAG_BYTES));
    const opened = Buffer.concat([decipher.update(bytes.subarray(NONCE_BYTES + TAG_BYTES)), decipher.final()]);
    return JSON.parse(opened.toString()) as State;
  } catch {
    return undefined;
  }
}

function textOf(bytes: Buffer): string {
  return VERSION + bytes.toString('base64url');
}

/** With keys in order, since a client need not write them the same way twice. */
function bytesOf(binding: Binding): Buffer {
  const ordered = (_key: string, value: unknown): unknown =>
    isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  return Buffer.from(JSON.stringify(binding, ordered));
}
