/**
 * The Bearer challenge of a `WWW-Authenticate` header (RFC 6750, 3), which may stand among others:
 *
 *   Basic realm="a, b", Bearer error="insufficient_scope", scope="files:write", resource_metadata="https://…"
 */
import { parseScopes } from '../scopes.ts';

export interface Bearer {
  readonly error?: string;
  readonly description?: string;
  readonly scopes: readonly string[];
  readonly resourceMetadata?: string;
}

// A scheme, or name=value. Forgiven: a URL or scope left unquoted, and spaces where the commas belong.
const ITEM = /([^\s,="]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g;

export function parseBearer(header = ''): Bearer {
  const parameters = new Map<string, string>();
  let inBearer = false;
  for (const [, word = '', quoted, bare] of header.matchAll(ITEM)) {
    const name = word.toLowerCase();
    const value = quoted?.replace(/\\(.)/g, '$1') ?? bare;
    if (value === undefined) inBearer = name === 'bearer';
    else if (inBearer && !parameters.has(name)) parameters.set(name, value);
  }
  return {
    error: parameters.get('error'),
    description: parameters.get('error_description'),
    scopes: parseScopes(parameters.get('scope')),
    resourceMetadata: parameters.get('resource_metadata'),
  };
}
