/** Reading our own versioned JSON files. A file that cannot be understood is reported, and left as it is. */
import { McpwireError } from '../jsonrpc/errors.ts';

export type JsonObject = Record<string, unknown>;

export function isStrings(value: unknown): value is string[] {
  return Array.isArray(value) && value.every((item) => typeof item === 'string');
}

/** The parser's own message is dropped, because it quotes the text, which may hold credentials. */
export function parseObject(text: string): JsonObject | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return typeof value === 'object' && value !== null && !Array.isArray(value) ? (value as JsonObject) : undefined;
  } catch {
    return undefined;
  }
}

export function damaged(path: string, fault: string, remedy: string): McpwireError {
  return new McpwireError('STORE_FAILED', `${path} is damaged: ${fault}. It was left as it is. ${remedy}`);
}

export function parseVersioned(text: string, version: number, path: string, remedy: string): JsonObject {
  // `trim` also takes off the byte order mark that an editor may have added.
  const file = parseObject(text.trim());
  if (!file) throw damaged(path, 'it is not a JSON object', remedy);
  if (file.version === version) return file;
  if (typeof file.version !== 'number' || file.version < version) throw damaged(path, 'it has no version', remedy);
  throw new McpwireError(
    'STORE_FAILED',
    `${path} has format version ${file.version}, and this release reads version ${version}. Upgrade mcpwire.`,
  );
}
