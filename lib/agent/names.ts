/**
 * One name for each tool of each server, in the form that every model's API accepts.
 *
 *   memory, read_graph     ->  memory__read_graph
 *   my files, fs.read      ->  my_files_fs_read_36955fe4
 *
 * A name depends only on its own server and tool, so it is the same whichever other servers are up, and a saved
 * conversation stays valid. The first `__` of a plain name ends the server's part, so plain names cannot collide; a
 * name with a digest has no `__`, so no server can take it by naming a tool alike.
 */
import { createHash } from 'node:crypto';
import type { Tool } from '../index.ts';

export interface NamedTool extends Tool {
  /** Unique in the toolset, and matches `^[a-zA-Z0-9_-]{1,64}$`. */
  name: string;
  server: string;
  /** The name by which its server knows it. */
  originalName: string;
}

const ACCEPTED = /^[\w-]{1,64}$/;
const DIGEST_LENGTH = 8;
const READABLE_LENGTH = 64 - DIGEST_LENGTH - 2;
/** When both parts are long, the tool's says more. */
const LEAST_SERVER_LENGTH = 16;

/** Keeps the order of the servers and of each one's list. */
export function nameTools(servers: readonly { name: string; tools: readonly Tool[] }[]): NamedTool[] {
  const named = new Map<string, NamedTool>();
  for (const { name: server, tools } of servers) {
    for (const tool of new Map(tools.map((listed) => [listed.name, listed])).values()) {
      let name = plainName(server, tool.name) ?? digestName(server, tool.name, 0);
      // Eight digits can coincide.
      for (let salt = 1; named.has(name); salt++) name = digestName(server, tool.name, salt);
      named.set(name, { ...tool, name, server, originalName: tool.name });
    }
  }
  return [...named.values()];
}

function plainName(server: string, tool: string): string | undefined {
  const name = `${server}__${tool}`;
  return ACCEPTED.test(name) && name.indexOf('__') === server.length ? name : undefined;
}

function digestName(server: string, tool: string, salt: number): string {
  const digest = createHash('sha256')
    .update(JSON.stringify([server, tool, salt]))
    .digest('hex');
  const toolPart = readable(tool);
  const serverPart = readable(server).slice(0, Math.max(LEAST_SERVER_LENGTH, READABLE_LENGTH - toolPart.length));
  const parts = [serverPart, toolPart.slice(0, READABLE_LENGTH - serverPart.length), digest.slice(0, DIGEST_LENGTH)];
  return readable(parts.join('_'));
}

function readable(text: string): string {
  const unaccented = text.normalize('NFKD').replace(/\p{M}/gu, '');
  return unaccented.replace(/[^a-zA-Z0-9-]+/g, '_').replace(/^_|_$/g, '');
}
