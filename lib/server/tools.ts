/**
 * Tools (Server, "Tools").
 *
 * A tool fails in one of two ways. What the model can act on, such as a handler's exception, is a result with
 * `isError`. What is wrong with the request or with the server is a JSON-RPC error.
 */
import { INVALID_PARAMS, isRpcError, messageOf, RpcError } from '../jsonrpc/errors.ts';
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';
import { mirroredParameters, type MirroredParameter } from '../protocol/mirrored.ts';
import { objectParam } from '../protocol/params.ts';
import type { Revision } from '../protocol/revisions.ts';
import type { Content } from '../protocol/types.ts';
import type { RequestContext } from './context.ts';
import type { Handler, ToolDefinition, ToolReturn } from './definitions.ts';
import { copyOf, PendingInput } from './input.ts';
import type { Entry } from './listing.ts';
import { compileSchema, type CompiledSchema } from './schema.ts';

export class Tool implements Entry {
  readonly listed: JsonObject;
  readonly scopes: readonly string[];
  readonly mirrored: readonly MirroredParameter[];
  readonly #name: string;
  readonly #input: CompiledSchema | undefined;
  readonly #output: CompiledSchema | undefined;
  readonly #handler: Handler<never, ToolReturn>;

  constructor(name: string, definition: ToolDefinition, handler: Handler<never, ToolReturn>) {
    const { inputSchema, outputSchema, scopes = [], ...described } = definition;
    this.#name = name;
    this.#handler = handler;
    this.#input = inputSchema === undefined ? undefined : compileSchema(inputSchema, 'input');
    this.#output = outputSchema === undefined ? undefined : compileSchema(outputSchema, 'output');
    this.scopes = scopes;
    this.mirrored = mirroredParameters(this.#input?.json);
    this.listed = {
      name,
      ...described,
      inputSchema: this.#input?.json ?? { type: 'object' },
      outputSchema: this.#output?.json,
    };
  }

  listedFor(revision: Revision): JsonObject {
    return this.#structures(revision) ? this.listed : { ...this.listed, outputSchema: undefined };
  }

  async call(params: JsonObject, context: RequestContext): Promise<JsonObject | PendingInput> {
    const given = copyOf(objectParam(params.arguments ?? {}, 'arguments'));
    const checked = this.#input ? await this.#input.check(given) : { value: given };
    if (checked.fault !== undefined) {
      const message = `Invalid arguments for ${this.#name}: ${checked.fault}`;
      if (context.revision.badArguments === 'result') return { content: [text(message)], isError: true };
      throw new RpcError(INVALID_PARAMS, message);
    }

    let returned: unknown;
    try {
      returned = await this.#handler(checked.value as never, context);
    } catch (error) {
      if (isRpcError(error)) throw error;
      context.report(error);
      return { content: [text(messageOf(error))], isError: true };
    }
    if (returned instanceof PendingInput) return returned;
    const result = typeof returned === 'string' ? { content: [text(returned)] } : (returned ?? {});
    if (!isObject(result)) throw this.#broken('neither a string nor a result');
    return this.#shape(
      this.#output && !result.isError ? await this.#checked(result, this.#output) : result,
      context.revision,
    );
  }

  async #checked(result: JsonObject, schema: CompiledSchema): Promise<JsonObject> {
    if (result.structuredContent === undefined)
      throw this.#broken('no structuredContent, though it has an outputSchema');
    const checked = await schema.check(result.structuredContent);
    if (checked.fault !== undefined)
      throw this.#broken(`structuredContent that breaks its outputSchema: ${checked.fault}`);
    return { ...result, structuredContent: checked.value };
  }

  #shape(result: JsonObject, revision: Revision): JsonObject {
    const { structuredContent } = result;
    if (result.content === undefined && structuredContent === undefined && Object.keys(result).length > 0) {
      throw this.#broken('an object with neither content nor structuredContent');
    }
    const content =
      result.content ?? (structuredContent === undefined ? [] : [text(JSON.stringify(structuredContent))]);
    if (!Array.isArray(content)) throw this.#broken('content that is not an array');
    const shaped: JsonObject = { ...result, content: content.map((block) => contentFor(revision, block)) };
    if (structuredContent !== undefined && revision.structured === 'object' && !isObject(structuredContent)) {
      shaped.structuredContent = undefined;
    }
    return shaped;
  }

  /** Whether the revision can express this tool's output schema. */
  #structures(revision: Revision): boolean {
    return revision.structured === 'any' || this.#output?.json.type === 'object';
  }

  #broken(what: string): TypeError {
    return new TypeError(`The tool ${this.#name} returned ${what}.`);
  }
}

export function text(value: string): Content {
  return { type: 'text', text: value };
}

/** A handler is written once, for every revision. Content that an older client could not parse becomes text. */
export function contentFor(revision: Revision, content: Content): Content {
  if (revision.content.includes(content.type)) return content;
  if (content.type === 'resource_link') return text(`${content.name}: ${content.uri}`);
  if (content.type === 'audio') return text(`[${content.mimeType} audio, which MCP ${revision.version} cannot carry]`);
  throw new TypeError(`A handler returned content of the unknown type ${JSON.stringify(content.type)}.`);
}
