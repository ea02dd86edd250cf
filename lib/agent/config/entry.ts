/**
 * One server as a host writes it, turned into an entry that `connect` takes.
 *
 * Only the keys that say how to reach the server are read. The rest (`autoApprove`, `dev`, `oauth`, …) are the host's.
 */
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { parseEnv } from 'node:util';
import { detectTransport, type ServerEntry, type TransportName } from '../../index.ts';
import { isObject, readText, type Written, type WrittenObject } from './file.ts';
import { configError } from './problem.ts';
import { expand, expandHome, type Scope } from './variables.ts';

/** By a `type` in lower case, without its hyphens and underscores. */
const TRANSPORTS = new Map<string, TransportName>([
  ['stdio', 'stdio'],
  ['local', 'stdio'],
  ['http', 'streamable-http'],
  ['streamablehttp', 'streamable-http'],
  ['sse', 'sse'],
  ['ws', 'websocket'],
  ['websocket', 'websocket'],
]);

export function isDisabled(written: Written): boolean {
  if (!isObject(written)) return false;
  return flagOf(written, 'disabled') === true || flagOf(written, 'enabled') === false;
}

export async function toEntry(written: Written, outer: Scope, defaultCwd: string | undefined): Promise<ServerEntry> {
  if (!isObject(written)) throw configError('it must be an object with a "command" or a "url"');
  const url = textOf(written, 'url') ?? textOf(written, 'serverUrl');
  const command = textOf(written, 'command');
  const type = transportOf(written);
  if (type === undefined && url !== undefined && command !== undefined) {
    throw configError('it has both a "command" and a "url"; remove one, or choose with "type"');
  }

  const fromFile = await readEnvFile(written, outer);
  const withFile = { ...outer, environment: { ...fromFile, ...outer.environment } };
  const env = await expandAll(written, 'env', withFile);
  const scope = { ...withFile, own: env };

  if (url !== undefined && type !== 'stdio') {
    const headers = await expandAll(written, 'headers', scope);
    return {
      ...(type && { type }),
      url: checkedUrl(await expand(url, scope)),
      ...(headers && { headers: sendable(headers) }),
    };
  }
  if (type !== undefined && type !== 'stdio') throw configError(`its type is ${type}, but it has no "url"`);
  if (command === undefined) throw configError(type ? 'it has no "command"' : 'it has no "command" and no "url"');

  const words: string[] = [];
  for (const word of [...(await commandWords(command, scope)), ...argsOf(written)]) {
    words.push(await expand(word, scope));
  }
  const [program, ...args] = words;
  if (!program) throw configError('its "command" is empty');
  const cwd = (await pathOf(written, 'cwd', scope)) ?? defaultCwd;
  return {
    command: expandHome(program),
    ...(args.length > 0 && { args }),
    ...((fromFile ?? env) && { env: { ...fromFile, ...env } }),
    ...(cwd !== undefined && { cwd }),
  };
}

function transportOf(written: WrittenObject): TransportName | undefined {
  const type = textOf(written, 'type');
  if (type === undefined) return undefined;
  const transport = TRANSPORTS.get(type.toLowerCase().replace(/[-_ ]/g, ''));
  if (!transport) throw configError(`its type "${type}" is not one of stdio, http, streamable-http, sse and ws`);
  return transport;
}

function checkedUrl(text: string): string {
  const url = text.trim();
  if (/^(https?|wss?):\/\//i.test(url) && URL.canParse(url)) return url;
  throw configError('its "url" is not an http://, https://, ws:// or wss:// URL');
}

/** A pasted value may have a no-break space after "Bearer", or an accent apart from its letter. */
function sendable(headers: Record<string, string>): Record<string, string> {
  const pairs = Object.entries(headers).map(([name, typed]): [string, string] => {
    const value = typed.normalize().replaceAll('\u00a0', ' ').trim();
    if (/[^\t -~\xa1-\xff]/.test(value)) throw configError(`its header ${name} has a character that HTTP cannot carry`);
    return [name.trim(), value];
  });
  return Object.fromEntries(pairs);
}

/** Some hosts take a whole command line as `command`. A path with a space in it is still one word. */
async function commandWords(command: string, { workspace }: Scope): Promise<string[]> {
  const startsWithProgramName = /^([\w.-]+\s|["'])/.test(command);
  if (!startsWithProgramName || existsSync(resolve(workspace, command))) return [command];
  try {
    detectTransport(command);
  } catch {
    throw configError('its "command" has a quote that is not closed');
  }
  const { parseArgsStringToArgv } = await import('string-argv');
  return parseArgsStringToArgv(command);
}

function argsOf(written: WrittenObject): string[] {
  const args = written.args ?? [];
  if (!Array.isArray(args)) throw configError('its "args" must be a list, such as ["-y", "some-server"]');
  return args.map((arg, index) => asText(arg, `args[${index}]`));
}

async function readEnvFile(written: WrittenObject, scope: Scope): Promise<Record<string, string> | undefined> {
  const path = await pathOf(written, 'envFile', scope);
  if (path === undefined) return undefined;
  const variables = Object.entries(parseEnv(await readText(path)) as Record<string, string>);
  // The parser joins a line with no "=" to the next name, and that variable would be lost.
  if (variables.some(([name]) => /\s/.test(name))) throw configError(`${path} has a line that is not NAME=VALUE`);
  const overrides = isObject(written.env) ? written.env : {};
  return Object.fromEntries(variables.filter(([name]) => overrides[name] !== null));
}

async function pathOf(written: WrittenObject, key: string, scope: Scope): Promise<string | undefined> {
  const path = textOf(written, key);
  return path === undefined ? undefined : resolve(scope.workspace, expandHome(await expand(path, scope)));
}

async function expandAll(
  written: WrittenObject,
  key: string,
  scope: Scope,
): Promise<Record<string, string> | undefined> {
  const values = written[key] ?? {};
  if (!isObject(values)) throw configError(`its "${key}" must be an object, such as { "NAME": "value" }`);
  const pairs: [string, string][] = [];
  for (const [name, value] of Object.entries(values)) {
    // VS Code's way to leave a variable unset.
    if (value === null) continue;
    pairs.push([name, await expand(asText(value, `${key}.${name}`), scope)]);
  }
  return pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
}

/** Editors with a form write a field that was left blank as "" or null. */
function textOf(written: WrittenObject, key: string): string | undefined {
  return asText(written[key] ?? '', key).trim() || undefined;
}

function flagOf(written: WrittenObject, key: string): boolean | undefined {
  const text = textOf(written, key)?.toLowerCase();
  if (text === undefined) return undefined;
  if (text !== 'true' && text !== 'false') throw configError(`its "${key}" must be true or false`);
  return text === 'true';
}

function asText(value: Written | undefined, field: string): string {
  if (typeof value !== 'string' && typeof value !== 'boolean') throw configError(`its "${field}" must be text`);
  if (String(value).includes('\0')) throw configError(`its "${field}" has a NUL character`);
  return String(value);
}
