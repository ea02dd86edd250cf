/** Tools. None is called here: the results are those of the calls that the user named. */
import type { Dialect } from '../../json-schema/dialects.ts';
import { faultInSchema } from '../../json-schema/validator.ts';
import type { Exchange } from '../drivers/exchange.ts';
import { broken, doubtful, every, expect, held, inconclusive, notApplicable, worst } from '../finding.ts';
import type { Finding } from '../finding.ts';
import { dialectsOf, valueFault } from '../json-schema.ts';
import { at, isObject, objectsIn, show } from '../json.ts';
import type { Json } from '../json.ts';
import { MODERN, since } from '../revisions.ts';
import { section } from '../rule.ts';
import { callResult, conform, toolList } from '../schema.ts';
import { HEADER_TOKEN, toolOf } from '../ordinary-use.ts';
import type { Part, Traffic } from '../traffic.ts';
import { ABSENT } from '../server-at-revision.ts';
import type { ServerAtRevision } from '../server-at-revision.ts';

const NO_TOOLS = 'The server listed no tools.';
const NO_CALLS = 'No tool was called. Name one with --call.';

/** Keywords whose values are data, in which `x-mcp-header` is just a key. */
const DATA_KEYWORDS = ['const', 'default', 'enum', 'examples'];
const SCHEMA_MAPS = ['properties', 'patternProperties', 'dependentSchemas', '$defs', 'definitions'];

export const tools = section({ spec: 'server/tools#tool' }, [
  {
    id: 'tools/list-shape',
    level: 'MUST',
    title: 'Each listed tool has a name, and an input schema of type `object`',
    expected: 'A ListToolsResult, as the schema defines it',
    fix: 'Give every tool a name and "inputSchema": { "type": "object" }; leave out fields rather than sending null.',
    judge: (traffic, { revision }) => conform(traffic.completed('tools/list'), toolList, revision, NO_TOOLS),
  },
  {
    id: 'tools/valid-schemas',
    level: 'MUST',
    mustSince: '2025-11-25',
    spec: ['server/tools#tool', 'basic#schema-validation'],
    title: "A tool's schemas are valid JSON Schema, in the dialect that they declare or else in 2020-12",
    expected: "A schema that its dialect's meta-schema accepts",
    fix: 'Correct the keyword, or declare the dialect that you write with "$schema".',
    judge(_traffic, server) {
      const findings: Finding[] = [];
      // No dialect was prescribed before 2025-11-25.
      const defaults: Dialect[] = since('2025-11-25').includes(server.revision) ? ['2020-12'] : ['2020-12', 'draft-07'];
      const keys = since('2025-06-18').includes(server.revision) ? ['inputSchema', 'outputSchema'] : ['inputSchema'];
      for (const { value: tool, proof } of listed(server)) {
        for (const key of keys) {
          const schema = tool[key];
          // A root of the wrong type is reported with the list's shape.
          if (!isObject(schema) || (key === 'inputSchema' && schema.type !== 'object')) continue;
          const faults = dialectsOf(schema, defaults).map((dialect) => faultInSchema(schema, dialect));
          if (faults.length === 0) continue;
          const actual = `In the ${key} of ${show(tool.name)}: ${faults[0]}`;
          findings.push(faults.includes(undefined) ? held() : { ...broken(actual, proof), part: schema });
        }
      }
      return findings.length > 0 ? worst(findings) : inconclusive('No schema is in a dialect that the checker knows.');
    },
  },
  {
    id: 'tools/names',
    level: 'SHOULD',
    revisions: since('2025-11-25'),
    spec: 'server/tools#tool-names',
    title: 'A name has 1 to 128 letters, digits, `_`, `-` or `.`',
    expected: 'A name such as admin.list_users',
    fix: 'Keep spaces and other signs for the title.',
    judge: (_traffic, server) =>
      every(listed(server), NO_TOOLS, ({ value: { name } }) => {
        return typeof name === 'string' && !/^[\w.-]{1,128}$/.test(name) && `A tool is named ${show(name)}`;
      }),
  },
  {
    id: 'tools/unique-names',
    level: 'SHOULD',
    title: 'No two tools have the same name',
    expected: 'A name of its own for each tool',
    fix: 'Rename one of them.',
    judge(_traffic, server) {
      const seen = new Map<unknown, Part>();
      return every(listed(server), NO_TOOLS, (tool) => {
        const twin = seen.get(tool.value.name);
        seen.set(tool.value.name, tool);
        // The very same tool on a second page is a fault of paging.
        const repeated = twin?.proof !== tool.proof && show(twin?.value) === show(tool.value);
        return twin && !repeated && `Two tools are named ${show(tool.value.name)}`;
      });
    },
  },
  {
    id: 'tools/stable-order',
    level: 'SHOULD',
    stage: 'shared',
    revisions: MODERN,
    spec: 'server/tools#capabilities',
    title: 'Tools are listed in the same order each time',
    expected: 'The same order',
    fix: 'Sort the tools, or keep them in the order of registration.',
    async probe(server) {
      if (listed(server).length < 2) notApplicable('The server has fewer than two tools.');
      const connection = await server.connection();
      const listings = [server.listings.get('tools')!];
      for (let round = 0; round < 3; round++) listings.push(await server.list('tools', connection));
      const names = listings.map(({ items }) => items.map(({ name }) => show(name)));
      const reordered = names.findIndex(
        (each) => show(each) !== show(names[0]) && show(each.toSorted()) === show(names[0]!.toSorted()),
      );
      return reordered === -1
        ? held()
        : broken('The order changed.', listings[0]!.pages[0], listings[reordered]!.pages[0]);
    },
  },
  {
    id: 'tools/header-annotations',
    level: 'MUST',
    revisions: MODERN,
    spec: 'server/tools#x-mcp-header',
    title: 'An `x-mcp-header` is a unique token, on a string, integer or boolean reached through `properties` alone',
    expected: 'An annotation that a client can mirror',
    fix: 'Correct or remove the annotation: HTTP clients must drop the whole tool.',
    judge: (_traffic, server) =>
      every(
        listed(server).filter(({ value }) => annotationsIn(value.inputSchema, true).length > 0),
        'No tool has an x-mcp-header.',
        ({ value }) => {
          const fault = annotationFault(annotationsIn(value.inputSchema, true));
          return fault && `In ${show(value.name)}, an x-mcp-header ${fault}`;
        },
      ),
  },
  {
    id: 'tools/unknown-tool',
    level: 'SHOULD',
    stage: 'risky',
    oncePerEra: true,
    spec: 'server/tools#error-handling',
    title: 'A call to a tool that does not exist gets a JSON-RPC error',
    expected: 'An error, such as -32602',
    fix: 'Answer -32602, and keep isError for failures inside a tool.',
    async probe(server) {
      server.require('tools');
      const call = await server.ask('tools/call', { name: ABSENT, arguments: {} });
      return expect(call.error !== undefined, 'An unknown tool', call);
    },
  },
  {
    id: 'tools/result-shape',
    level: 'MUST',
    spec: 'server/tools#tool-result',
    title: "A tool's result has a list of content blocks, each of a known type",
    expected: 'A CallToolResult, as the schema defines it',
    fix: 'Return { "content": [{ "type": "text", "text": "…" }] }.',
    judge(traffic, { revision }) {
      const results = traffic.completed('tools/call');
      const call = traffic.exchanges.find(({ method, unusual }) => method === 'tools/call' && !unusual);
      if (call && results.length === 0) inconclusive(`The call got ${call.outcome}`, call);
      return conform(results, callResult, revision, NO_CALLS);
    },
  },
  {
    id: 'tools/failure-as-result',
    level: 'SHOULD',
    spec: 'server/tools#error-handling',
    title: "A tool's own failure is a result with `isError`, not a JSON-RPC error",
    expected: 'A result with "isError": true, which a model gets to read',
    fix: 'Catch what the tool throws, and return { "content": [{ "type": "text", "text": "…" }], "isError": true }.',
    judge: reportsFailureAsResult,
  },
  {
    id: 'tools/output-schema',
    level: 'MUST',
    revisions: since('2025-06-18'),
    spec: 'server/tools#output-schema',
    title: 'A tool with an output schema returns structured content that fits it',
    expected: 'structuredContent that the outputSchema accepts',
    fix: 'Validate structuredContent against the schema before sending it.',
    judge(traffic, server) {
      const findings: Finding[] = [];
      for (const { value, proof } of traffic.completed('tools/call')) {
        const schema = calledTool(server, proof.exchange!)?.outputSchema;
        if (!isObject(schema) || value.isError === true) continue;
        const fault = 'structuredContent' in value ? valueFault(schema, value.structuredContent) : 'it is missing';
        findings.push(fault === undefined ? held(proof) : broken(`structuredContent does not fit: ${fault}`, proof));
      }
      return findings.length > 0
        ? worst(findings)
        : notApplicable('No tool with an output schema succeeded. Name one with --call.');
    },
  },
  {
    id: 'tools/structured-as-text',
    level: 'SHOULD',
    revisions: since('2025-06-18'),
    spec: 'server/tools#structured-content',
    title: 'Structured content is also given as text, for older clients',
    expected: 'A text block beside structuredContent',
    fix: 'Add a text block with the same JSON.',
    judge: (traffic) =>
      every(
        traffic
          .completed('tools/call')
          .filter(({ value }) => value.structuredContent !== undefined && Array.isArray(value.content)),
        'No tool returned structured content. Name one with --call.',
        // The specification's own examples put prose there, so any text will do.
        ({ value }) => !objectsIn(value.content).some(({ type }) => type === 'text') && 'There is no text block.',
      ),
  },
  {
    id: 'tools/validates-input',
    level: 'MUST',
    spec: 'server/tools#security-considerations',
    title: 'A call whose arguments break the input schema does not succeed',
    expected: 'A result with isError, or an error',
    fix: "Validate the arguments against the tool's inputSchema before it runs.",
    judge: validatesInput,
  },
]);

/** The listed tools, each with the page that listed it. */
function listed(server: ServerAtRevision): Part[] {
  const pages = server.listings.get('tools')?.pages ?? [];
  const all = pages.flatMap(({ result, response }) =>
    objectsIn(result?.tools).map((value) => ({ value, proof: response! })),
  );
  return all.length > 0 ? all : notApplicable(NO_TOOLS);
}

function calledTool(server: ServerAtRevision, call: Exchange): Json | undefined {
  return toolOf(server, at(call.sent, 'params', 'name'));
}

function reportsFailureAsResult({ exchanges }: Traffic, server: ServerAtRevision): Finding {
  const findings: Finding[] = [];
  for (const call of exchanges.filter(
    ({ method, unusual, blocked }) => method === 'tools/call' && !unusual && !blocked,
  )) {
    const tool = calledTool(server, call);
    if (call.result?.isError === true) findings.push(held(call));
    if (!tool || call.code === undefined || isProtocolError(call.code)) continue;
    // Arguments that break the schema may be refused either way, and so may a plain call of a tool that needs a task.
    const schema = isObject(tool.inputSchema) ? tool.inputSchema : {};
    const invalid = valueFault(schema, at(call.sent, 'params', 'arguments')) !== undefined;
    if ((invalid && call.code === -32602) || at(tool, 'execution', 'taskSupport') === 'required') continue;
    findings.push(broken(`${show(tool.name)} got ${call.outcome}`, call));
  }
  return findings.length > 0 ? worst(findings) : notApplicable('No tool failed. Name one that does with --call.');
}

/** The specification gives these codes to faults of the request, which are found before a tool runs. */
function isProtocolError(code: number): boolean {
  return [-32700, -32600, -32601].includes(code) || (code <= -32020 && code >= -32099);
}

/** The checker makes up no arguments for a real tool, so this is judged only on invalid ones that the user gave. */
function validatesInput({ exchanges }: Traffic, server: ServerAtRevision): Finding {
  const findings: Finding[] = [];
  for (const call of exchanges.filter(
    ({ method, unusual, response }) => method === 'tools/call' && !unusual && response,
  )) {
    const schema = calledTool(server, call)?.inputSchema;
    const fault =
      isObject(schema) && schema.type === 'object'
        ? valueFault(schema, at(call.sent, 'params', 'arguments'))
        : undefined;
    if (fault === undefined || call.result?.resultType === 'task') continue;
    // Dropping an unknown argument, or reading "1" as 1, is validation too, of a lenient kind.
    const lenient = !fault.includes('required property');
    const actual = `The call succeeded, though its arguments do not fit: ${fault}`;
    findings.push(
      !call.result || call.result.isError === true ? held(call) : (lenient ? doubtful : broken)(actual, call),
    );
  }
  return findings.length > 0
    ? worst(findings)
    : notApplicable('No call had invalid arguments. Name one that has with --call.');
}

interface Annotation {
  schema: Json;
  reachable: boolean;
}

function annotationsIn(schema: unknown, reachable: boolean): Annotation[] {
  if (Array.isArray(schema)) return schema.flatMap((each) => annotationsIn(each, false));
  if (!isObject(schema)) return [];
  const below = Object.entries(schema).flatMap(([keyword, value]) => {
    if (DATA_KEYWORDS.includes(keyword)) return [];
    if (!SCHEMA_MAPS.includes(keyword) || !isObject(value)) return annotationsIn(value, false);
    return Object.values(value).flatMap((each) => annotationsIn(each, reachable && keyword === 'properties'));
  });
  return 'x-mcp-header' in schema ? [{ schema, reachable }, ...below] : below;
}

function annotationFault(annotations: Annotation[]): string | undefined {
  const seen = new Set<string>();
  for (const { schema, reachable } of annotations) {
    const name = schema['x-mcp-header'];
    const types = [schema.type ?? []].flat().filter((type) => type !== 'null');
    if (typeof name !== 'string' || !HEADER_TOKEN.test(name)) return `is not a token: ${show(name)}`;
    if (!reachable) return `is not reached through properties alone: ${name}`;
    if (seen.has(name.toLowerCase())) return `is used twice: ${name}`;
    if (types.some((type) => !['string', 'integer', 'boolean'].includes(type as string)))
      return `is on the type ${show(schema.type)}`;
    seen.add(name.toLowerCase());
  }
  return undefined;
}
