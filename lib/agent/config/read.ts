/**
 * Everything that a host's config file says, with the entries that are faulty or switched off.
 *
 *   hosts.ts      what each host's file means
 *   syntax.ts     parses the file
 *   file.ts       finds its host and its servers
 *   switches.ts   finds which of them are switched off
 *   entry.ts      reads one of them
 *   variables.ts  fills in its variables
 */
import { statSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { parseEnv } from 'node:util';
import { McpwireError } from '../../index.ts';
import { toEntry } from './entry.ts';
import { configError } from './errors.ts';
import { readConfigFile, type ConfigFile } from './file.ts';
import type { Config, ConfigInput, LoadConfigOptions } from './options.ts';
import { readSwitches } from './switches.ts';
import { isObject, readText, valuesAt, type Written } from './syntax.ts';
import { hostPath, type Variables } from './variables.ts';

export async function readConfig(pathOrUrl: string | URL, options: LoadConfigOptions): Promise<Config> {
  const path = pathOrUrl instanceof URL ? fileURLToPath(pathOrUrl) : pathOrUrl;
  const file = await readConfigFile(path, options.workspaceFolder);
  const environment = await withHostEnvFile(file, options.env ?? process.env);
  const isSwitchedOff = await readSwitches(file, environment);
  const answers = new Map(typeof options.inputs === 'object' ? Object.entries(options.inputs) : []);

  async function inputValue(id: string, server: string): Promise<string> {
    const input = describeInput(id, server, file);
    const given = answers.get(id) ?? (typeof options.inputs === 'function' ? await options.inputs(input) : undefined);
    if (given !== undefined) answers.set(id, given);
    const value = given ?? input.default;
    if (value === undefined)
      throw configError(`no value was given for \${${file.plugin ? 'user_config.' : 'input:'}${id}}`);
    return value;
  }

  const names = file.entries.map(({ name }) => name);
  const config: Config = { path, names, servers: new Map(), disabled: [], faults: new Map() };
  for (const entry of file.entries) {
    const { name, lines } = entry;
    try {
      if (lines.length > 1) {
        throw configError(
          `it is defined more than once${lines.includes(undefined) ? '' : `, at lines ${lines.join(' and ')}`}`,
        );
      }
      if (isSwitchedOff(entry)) config.disabled.push(name);
      else config.servers.set(name, await toEntry(entry, { file, environment, input: (id) => inputValue(id, name) }));
    } catch (error) {
      if (!(error instanceof McpwireError) || error.code !== 'INVALID_CONFIG') throw error;
      config.faults.set(name, error.message.replace(/\.$/, ''));
    }
  }
  return config;
}

/** A folder named `.env` is a Python environment. */
async function withHostEnvFile({ host, workspace }: ConfigFile, environment: Variables): Promise<Variables> {
  const paths = (host.envFiles ?? []).map((name) => hostPath(name, workspace, environment));
  const path = paths.find((candidate) => candidate && statSync(candidate, { throwIfNoEntry: false })?.isFile());
  // The file has other uses, so a faulty line in it matters only to an entry that then lacks a variable.
  return path === undefined ? environment : { ...parseEnv(await readText(path)), ...environment };
}

/** VS Code describes its variables in `inputs`, and a plugin in its manifest's `userConfig`. */
function describeInput(id: string, server: string, { root, plugin }: ConfigFile): ConfigInput {
  const inputs = [...valuesAt(root, ['inputs']), ...valuesAt(root, ['mcp', 'inputs'])]
    .flatMap(itemsOf)
    .filter(isObject);
  const described =
    inputs.find((input) => input.id === id) ?? valuesAt(plugin?.manifest ?? {}, ['userConfig', id]).find(isObject);
  const { description, sensitive, password = sensitive, default: fallback, options } = described ?? {};
  const values = itemsOf(options).map((option) => (isObject(option) ? option.value : option));
  return {
    id,
    server,
    password: password === true || password === 'true',
    ...(typeof description === 'string' && { description }),
    ...((typeof fallback === 'string' || typeof fallback === 'boolean') && { default: String(fallback) }),
    ...(values.length > 0 && { options: values.filter((value) => typeof value === 'string') }),
  };
}

function itemsOf(value: Written | undefined): Written[] {
  return Array.isArray(value) ? value : [];
}
