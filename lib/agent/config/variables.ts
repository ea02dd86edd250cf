/**
 * Fills in the variables of a config file, in its host's syntax.
 *
 * One that has no value is an error. Sent as text, it would reach the server as a wrong password, far from its cause.
 * A value is never expanded again, and never appears in an error.
 */
import { homedir } from 'node:os';
import { basename, join, resolve, sep } from 'node:path';
import { configError } from './errors.ts';
import type { ConfigFile } from './file.ts';
import type { VariableSyntax } from './hosts.ts';
import { readText } from './syntax.ts';

export type Variables = Record<string, string | undefined>;

export interface Scope {
  file: ConfigFile;
  /** What `${env:X}` sees. */
  environment: Variables;
  /** The entry's own `env`, which `${X}` sees first: bridges such as mcp-remote are configured that way. */
  own?: Variables;
  input(id: string): Promise<string>;
}

/** A default may hold variables of its own, one level deep: `${A:-${B}}`. */
const BRACES = /\$\{(?<reference>(?:[^${}]|\$(?!\{)|\{[^{}]*\}|\$\{[^{}]*\})*)\}|(?<unclosed>\$\{)/;

const SYNTAXES: Record<VariableSyntax, RegExp | undefined> = {
  braces: new RegExp(BRACES, 'g'),
  'braces-and-bare': new RegExp(`${BRACES.source}|\\$(?<bare>[A-Za-z_]\\w*)`, 'g'),
  'env-and-workspace': /\$\{(?<reference>env:\w+|workspaceFolder)\}/g,
  'no-dollar': /\{(?:(?<reference>env:[^{}]+)|file:(?<besideFile>[^{}]+))\}/g,
  none: undefined,
};

const ENVIRONMENT_VARIABLE = /^(env:)?([A-Za-z_][\w.()-]*?)(?::-(.*))?$/s;

export async function expand(text: string, scope: Scope): Promise<string> {
  const syntax = SYNTAXES[scope.file.host.variables];
  let [expanded, copied] = ['', 0];
  for (const { 0: written, index, groups = {} } of syntax ? text.matchAll(syntax) : []) {
    const { reference, bare, besideFile } = groups;
    expanded += text.slice(copied, index);
    copied = index + written.length;
    if (reference !== undefined) expanded += await valueOf(reference.trim(), scope);
    else if (besideFile !== undefined) expanded += await fileText(scope.file.folder, besideFile);
    else if (bare === undefined) throw configError('a "${" is not closed');
    // Within other text, an unset $NAME may be part of a pattern or a password, and Gemini CLI leaves it there.
    else if (text.replace(/^Bearer /i, '') === written) expanded += requiredVariable(scope.environment, bare);
    else expanded += lookUp(scope.environment, bare) ?? written;
  }
  return expanded + text.slice(copied);
}

export function expandHome(path: string): string {
  return path.replace(/^~(?=$|[\\/])/, () => homedir());
}

/** A path in the table of hosts. Undefined if it starts with a variable that is not set. */
export function hostPath(path: string, workspace: string, environment: Variables): string | undefined {
  const [, variable, rest = ''] = /^\$(\w+)\/(.*)/.exec(path) ?? [];
  if (variable === undefined) return resolve(workspace, expandHome(path));
  const folder = lookUp(environment, variable);
  return folder ? resolve(folder, rest) : undefined;
}

export function lookUp(variables: Variables | undefined, name: string): string | undefined {
  const value = variables?.[name];
  return typeof value === 'string' ? value : undefined;
}

export function requiredVariable(variables: Variables, name: string): string {
  const value = lookUp(variables, name);
  if (value === undefined) throw configError(`the environment variable ${name} is not set`);
  return value;
}

/** What Claude Code tells a plugin's programs. The folder for its data is known only once it is installed. */
export function pluginVariables({ host, plugin }: ConfigFile): Record<string, string> {
  if (!plugin || !host.manifest) return {};
  const [, plugins, marketplace, name] =
    /^(.*[\\/]plugins)[\\/]cache[\\/]([^\\/]+)[\\/]([^\\/]+)[\\/][^\\/]+$/.exec(plugin.folder) ?? [];
  const data = plugins && join(plugins, 'data', `${name}-${marketplace}`.replace(/[^\w-]/g, '-'));
  return { CLAUDE_PLUGIN_ROOT: plugin.folder, ...(data && { CLAUDE_PLUGIN_DATA: data }) };
}

async function valueOf(reference: string, scope: Scope): Promise<string> {
  const { file, environment } = scope;
  const [, inputId] = (file.plugin ? /^(?:input:|user_config\.)(.*)/s : /^input:(.*)/s).exec(reference) ?? [];
  if (inputId !== undefined) return scope.input(inputId);
  if (reference.startsWith('file:')) return fileText(file.workspace, reference.slice('file:'.length));
  const place = predefined(reference, file);
  if (place !== undefined) return place;

  const [, prefix, name, fallback] = ENVIRONMENT_VARIABLE.exec(reference) ?? [];
  if (name === undefined) throw configError(`\${${reference}} is a variable that only its host can fill in`);
  const first = prefix ? undefined : (lookUp(pluginVariables(file), name) ?? lookUp(scope.own, name));
  // As in a shell, `:-` also replaces a value that is set but empty.
  if (fallback !== undefined) return (first ?? lookUp(environment, name)) || expand(fallback, scope);
  return first ?? requiredVariable(environment, name);
}

async function fileText(folder: string, path: string): Promise<string> {
  return (await readText(resolve(folder, expandHome(path)))).trim();
}

function predefined(name: string, { workspace, host, plugin }: ConfigFile): string | undefined {
  switch (name) {
    case host.pluginVariable:
      return plugin?.folder;
    case 'workspaceFolder':
    case 'workspaceRoot':
    case 'workspacePath':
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
