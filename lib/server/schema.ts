/**
 * A tool's schema in the two forms that a server needs: JSON Schema to list, and a function that checks a value.
 * (Base protocol, "JSON Schema Usage".)
 *
 * JSON Schema is compiled by ajv, which is loaded by the first one that is registered and is given no way to fetch a
 * `$ref`. A Standard Schema, such as zod's, checks values itself.
 */
import { createRequire } from 'node:module';
import type { Ajv, ErrorObject, Options } from 'ajv';

export type JsonSchema = Readonly<Record<string, unknown>>;

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Verdict = { readonly value: unknown; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** The parts of Standard Schema and Standard JSON Schema (standardschema.dev) that are used here. */
export interface StandardSchema<Output = unknown> {
  readonly '~standard': {
    readonly validate: (value: unknown) => Verdict | Promise<Verdict>;
    readonly jsonSchema: Readonly<Record<'input' | 'output', (options: { target: 'draft-2020-12' }) => JsonSchema>>;
    readonly types?: { readonly output: Output } | undefined;
  };
}

export type Schema = JsonSchema | StandardSchema;

/** The value to go on with, or what is wrong with it and in which field. */
export type Checked = { value: unknown; fault?: undefined } | { fault: string };

export interface CompiledSchema {
  readonly json: JsonSchema;
  check(value: unknown): Checked | Promise<Checked>;
}

/** Throws, with the cause, if the schema is not valid. Arguments are always an object. */
export function compileSchema(schema: Schema, side: 'input' | 'output'): CompiledSchema {
  try {
    const compiled = compile(schema, side);
    if (side === 'input' && compiled.json.type !== 'object') throw new TypeError('its type must be "object"');
    return compiled;
  } catch (cause) {
    throw new TypeError(`its ${side}Schema is not valid: ${(cause as Error).message}`, { cause });
  }
}

function compile(schema: Schema, side: 'input' | 'output'): CompiledSchema {
  if (typeof schema !== 'object' || schema === null) throw new TypeError('it is not an object');
  if (!('~standard' in schema)) return { json: schema, check: compileJsonSchema(schema) };

  const standard = (schema as StandardSchema)['~standard'];
  if (!standard.jsonSchema) throw new TypeError('it cannot give JSON Schema; zod can from version 4.2');
  return {
    json: standard.jsonSchema[side]({ target: 'draft-2020-12' }),
    async check(value) {
      const verdict = await standard.validate(value);
      return verdict.issues ? { fault: verdict.issues.slice(0, MAX_ISSUES).map(describeIssue).join('; ') } : verdict;
    },
  };
}

const MAX_ISSUES = 10;

function describeIssue({ message, path = [] }: Issue): string {
  const field = path.map((step) => String(typeof step === 'object' ? step.key : step)).join('.');
  return field ? `${field}: ${message}` : message;
}

const DEFAULT_DIALECT = 'json-schema.org/draft/2020-12/schema';
const DIALECT_MODULES = new Map([
  [DEFAULT_DIALECT, 'ajv/dist/2020.js'],
  ['json-schema.org/draft-07/schema', 'ajv'],
]);

// Unknown keywords and `format` are annotations, as JSON Schema has it.
const AJV_OPTIONS: Options = { strict: false, validateFormats: false, logger: false, ownProperties: true };

const require = createRequire(import.meta.url);
const metaValidators = new Map<string, Ajv>();

export function compileJsonSchema(schema: JsonSchema): (value: unknown) => Checked {
  // `$async` is ajv's own keyword, and would make every check return a promise, which reads as a pass.
  const { $schema = DEFAULT_DIALECT, $async: _, ...body } = schema;
  const module = typeof $schema === 'string' && DIALECT_MODULES.get($schema.replace(/^https?:\/\/|#$/g, ''));
  if (!module) throw new TypeError(`its dialect ${JSON.stringify($schema)} is not supported; use 2020-12 or draft-07`);
  const Validator = require(module) as typeof Ajv;

  const meta = metaValidators.get(module) ?? new Validator(AJV_OPTIONS);
  metaValidators.set(module, meta);
  if (!meta.validateSchema(body)) throw new TypeError(describeError(meta.errors?.[0]));

  // An ajv keeps all that it has compiled. With one each, schemas may share an `$id`, and are freed with their tools.
  const validate = new Validator({ ...AJV_OPTIONS, validateSchema: false }).compile(body);
  return (value) => (validate(value) ? { value } : { fault: validate.errors?.map(describeError).join('; ') ?? '' });
}

function describeError(error: ErrorObject | undefined): string {
  const { instancePath = '', message = 'is not valid', params = {} } = error ?? {};
  const field = instancePath.slice(1).replaceAll('/', '.');
  const detail: unknown = params.additionalProperty ?? params.unevaluatedProperty ?? params.allowedValues;
  return `${field ? `${field} ` : ''}${message}${detail === undefined ? '' : `: ${JSON.stringify(detail)}`}`;
}
