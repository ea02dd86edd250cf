/** The methods that mean the same in both eras: each finds what a request names, and hands the request to it. */
import { INVALID_PARAMS, RpcError } from '../jsonrpc/errors.ts';
import type { JsonObject } from '../jsonrpc/messages.ts';
import { invalidParam, objectParam, stringParam, stringsParam } from '../protocol/params.ts';
import type { Catalog } from './catalog.ts';
import type { RequestContext } from './context.ts';
import type { PendingInput } from './input.ts';
import { requireScopes, type Entry, type Listing } from './listing.ts';
import { notFound } from './resources.ts';

const MAX_COMPLETIONS = 100;

/** Gives a result, or the questions that its handler needs answered first. */
export type Feature = (params: JsonObject, context: RequestContext) => JsonObject | Promise<JsonObject | PendingInput>;

export function featureMethods(catalog: Catalog): Record<string, Feature> {
  const { tools, prompts, resources, templates, pageSize } = catalog;
  return {
    'tools/list'({ cursor }, { revision }) {
      const { entries, nextCursor } = tools.page(cursor, pageSize);
      return { tools: entries.map((tool) => tool.listedFor(revision)), nextCursor };
    },
    'tools/call': (params, context) =>
      named(tools, 'tool', stringParam(params.name, 'name'), context).call(params, context),
    'prompts/list': ({ cursor }) => list('prompts', prompts.page(cursor, pageSize)),
    'prompts/get': (params, context) =>
      named(prompts, 'prompt', stringParam(params.name, 'name'), context).get(params, context),
    'resources/list': ({ cursor }) => list('resources', resources.page(cursor, pageSize)),
    'resources/templates/list': ({ cursor }) => list('resourceTemplates', templates.page(cursor, pageSize)),
    'resources/read': (params, context) => read(catalog, stringParam(params.uri, 'uri'), context),
    'completion/complete': (params, context) => complete(catalog, params, context),
  };
}

function list(field: string, { entries, nextCursor }: ReturnType<Listing<Entry>['page']>): JsonObject {
  return { [field]: entries.map(({ listed }) => listed), nextCursor };
}

function named<E extends Entry>(listing: Listing<E>, noun: string, name: string, { principal }: RequestContext): E {
  const entry = listing.get(name);
  if (!entry) throw new RpcError(INVALID_PARAMS, `Unknown ${noun}: ${name.slice(0, 200)}`);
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
