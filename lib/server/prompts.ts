/** Prompts (Server, "Prompts"). Their arguments are always strings. */
import { INVALID_PARAMS, RpcError } from '../jsonrpc/errors.ts';
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';
import { invalidParam, stringsParam } from '../protocol/params.ts';
import type { GetPromptResult, ObjectSchema, PromptArgument } from '../protocol/types.ts';
import type { RequestContext } from './context.ts';
import type { Completers, Handler, PromptDefinition, PromptReturn } from './definitions.ts';
import { copyOf, PendingInput } from './input.ts';
import type { Entry } from './listing.ts';
import { compileSchema, type CompiledSchema } from './schema.ts';
import { contentFor, text } from './tools.ts';

export class Prompt implements Entry {
  readonly listed: { name: string; arguments: PromptArgument[] | undefined };
  readonly scopes: readonly string[];
  readonly completers: Completers | undefined;
  readonly #schema: CompiledSchema | undefined;
  readonly #handler: Handler<never, PromptReturn>;

  constructor(name: string, definition: PromptDefinition, handler: Handler<never, PromptReturn>) {
    const { inputSchema, complete, scopes = [], ...described } = definition;
    if (inputSchema && described.arguments) throw new Error('it may have arguments or an inputSchema, not both');
    this.#schema = inputSchema && compileSchema(inputSchema, 'input');
    this.#handler = handler;
    this.scopes = scopes;
    this.completers = complete;
    this.listed = { name, ...described, arguments: this.#schema ? argumentsOf(this.#schema) : described.arguments };
  }

  async get(params: JsonObject, context: RequestContext): Promise<JsonObject | PendingInput> {
    const given = copyOf(stringsParam(params.arguments, 'arguments'));
    const missing = this.listed.arguments?.find(({ name, required }) => required && !Object.hasOwn(given, name));
    if (missing) throw invalidParam(`arguments.${missing.name}`, 'given');
    const checked = this.#schema ? await this.#schema.check(given) : { value: given };
    if (checked.fault !== undefined)
      throw new RpcError(INVALID_PARAMS, `Invalid arguments for ${this.listed.name}: ${checked.fault}`);

    const returned: unknown = await this.#handler(checked.value as never, context);
    if (returned instanceof PendingInput) return returned;
    if (typeof returned === 'string') return { messages: [{ role: 'user', content: text(returned) }] };
    if (!isObject(returned) || !Array.isArray(returned.messages)) {
      throw new TypeError(`The prompt ${this.listed.name} returned neither a string nor { messages }.`);
    }
    const { messages } = returned as GetPromptResult;
    return {
      ...returned,
      messages: messages.map((message) => ({ ...message, content: contentFor(context.revision, message.content) })),
    };
  }
}

function argumentsOf({ json }: CompiledSchema): PromptArgument[] {
  const { properties = {}, required = [] } = json as ObjectSchema;
  return Object.entries(properties).map(([name, { description }]) => ({
    name,
    description: description as string | undefined,
    required: required.includes(name),
  }));
}
