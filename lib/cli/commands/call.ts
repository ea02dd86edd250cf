/** `mcpwire call`: one tool call, with arguments as JSON or as `key=value` words that the tool's schema types. */
import { text as readAll } from 'node:stream/consumers';
import { addAbortSignal } from 'node:stream';
import { isObject } from '../../agent/json.ts';
import { didYouMean } from '../../agent/nearest.ts';
import { readResult } from '../../agent/result.ts';
import type { Progress } from '../../index.ts';
import { defineCommand, EXIT, UsageError } from '../command.ts';
import { withClient } from '../connection.ts';
import { printResult, describeUnlistedTool } from '../content.ts';
import { quotingAdvice } from '../flags.ts';
import { TARGET_FLAGS } from '../target.ts';
import type { Terminal } from '../terminal.ts';
import { asSchema, checkFinite, parseKeepingDigits, propertiesOf, typedValue, type Schema } from '../values.ts';

type Arguments = Record<string, unknown>;

const BAR_WIDTH = 20;

export const command = defineCommand({
  summary: 'Call a tool',
  usage: ['<target> <tool> [JSON | key=value …]'],
  details:
    "The tool's schema gives each value its type. Repeat a key to make a list, and write an object as JSON. " +
    'A lone - reads the JSON from stdin.',
  examples: [
    'call "npx -y @modelcontextprotocol/server-everything" get-sum a=2 b=3',
    `call https://example.com/mcp search '{"query": "tides", "limit": 3}' --json`,
  ],
  operands: [2, Infinity],
  flags: TARGET_FLAGS,

  async run(invocation) {
    const { operands, flags, terminal, signal } = invocation;
    const [, name = ''] = operands;
    // Whatever can be refused without the schema is refused before a server is started.
    const given = await readArguments(operands, signal);

    return withClient(invocation, async (client) => {
      const tools = await client.listTools({ signal });
      const tool = tools.find((candidate) => candidate.name === name);
      // A server may have tools that it does not list, so the call is still sent.
      if (!tool) terminal.warn(describeUnlistedTool(name, tools));
      const args = given instanceof Map ? typeArguments(given, asSchema(tool?.inputSchema), terminal) : given;

      terminal.status(`Calling ${name}`);
      const onProgress = (progress: Progress): void => terminal.status(progressLine(name, progress));
      const result = await client.callTool(name, args, { signal, onProgress });
      terminal.status('');
      if (flags.json) terminal.out.json(result);
      else printResult(terminal.out, result);
      if (!readResult(result).isError) return EXIT.ok;
      terminal.error(`The tool ${name} failed.`);
      return EXIT.failed;
    });
  },
});

/** Finished arguments, or the words given for each key. */
async function readArguments(operands: string[], signal: AbortSignal): Promise<Arguments | Map<string, string[]>> {
  const words = operands.slice(2);
  const [first = ''] = words;
  if (words.length === 1 && first === '-') return parseJson(await readAll(addAbortSignal(signal, process.stdin)));
  if (/^\s*'?[{[]/.test(first)) {
    if (words.length === 1) return parseJson(first);
    throw new UsageError(`JSON arguments must be the only word after the tool, in quotes: '{"a": 1}'`);
  }

  const texts = new Map<string, string[]>();
  for (const [index, word] of words.entries()) {
    const at = word.indexOf('=');
    if (at < 1) throw new UsageError(`Argument ${index + 1} is neither JSON nor key=value.${quotingAdvice(operands)}`);
    const key = word.slice(0, at);
    texts.set(key, [...(texts.get(key) ?? []), word.slice(at + 1)]);
  }
  return texts;
}

function parseJson(text: string): Arguments {
  let value: unknown;
  try {
    value = parseKeepingDigits(text);
  } catch (error) {
    // The parser's message may quote the text, and the text may hold a credential.
    const place = /at position \d+/.exec((error as Error).message)?.[0];
    const advice = text.includes('"') ? '' : ' It has no double quotes; did the shell remove them? Try key=value.';
    throw new UsageError(`The arguments are not valid JSON${place ? ` ${place}` : ''}.${advice}`);
  }
  checkFinite('A number in the arguments', text);
  if (isObject(value)) return value;
  throw new UsageError('The arguments must be a JSON object, such as {"a": 1}.');
}

function typeArguments(given: Map<string, string[]>, schema: Schema, terminal: Terminal): Arguments {
  const properties = propertiesOf(schema);
  const typed = [...given].map(([key, texts]): [string, unknown] => {
    if (properties.size > 0 && !properties.has(key) && !schema.additionalProperties) {
      terminal.warn(`The tool has no argument "${key}".${didYouMean(key, properties.keys())}`);
    }
    return [key, typedValue(key, texts, properties.get(key) ?? schema.additionalProperties, schema)];
  });
  return Object.fromEntries(typed);
}

function progressLine(name: string, { progress, total, message = '' }: Progress): string {
  if (!total || !(total > 0)) return `${name}  ${progress}  ${message}`;
  const done = Math.min(1, Math.max(0, progress / total)) || 0;
  const bar = '█'.repeat(Math.round(done * BAR_WIDTH)).padEnd(BAR_WIDTH, '░');
  return `${name}  ${bar} ${String(Math.floor(done * 100)).padStart(3)}%  ${message}`;
}
