/** Scopes: a set of words, written with spaces between them (RFC 6749, 3.3). */
import { McpwireError } from '../jsonrpc/errors.ts';
import { isStrings } from './json.ts';

const SCOPE = /^[\x21\x23-\x5b\x5d-\x7e]+$/;

/** Reads a peer's scopes, given as text or as a list. What cannot be a scope is left out. */
export function parseScopes(value: unknown): string[] {
  const words = typeof value === 'string' ? value.split(' ') : isStrings(value) ? value : [];
  return words.filter((word) => SCOPE.test(word));
}

/** Checks the caller's own `scopes` option. */
export function checkScopes(scopes: readonly string[]): string[] {
  if (isStrings(scopes) && scopes.every((scope) => SCOPE.test(scope))) return union(scopes);
  throw new McpwireError('INVALID_ARGUMENT', 'scopes must be an array of words with no spaces, quotes or backslashes.');
}

export function union(...sets: (readonly string[] | undefined)[]): string[] {
  return [...new Set(sets.flatMap((set) => set ?? []))];
}

export function includesAll(held: readonly string[], needed: readonly string[]): boolean {
  return needed.every((scope) => held.includes(scope));
}
