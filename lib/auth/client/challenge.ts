/**
 * Reads a `WWW-Authenticate` header (RFC 6750, 3; RFC 9449, 7.1), which may hold several challenges:
 *
 *   Basic realm="a, b", Bearer error="insufficient_scope", scope="files:write", resource_metadata="https://…"
 *
 * A gateway may use a scheme of its own. Its challenge counts if it names resource metadata.
 */
import { parseScopes } from '../scopes.ts';

export interface ChallengeParameters {
  readonly error?: string;
  readonly description?: string;
  readonly scopes: readonly string[];
  readonly resourceMetadata?: string;
  /** The server offers DPoP and does not offer Bearer. */
  readonly requiresDpop: boolean;
  readonly dpopAlgorithms?: readonly string[];
}

// A scheme, or name=value. Also accepted: a URL or scope with no quotes, and spaces in place of the commas.
const ITEM = /([^\s,="]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g;

/** `used` is the scheme of the refused request. The server reports its error under that one. */
export function parseChallenge(header = '', used: 'bearer' | 'dpop' = 'bearer'): ChallengeParameters {
  const schemes = parseSchemes(header);
  const oauth = [schemes.get(used), schemes.get('bearer'), schemes.get('dpop')].filter((each) => each !== undefined);
  const withMetadata = [...oauth, ...schemes.values()].find((each) => each.has('resource_metadata'));
  const parameters = oauth.find((each) => each.has('error')) ?? oauth[0] ?? withMetadata;
  return {
    error: parameters?.get('error'),
    description: parameters?.get('error_description'),
    scopes: parseScopes(parameters?.get('scope') ?? withMetadata?.get('scope')),
    resourceMetadata: withMetadata?.get('resource_metadata'),
    requiresDpop: schemes.has('dpop') && !schemes.has('bearer'),
    dpopAlgorithms: schemes.get('dpop')?.get('algs')?.split(' '),
  };
}

/** The parameters of each scheme, with all names in lower case. Parameters with no scheme before them are under ''. */
function parseSchemes(header: string): Map<string, Map<string, string>> {
  let parameters = new Map<string, string>();
  const schemes = new Map([['', parameters]]);
  for (const [, word = '', quoted, bare] of header.matchAll(ITEM)) {
    const name = word.toLowerCase();
    const value = quoted?.replace(/\\(.)/g, '$1') ?? bare;
    if (value === undefined) schemes.set(name, (parameters = schemes.get(name) ?? new Map()));
    else if (!parameters.has(name)) parameters.set(name, value);
  }
  return schemes;
}
