/** Judges a server's JSON Schemas, and values against them. Nothing is fetched, and no schema gets unbounded time. */
import { createContext, runInContext } from 'node:vm';
import type { Ajv, ErrorObject } from 'ajv';
import { inconclusive } from './finding.ts';
import { at } from './json.ts';
import type { Json } from './json.ts';

const BUDGET_MS = 2000;
const OPTIONS = { strict: false, validateFormats: false, logger: false, addUsedSchema: false } as const;

const DIALECTS = {
  '2020-12': async () => new (await import('ajv/dist/2020.js')).Ajv2020(OPTIONS),
  '2019-09': async () => new (await import('ajv/dist/2019.js')).Ajv2019(OPTIONS),
  'draft-07': async () => new (await import('ajv')).Ajv(OPTIONS),
};
export type Dialect = keyof typeof DIALECTS;

const validators = new Map<Dialect, Promise<Ajv>>();

let context: object | undefined;

function validatorFor(dialect: Dialect): Promise<Ajv> {
  if (!validators.has(dialect)) validators.set(dialect, DIALECTS[dialect]());
  return validators.get(dialect)!;
}

/** The dialects in which a schema may be read: the one it declares, or else `defaults`. None if we do not know it. */
export function dialectsOf(schema: Json, defaults: Dialect[]): Dialect[] {
  const declared = at(schema, '$schema');
  if (typeof declared !== 'string') return defaults;
  return (Object.keys(DIALECTS) as Dialect[]).filter((dialect) => declared.includes(dialect));
}

/** Why a schema is invalid in a dialect, if it is. */
export async function schemaFault(schema: Json, dialect: Dialect): Promise<string | undefined> {
  const ajv = await validatorFor(dialect);
  return ajv.validateSchema(undeclared(schema)) ? undefined : describe(ajv.errors);
}

/** Why a value does not fit a schema, if it does not. */
export async function valueFault(schema: Json, value: unknown): Promise<string | undefined> {
  const [dialect] = dialectsOf(schema, ['2020-12']);
  if (!dialect) inconclusive('The schema is in a dialect that the checker does not know.');
  const ajv = await validatorFor(dialect);
  const copy = undeclared(schema);
  const validate = (): string | undefined => {
    const fits = ajv.compile(copy);
    return fits(value) ? undefined : describe(fits.errors);
  };
  try {
    // The time limit of a script is the one way to stop a pattern that backtracks for ever.
    context = Object.assign(context ?? createContext(), { validate });
    return runInContext('validate()', context, { timeout: BUDGET_MS }) as string | undefined;
  } catch (error) {
    return inconclusive(`The schema could not be applied: ${(error as Error).message}`);
  } finally {
    ajv.removeSchema(copy);
  }
}

/** The dialect is already chosen, however its URI was spelled. `$async` would make ajv answer with a promise. */
function undeclared(schema: Json): Json {
  return { ...schema, $schema: undefined, $async: undefined };
}

function describe(errors: ErrorObject[] | null | undefined): string {
  const [first] = errors ?? [];
  return `${first?.instancePath || 'its root'} ${first?.message ?? 'is invalid'}`;
}
