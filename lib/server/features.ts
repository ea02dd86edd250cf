/** The methods that mean the same in both eras: each finds what a request names, and hands the request to it. */
import { METHOD_NOT_FOUND, RpcError } from '../jsonrpc/errors.ts';
import type { JsonObject, Request } from '../jsonrpc/messages.ts';
import { invalidParam } from '../protocol/envelope.ts';
import { METHODS } from '../protocol/methods.ts';
import type { Revision } from '../protocol/revisions.ts';
import type { ServerCapabilities } from '../protocol/types.ts';
import type { Catalog } from './catalog.ts';
import type { RequestContext } from './context.ts';
import type { PendingInput } from './input.ts';
import { requireScopes, type Entry, type Listing } from './listing.ts';
import { objectParam, stringParam, stringsParam, unknown } from './params.ts';
import { notFound } from './resources.ts';

const MAX_COMPLETIONS = 100;

/** A method exists if this era has it and the server declares the capability that it belongs to. */
export function requireMethod(method: string, era: Revision['era'], capabilities: ServerCapabilities): void {
  const row = METHODS.get(method);
  if (row && (row.era ?? era) === era && (!row.capability || capabilities[row.capability])) return;
  throw methodNotFound(method);
}

export function methodNotFound(method: string): RpcError {
  return new RpcError(METHOD_NOT_FOUND, `Method not found: ${method.slice(0, 200)}`);
}

export function runFeature(
  catalog: Catalog,
  { method, params = {} }: Request,
  context: RequestContext,
): JsonObject | Promise<JsonObject | PendingInput> {
  switch (method) {
    case 'tools/call':
      return named(catalog.tools, 'tool', stringParam(params.name, 'name'), context).call(params, context);
    case 'prompts/get':
      return named(catalog.prompts, 'prompt', stringParam(params.name, 'name'), context).get(params, context);
    case 'resources/read':
      return read(catalog, stringParam(params.uri, 'uri'), context);
    case 'completion/complete':
      return complete(catalog, params, context);
    case 'tools/list': {
      const { entries, nextCursor } = catalog.tools.page(params.cursor, catalog.pageSize);
      return { tools: entries.map((tool) => tool.listedFor(context.revision)), nextCursor };
    }
    case 'prompts/list':
      return list('prompts', catalog.prompts.page(params.cursor, catalog.pageSize));
    case 'resources/list':
      return list('resources', catalog.resources.page(params.cursor, catalog.pageSize));
    case 'resources/templates/list':
      return list('resourceTemplates', catalog.templates.page(params.cursor, catalog.pageSize));
    default:
      throw methodNotFound(method);
  }
}

function list(field: string, { entries, nextCursor }: ReturnType<Listing<Entry>['page']>): JsonObject {
  return { [field]: entries.map(({ listed }) => listed), nextCursor };
}

function named<E extends Entry>(listing: Listing<E>, noun: string, name: string, { principal }: RequestContext): E {
  const entry = listing.get(name);
  if (!entry) throw unknown(noun, name);
  requireScopes(entry, principal);
  return entry;
}

function read(catalog: Catalog, uri: string, context: RequestContext): Promise<JsonObject | PendingInput> {
  const resource = catalog.resourceAt(uri);
  if (!resource) throw notFound(uri, context.revision);
  requireScopes(resource, context.principal);
  return resource.read(uri, context);
}

/** Server, "Completion". An argument that has no completer has no suggestions. */
async function complete(catalog: Catalog, params: JsonObject, context: RequestContext): Promise<JsonObject> {
  const ref = objectParam(params.ref, 'ref');
  if (ref.type !== 'ref/prompt' && ref.type !== 'ref/resource')
    throw invalidParam('ref.type', 'ref/prompt or ref/resource');
  const resources = catalog.resources.get(ref.uri) ? catalog.resources : catalog.templates;
  const { completers = {} } =
    ref.type === 'ref/prompt'
      ? named(catalog.prompts, 'prompt', stringParam(ref.name, 'ref.name'), context)
      : named(resources, 'resource template', stringParam(ref.uri, 'ref.uri'), context);

  const argument = objectParam(params.argument, 'argument');
  const name = stringParam(argument.name, 'argument.name');
  const typed = stringParam(argument.value, 'argument.value');
  const chosen = stringsParam(objectParam(params.context ?? {}, 'context').arguments, 'context.arguments');
  const completer = Object.hasOwn(completers, name) ? completers[name] : undefined;
  const values = (await completer?.(typed, chosen, context)) ?? [];
  return {
    completion: {
      values: values.slice(0, MAX_COMPLETIONS),
      total: values.length,
      hasMore: values.length > MAX_COMPLETIONS,
    },
  };
}
