/**
 * The type of the server that `createServer` gives. A program may build a `Server` by hand, as a stand-in for a test,
 * so that type can gain no member. This one extends it, and infers more of what a handler takes and returns.
 */
import type { CallToolResult } from '../protocol/types.ts';
import type {
  ArgumentsOf,
  InputRequired,
  PromptDefinition,
  PromptReturn,
  Registration,
  ResourceDefinition,
  ResourceReturn,
  Server,
  ServerContext,
  TemplateDefinition,
  ToolDefinition,
  TypeOf,
  Untyped,
} from './definitions.ts';
import type { JsonSchema, Schema } from './schema.ts';

export interface OpenServer extends Server {
  tool<S extends Schema = JsonSchema, O extends Schema = JsonSchema, Given = unknown>(
    name: string,
    definition: ToolDefinition<S> & { outputSchema?: O },
    handler: Handler<ArgumentsOf<S>, string | ToolResult<TypeOf<O, 'input', unknown>, Given>>,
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
  resourceTemplate<Template extends string>(
    uriTemplate: Template,
    definition: TemplateDefinition,
    handler: Handler<(string extends Template ? Untyped : VariablesOf<Template>) & { uri: string }, ResourceReturn>,
  ): Registration;
  /** Wraps every request, in the order added. */
  use(middleware: Middleware): void;
  /** Adds a method of one's own. A name that the specification defines is refused. */
  method(name: string, handler: OwnMethod): Registration;
}

export type Handler<Arguments, Return> = (
  args: Arguments,
  context: ServerContext,
) => Return | InputRequired | Promise<Return | InputRequired>;

/** `params` is an empty object if the request has none. `next()` gives the result, or rejects with the error. */
export type Middleware = (
  request: { readonly id: string | number; readonly method: string; readonly params: Untyped },
  context: ServerContext,
  next: () => Promise<Untyped>,
) => object | Promise<object>;

/** To return nothing is to return the empty result. */
export type OwnMethod = (params: Untyped, context: ServerContext) => object | void | Promise<object | void>;

// Results

/** `Given` is the type of the `structuredContent` that the handler returns. An error need not fit the schema. */
type ToolResult<Expected, Given> = Partial<CallToolResult> &
  ({ structuredContent?: Expected | (Given & MayFit<Given, Expected>) } | { isError: true });

/** A value whose type is only wider than expected, such as `unknown`, may well fit. It is checked at run time. */
type MayFit<Given, Expected> = unknown extends Given
  ? unknown
  : string extends Given
    ? never
    : [keyof Given] extends [never]
      ? unknown
      : string extends keyof Given
        ? unknown
        : Expected extends Pick<Given, keyof Expected & keyof Given>
          ? { [Name in keyof Expected]: unknown }
          : never;

// URI templates

/** A query's variables may be absent. */
type VariablesOf<Template> = Template extends `${string}{${infer Expression}}${infer Rest}`
  ? VariablesOf<Rest> &
      (Expression extends `${'?' | '&'}${infer Names}`
        ? Partial<Record<NamesIn<Names>, string>>
        : Record<Expression extends `${'+' | '/'}${infer Name}` ? Name : Expression, string>)
  : {} extends Record<Template & string, 0>
    ? Untyped
    : unknown;

type NamesIn<List> = List extends `${infer Name},${infer Rest}` ? Name | NamesIn<Rest> : List & string;
