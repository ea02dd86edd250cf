/**
 * A tool as any model's API is told of it.
 *
 * The APIs take less of JSON Schema than MCP allows, and one schema that they refuse fails the whole request, with
 * every other tool in it. So a schema is loosened where it must be. The server still checks the real one.
 */
import type { NamedTool } from '../names.ts';

type Schema = Record<string, unknown>;

export interface Parameters {
  type: 'object';
  properties: Schema;
  [keyword: string]: unknown;
}

export interface Definition {
  name: string;
  description: string;
  parameters: Parameters;
}

/** Keywords whose values are schemas, by how they hold them. */
const HOLDS_ONE = new Set(['items', 'additionalProperties']);
const HOLDS_LIST = new Set(['anyOf', 'oneOf', 'allOf', 'prefixItems']);
const HOLDS_NAMED = new Set(['properties', '$defs', 'definitions']);

export function definitionOf(tool: NamedTool): Definition {
  const description = tool.description || tool.title || tool.originalName;
  return { name: tool.name, description, parameters: parametersOf(tool.inputSchema) };
}

/** The root must be a plain object with `properties`. Its alternatives become optional properties and a sentence. */
function parametersOf(inputSchema: unknown): Parameters {
  const { anyOf, oneOf, allOf, not, enum: values, ...root } = asSchema(withItems(inputSchema));
  const branches = [allOf, anyOf, oneOf].flat().map(asSchema);
  const properties = Object.fromEntries(
    [...branches, root].flatMap((part) => Object.entries(asSchema(part.properties))),
  );
  const dropped = JSON.stringify({ anyOf, oneOf, allOf, not, enum: values });
  if (dropped === '{}') return { ...root, type: 'object', properties };

  // The branches may describe one property differently, as a discriminator does.
  for (const name of Object.keys(properties).filter((key) => !Object.hasOwn(asSchema(root.properties), key))) {
    const forms = branches.map((branch) => asSchema(branch.properties)[name]).filter((form) => form !== undefined);
    if (forms.length > 1) properties[name] = { anyOf: forms };
  }
  const sentences = [root.description, `The arguments must also satisfy this JSON Schema: ${dropped}`];
  const description = sentences.filter((sentence) => typeof sentence === 'string').join('\n');
  return { ...root, type: 'object', properties, description };
}

/** An array must say what it holds, even if that is anything. */
function withItems(schema: unknown): unknown {
  if (!isSchema(schema)) return schema;
  const keywords = Object.entries(schema).map(([keyword, value]) => {
    if (HOLDS_ONE.has(keyword)) return [keyword, withItems(value)];
    if (HOLDS_LIST.has(keyword) && Array.isArray(value)) return [keyword, value.map(withItems)];
    if (!HOLDS_NAMED.has(keyword) || !isSchema(value)) return [keyword, value];
    return [keyword, Object.fromEntries(Object.entries(value).map(([name, named]) => [name, withItems(named)]))];
  });
  if ([schema.type].flat().includes('array') && schema.items === undefined) keywords.push(['items', {}]);
  return Object.fromEntries(keywords);
}

function isSchema(value: unknown): value is Schema {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function asSchema(value: unknown): Schema {
  return isSchema(value) ? value : {};
}
