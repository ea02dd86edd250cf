/**
 * From a host's config file to entries that `connect` and `connectAll` take. Loading starts nothing.
 *
 *   file.ts       finds the servers in the file
 *   entry.ts      reads one of them
 *   variables.ts  fills in its `${…}`
 */
import { fileURLToPath } from 'node:url';
import type { ServerEntry } from '../../index.ts';
import { isDisabled, toEntry } from './entry.ts';
import { isObject, readConfigFile, type WrittenObject } from './file.ts';
import { configError } from './problem.ts';

/** A `${input:id}` variable, as the file's `inputs` describe it. */
export interface ConfigInput {
  id: string;
  /** The server that needs it. */
  server: string;
  description?: string;
  /** It should be hidden as it is typed. */
  password: boolean;
  default?: string;
  /** The values to pick from. */
  options?: string[];
}

export interface LoadConfigOptions {
  /** Takes each bad entry, which is then left out. Without it, a bad entry is thrown. */
  onWarning?: (name: string, cause: string) => void;
  /** The values of `${input:id}`, or a function that is asked for each, one at a time, until it has given one. */
  inputs?: Record<string, string> | ((input: ConfigInput) => string | undefined | Promise<string | undefined>);
  /** The variables that `${X}` and `${env:X}` see. The default is `process.env`. */
  env?: Record<string, string | undefined>;
  /** The project's folder, where the file's own place does not tell it. */
  workspaceFolder?: string;
}

export interface Config {
  /** Of every entry, in the file's order. */
  names: string[];
  servers: Map<string, ServerEntry>;
  disabled: string[];
  /** The cause, by the server's name. */
  faults: Map<string, string>;
}

export async function loadConfig(
  path: string | URL,
  options: LoadConfigOptions = {},
): Promise<Record<string, ServerEntry>> {
  const file = path instanceof URL ? fileURLToPath(path) : path;
  const { servers, faults } = await readConfig(file, options);
  if (!options.onWarning && faults.size > 0) {
    throw configError([...faults].map(([name, cause]) => describeFault(file, name, cause)).join('\n'));
  }
  for (const [name, cause] of faults) options.onWarning?.(name, cause);
  return Object.fromEntries(servers);
}

export function describeFault(path: string, name: string, cause: string): string {
  return `Server "${name}" in ${path} cannot be used: ${cause}.`;
}

/** Everything that the file says, with what `loadConfig` leaves out. */
export async function readConfig(path: string, options: LoadConfigOptions): Promise<Config> {
  const { entries, inputs, workspace, isProject } = await readConfigFile(path, options.workspaceFolder);
  const answers = new Map(typeof options.inputs === 'object' ? Object.entries(options.inputs) : []);

  async function answer(id: string, server: string): Promise<string> {
    const input = describeInput(id, server, inputs);
    const given = answers.get(id) ?? (typeof options.inputs === 'function' ? await options.inputs(input) : undefined);
    if (given !== undefined) answers.set(id, given);
    const value = given ?? input.default;
    if (value === undefined) throw configError(`no value was given for \${input:${id}}`);
    return value;
  }

  const config: Config = {
    names: entries.map(({ name }) => name),
    servers: new Map(),
    disabled: [],
    faults: new Map(),
  };
  const environment = options.env ?? process.env;
  for (const { name, value, lines } of entries) {
    try {
      if (lines.length > 1) throw configError(`it is defined more than once, at lines ${lines.join(' and ')}`);
      const scope = { workspace, environment, input: (id: string) => answer(id, name) };
      if (isDisabled(value)) config.disabled.push(name);
      else config.servers.set(name, await toEntry(value, scope, isProject ? workspace : undefined));
    } catch (error) {
      if ((error as { code?: unknown }).code !== 'INVALID_CONFIG') throw error;
      config.faults.set(name, (error as Error).message.replace(/\.$/, ''));
    }
  }
  return config;
}

function describeInput(id: string, server: string, inputs: WrittenObject[]): ConfigInput {
  const { description, password, default: fallback, options } = inputs.find((input) => input.id === id) ?? {};
  const values = Array.isArray(options) ? options.map((option) => (isObject(option) ? option.value : option)) : [];
  return {
    id,
    server,
    password: password === true || password === 'true',
    ...(typeof description === 'string' && { description }),
    ...((typeof fallback === 'string' || typeof fallback === 'boolean') && { default: String(fallback) }),
    ...(values.length > 0 && { options: values.filter((value) => typeof value === 'string') }),
  };
}
