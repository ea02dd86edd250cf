/**
 * A host's config file, from bytes to a list of entries that are not yet interpreted.
 *
 * The hosts agree on JSON, with comments and trailing commas in practice, and differ on where the servers are:
 *
 *   mcpServers                     Claude Desktop, Claude Code, Cursor, Windsurf
 *   projects.<folder>.mcpServers   Claude Code's ~/.claude.json, for one project
 *   servers                        VS Code's mcp.json
 *   mcp.servers                    VS Code's settings.json
 */
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import type { Node, ParseError } from 'jsonc-parser';
import { configError } from './problem.ts';

/** JSON, with each number as the text that was typed: as an argument, `3.10` is not `3.1`. */
export type Written = string | boolean | null | Written[] | WrittenObject;
export interface WrittenObject {
  [key: string]: Written | undefined;
}

export interface WrittenEntry {
  name: string;
  value: Written;
  /** Where the name stands. More than one line means that it was used twice. */
  lines: number[];
}

export interface ConfigFile {
  entries: WrittenEntry[];
  /** VS Code's descriptions of the `${input:id}` variables. */
  inputs: WrittenObject[];
  /** What `${workspaceFolder}` means, and what relative paths start from. */
  workspace: string;
  /** The file belongs to a project, whose host would start the servers in the project's folder. */
  isProject: boolean;
}

const SYNTAX_FAULTS: Record<string, string> = {
  InvalidSymbol: 'this is not JSON; names and text need straight double quotes',
  InvalidEscapeCharacter: 'a backslash must be doubled, as in "C:\\\\tools"',
  InvalidUnicode: 'a backslash must be doubled, as in "C:\\\\users"',
  InvalidCharacter: 'a tab or another control character in a string must be escaped',
  UnexpectedEndOfString: 'a string is not closed',
  EndOfFileExpected: 'the file should end here; is an outer { missing?',
};

export async function readConfigFile(path: string, workspaceFolder?: string): Promise<ConfigFile> {
  const text = await readText(path);
  const { parseTree, findNodeAtLocation, printParseErrorCode } = await import('jsonc-parser');
  const faults: ParseError[] = [];
  let root: Node | undefined;
  try {
    root = parseTree(text, faults, { allowTrailingComma: true, allowEmptyContent: true });
  } catch {
    throw configError(`${path} is nested too deeply to be a config file.`);
  }
  if (faults[0]) {
    const code = printParseErrorCode(faults[0].error);
    const fault = SYNTAX_FAULTS[code] ?? code.replace(/\B[A-Z]/g, ' $&').toLowerCase();
    const { line, column } = position(text, faults[0].offset);
    throw configError(`${path} has a syntax error at line ${line}, column ${column}: ${fault}.`);
  }

  const find = (location: string[]): Node[] => (root && findNodeAtLocation(root, location)?.children) ?? [];
  const { workspace, isProject } = locate(resolve(path), workspaceFolder);
  const shared = entriesOf(serverProperties(root), text);
  // Claude Code writes a folder's name with forward slashes on every system.
  const local = entriesOf(find(['projects', workspace.replaceAll('\\', '/'), 'mcpServers']).filter(isProperty), text);
  const entries = [...new Map([...shared, ...local]).values()];
  if (entries.length === 0) {
    throw configError(
      `${path} lists no servers. Looked for an object of them, by name, under "mcpServers", "servers", ` +
        `"mcp.servers" and "projects.${workspace}.mcpServers".`,
    );
  }
  const inputs = [...find(['inputs']), ...find(['mcp', 'inputs'])].map((node) => written(node, text));
  return { entries, inputs: inputs.filter(isObject), workspace, isProject };
}

export async function readText(path: string): Promise<string> {
  let bytes: Buffer;
  try {
    bytes = await readFile(path);
  } catch (error) {
    const { code = '', message } = error as NodeJS.ErrnoException;
    const cause = { ENOENT: 'there is no such file', EISDIR: 'it is a folder' }[code] ?? message;
    throw configError(`Cannot read ${path}: ${cause}.`);
  }
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw configError(`${path} is not UTF-8 text. Save it again with the encoding UTF-8.`);
  }
}

export function isObject(value: Written | undefined): value is WrittenObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Every list is read, even a second `mcpServers` that was pasted below the first, so that no server is lost. */
function serverProperties(parent: Node | undefined): Node[] {
  return (parent?.children ?? []).filter(isProperty).flatMap(({ children: [key, value] = [] }) => {
    if (key?.value === 'mcp') return serverProperties(value);
    const isList = ['mcpServers', 'servers', 'mcp.servers'].includes(key?.value as string);
    return isList ? (value?.children ?? []).filter(isProperty) : [];
  });
}

function isProperty(node: Node): boolean {
  return node.type === 'property';
}

function entriesOf(properties: Node[], text: string): Map<string, WrittenEntry> {
  const entries = new Map<string, WrittenEntry>();
  let line = 1;
  let counted = 0;
  for (const { offset, children: [key, node] = [] } of properties) {
    line += position(text.slice(counted), offset - counted).line - 1;
    counted = offset;
    const name = key!.value as string;
    const value = written(node!, text);
    const earlier = entries.get(name);
    if (!earlier) entries.set(name, { name, value, lines: [line] });
    else if (JSON.stringify(earlier.value) !== JSON.stringify(value)) earlier.lines.push(line);
  }
  return entries;
}

function written(node: Node, text: string): Written {
  const children = node.children ?? [];
  if (node.type === 'number') return text.slice(node.offset, node.offset + node.length);
  if (node.type === 'array') return children.map((child) => written(child, text));
  if (node.type !== 'object') return node.value as Written;
  return Object.fromEntries(children.map(({ children: [key, value] = [] }) => [key!.value, written(value!, text)]));
}

function position(text: string, offset: number): { line: number; column: number } {
  const lines = text.slice(0, offset).split(/\r\n|\r|\n/);
  return { line: lines.length, column: lines.at(-1)!.length + 1 };
}

/** A user's own file serves whichever project is open, and for us that is the current folder. */
function locate(file: string, given: string | undefined): { workspace: string; isProject: boolean } {
  if (given !== undefined) return { workspace: resolve(given), isProject: true };
  const folder = dirname(file);
  const isVsCodeProfile = /[\\/]User([\\/]profiles[\\/][^\\/]+)?$/.test(folder);
  const personal = ['.', '.cursor', '.codeium/windsurf'].map((name) => join(homedir(), name));
  if (isVsCodeProfile || personal.includes(folder)) return { workspace: process.cwd(), isProject: false };
  if (['.vscode', '.cursor'].includes(basename(folder))) return { workspace: dirname(folder), isProject: true };
  return { workspace: folder, isProject: basename(file) === '.mcp.json' };
}
