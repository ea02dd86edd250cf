/**
 * The `${…}` variables of every host, understood in every file.
 *
 * One that has no value is an error. Sent as text, it would reach the server as a wrong password, far from its cause.
 * A value is never expanded again, and never appears in an error.
 */
import { homedir } from 'node:os';
import { basename, resolve, sep } from 'node:path';
import { readText } from './file.ts';
import { configError } from './problem.ts';

type Variables = Record<string, string | undefined>;

export interface Scope {
  workspace: string;
  /** What `${env:X}` sees. */
  environment: Variables;
  /** The entry's own `env`, which a bare `${X}` sees first: bridges such as mcp-remote are configured that way. */
  own?: Variables;
  input(id: string): Promise<string>;
}

/** A default may hold variables of its own, one level deep: `${A:-${B}}`. */
const REFERENCE = /\$\{((?:[^${}]|\$(?!\{)|\{[^{}]*\}|\$\{[^{}]*\})*)\}/;
const ENVIRONMENT_VARIABLE = /^(env:)?([A-Za-z_][\w.()-]*?)(?::-(.*))?$/s;

export async function expand(text: string, scope: Scope): Promise<string> {
  let expanded = '';
  for (const [index, piece] of text.split(REFERENCE).entries()) {
    const isReference = index % 2 === 1;
    if (!isReference && piece.includes('${')) throw configError('a "${" is not closed');
    expanded += isReference ? await valueOf(piece.trim(), scope) : piece;
  }
  return expanded;
}

export function expandHome(path: string): string {
  return path.replace(/^~(?=$|[\\/])/, () => homedir());
}

async function valueOf(reference: string, scope: Scope): Promise<string> {
  if (reference.startsWith('input:')) return scope.input(reference.slice('input:'.length));
  if (reference.startsWith('file:')) {
    const path = resolve(scope.workspace, expandHome(reference.slice('file:'.length)));
    return (await readText(path)).trim();
  }
  const place = predefined(reference, scope.workspace);
  if (place !== undefined) return place;

  const [, prefix, name, fallback] = ENVIRONMENT_VARIABLE.exec(reference) ?? [];
  if (name === undefined) throw configError(`\${${reference}} is a variable that only its host can fill in`);
  const value = (prefix ? undefined : lookUp(scope.own, name)) ?? lookUp(scope.environment, name);
  // As in a shell, `:-` also replaces a value that is set but empty.
  if (fallback !== undefined && !value) return expand(fallback, scope);
  if (value === undefined) throw configError(`the environment variable ${name} is not set`);
  return value;
}

function predefined(name: string, workspace: string): string | undefined {
  switch (name) {
    case 'workspaceFolder':
    case 'workspaceRoot':
    case 'CLAUDE_PROJECT_DIR':
      return workspace;
    case 'workspaceFolderBasename':
      return basename(workspace);
    case 'userHome':
      return homedir();
    case 'cwd':
      return process.cwd();
    case 'pathSeparator':
    case '/':
      return sep;
    default:
      return undefined;
  }
}

function lookUp(variables: Variables | undefined, name: string): string | undefined {
  const value = variables?.[name];
  return typeof value === 'string' ? value : undefined;
}
