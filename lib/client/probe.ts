/**
 * What the outcome of a first request says about a server. Pure: `handshake.ts` and `connect.ts` act on it.
 *
 *   server/discover gets…                                  the server is…
 *   a result, or -32022, that lists revisions              of the newest that we share
 *   -32020 or -32021                                       modern
 *   any other result or error; another 4xx, 500 or 501     legacy
 *   401, 403, 429, another 5xx, a redirect, no connection  not known, and that is reported
 */
import { McpwireError, RpcError } from '../jsonrpc/errors.ts';
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';
import { HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION } from '../protocol/meta.ts';
import { newestRevision, REVISIONS, VERSIONS, type Revision } from '../protocol/revisions.ts';
import { excerpt } from '../wire/text.ts';

export interface Finding {
  readonly revision: Revision;
  /** What a modern server said of itself. A modern revision without it is one to ask about again. */
  readonly discovered?: JsonObject;
}

const LEGACY: Finding = { revision: newestRevision('legacy') };

export function judgeResult(discovered: JsonObject): Finding {
  if (!Array.isArray(discovered.supportedVersions)) return LEGACY;
  const revision = newestShared(discovered.supportedVersions);
  return revision.era === 'modern' ? { revision, discovered } : { revision };
}

/** Throws the error again if it says nothing of the era. */
export function judgeError(error: unknown, asked: Revision): Finding {
  if (isModernError(error)) {
    if (error.code !== UNSUPPORTED_VERSION) return { revision: asked, discovered: {} };
    return { revision: newestShared(isObject(error.data) ? [error.data.supported ?? []].flat() : []) };
  }
  if (error instanceof RpcError) return LEGACY;
  if (!(error instanceof McpwireError)) throw error;
  const { code, status = 0 } = error;
  // Some servers crash on a method that they do not know, so a 500 is worth one `initialize`.
  const refused = code === 'HTTP_STATUS' && status >= 400 && (isWrongDoor(status) || status === 500);
  if (refused || code === 'NOT_MCP' || code === 'INVALID_RESPONSE') return LEGACY;
  throw error;
}

/** The failure behind a handshake's error, if it says only that this transport is not served at this URL. */
export function notServedHere(error: unknown): McpwireError | undefined {
  const failure = error instanceof RpcError && !isModernError(error) ? error.cause : error;
  if (!(failure instanceof McpwireError)) return undefined;
  const { code, status = 0 } = failure;
  return (code === 'HTTP_STATUS' ? isWrongDoor(status) : code === 'NOT_MCP' || code === 'TIMEOUT')
    ? failure
    : undefined;
}

const MODERN_CODES = [HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION] as const;

export function isModernError(error: unknown): error is RpcError & { code: (typeof MODERN_CODES)[number] } {
  return error instanceof RpcError && MODERN_CODES.some((code) => code === error.code);
}

/** A status that is about what was asked, rather than about who asked or the server's health. */
function isWrongDoor(status: number): boolean {
  return status === 501 || (status < 500 && status !== 403 && status !== 429);
}

function newestShared(versions: unknown[]): Revision {
  const shared = REVISIONS.find(({ version }) => versions.includes(version));
  if (shared) return shared;
  const theirs = excerpt(JSON.stringify(versions));
  throw new McpwireError('UNSUPPORTED', `The server speaks ${theirs}, and this client ${VERSIONS.join(', ')}.`);
}
