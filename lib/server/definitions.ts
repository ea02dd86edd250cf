/** What the author of a server writes: definitions, and handlers with their context. */
import type { Principal } from '../protocol/principal.ts';
import type { ProtocolVersion } from '../protocol/revisions.ts';
import type {
  CallToolResult,
  ClientCapabilities,
  ElicitRequest,
  ElicitResult,
  GetPromptResult,
  Implementation,
  LogLevel,
  PromptArgument,
  ReadResourceResult,
  Resource,
  Root,
  SampleRequest,
  SampleResult,
  ToolAnnotations,
} from '../protocol/types.ts';
import type { JsonSchema, Schema, StandardSchema } from './schema.ts';

export interface ServerOptions extends Pick<
  Implementation,
  'name' | 'version' | 'title' | 'description' | 'icons' | 'websiteUrl'
> {
  /** Tells a model how to use the server. */
  instructions?: string;
  /** Items in one page of a list. Default 1,000. */
  pageSize?: number;
  /** How long a modern client may cache the lists. Default 0. */
  ttlMs?: number;
  /** Hears what a handler threw, stack and all, and why `verifyToken` or the store failed. */
  onError?: (error: unknown) => unknown;
}

export interface Server {
  tool<S extends Schema = JsonSchema>(
    name: string,
    definition: ToolDefinition<S>,
    handler: Handler<ArgumentsOf<S>, ToolReturn>,
  ): Registration;
  prompt<S extends Schema = JsonSchema>(
    name: string,
    definition: PromptDefinition<S>,
    handler: Handler<ArgumentsOf<S>, PromptReturn>,
  ): Registration;
  resource(
    uri: string,
    definition: ResourceDefinition,
    handler: Handler<{ uri: string }, ResourceReturn>,
  ): Registration;
  /** The handler gets the template's variables, decoded, beside the `uri`. */
  resourceTemplate(
    uriTemplate: string,
    definition: TemplateDefinition,
    handler: Handler<Untyped & { uri: string }, ResourceReturn>,
  ): Registration;
  /** Tells a resource's subscribers, on every replica, that it changed: all of them, or only one principal's. */
  resourceUpdated(uri: string, only?: { principal: string }): Promise<void>;
}

export interface Registration {
  remove(): void;
}

export type Handler<Arguments, Return> = (
  args: Arguments,
  context: HandlerContext,
) => Return | InputRequired | Promise<Return | InputRequired>;

// oxlint-disable-next-line typescript/no-explicit-any -- checked at run time, by a schema that TypeScript cannot read
export type Untyped = Record<string, any>;
type ArgumentsOf<S> = S extends StandardSchema<infer Output> ? Output : Untyped;

/** `content` may be left out beside `structuredContent`, and is then its JSON. */
export type ToolReturn = string | Partial<CallToolResult>;
export type PromptReturn = string | GetPromptResult;
/** Undefined says that there is no such resource. */
export type ResourceReturn = string | Uint8Array | ReadResourceResult | undefined;

export interface Definition extends Pick<Resource, 'title' | 'description' | 'icons' | '_meta'> {
  /** The scopes that a caller's token must all have. */
  scopes?: readonly string[];
}

export interface ToolDefinition<S extends Schema = Schema> extends Definition {
  inputSchema?: S;
  outputSchema?: Schema;
  annotations?: ToolAnnotations;
}

export interface PromptDefinition<S extends Schema = Schema> extends Definition {
  /** Give the arguments either as a list or as a schema. */
  arguments?: PromptArgument[];
  inputSchema?: S;
  complete?: Completers;
}

export interface ResourceDefinition extends Definition, Pick<Resource, 'mimeType' | 'size' | 'annotations'> {
  /** Default: the URI. */
  name?: string;
  /** How long a modern client may cache what it read. Default 0. */
  ttlMs?: number;
  /** `'public'` lets shared caches give one caller's result to another. Default `'private'`. */
  cacheScope?: 'public' | 'private';
}

export interface TemplateDefinition extends Omit<ResourceDefinition, 'size'> {
  complete?: Completers;
}

/** By argument: suggestions for what has been typed of it, given the arguments that are already chosen. */
export type Completers = Record<
  string,
  (
    typed: string,
    chosen: Record<string, string>,
    context: HandlerContext,
  ) => readonly string[] | Promise<readonly string[]>
>;

export interface HandlerContext {
  /** Aborts when the request is cancelled, or nobody is left to answer. */
  readonly signal: AbortSignal;
  /** Sent if the client asked for progress and the value has grown. Resolves when the client has room for more. */
  readonly progress: (progress: number, total?: number, message?: string) => Promise<void>;
  /** Sent if the client wants this level. Resolves when the client has room for more. */
  readonly log: (level: LogLevel, data: unknown, logger?: string) => Promise<void>;
  readonly principal: Principal | undefined;
  readonly clientCapabilities: ClientCapabilities;
  readonly protocolVersion: ProtocolVersion;
  readonly input: Input;
}

/**
 * Asks the client. Each method returns the answer to its key, or notes the question and returns undefined. A handler
 * that lacks an answer returns `required()`, and is run again from the top with the answers: ask first, act last.
 */
export interface Input {
  elicit(key: string, request: ElicitRequest): ElicitResult | undefined;
  sample(key: string, request: SampleRequest): SampleResult | undefined;
  roots(key?: string): Root[] | undefined;
  required(): InputRequired;
}

export interface InputRequired {
  readonly resultType: 'input_required';
}
