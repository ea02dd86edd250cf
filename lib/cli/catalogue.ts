/**
 * The commands are the files in `commands/`, so adding one changes no other file. Each exports `command`: inside a
 * default export, TypeScript 6 does not rewrite the `.ts` of a dynamic import.
 */
import { readdirSync } from 'node:fs';
import type { Command } from './command.ts';

const FOLDER = new URL('./commands/', import.meta.url);

export function commandNames(): string[] {
  return readdirSync(FOLDER)
    .filter((file) => file.endsWith('.js'))
    .map((file) => file.slice(0, -'.js'.length));
}

export async function loadCommand(name: string): Promise<Command> {
  const file = (await import(new URL(`${name}.js`, FOLDER).href)) as { command: Command };
  return file.command;
}
