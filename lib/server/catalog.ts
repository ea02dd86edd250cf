/** What a server offers. It holds nothing about any client, so one serves all peers, transports and revisions. */
import type { Request } from '../jsonrpc/messages.ts';
import { invalidParam } from '../protocol/params.ts';
import type { Principal } from '../protocol/principal.ts';
import type { Topic } from '../protocol/caller.ts';
import type { Implementation, ServerCapabilities } from '../protocol/types.ts';
import { LISTS, Publisher, resourceTopic, type List } from './changes.ts';
import type {
  Handler,
  PromptDefinition,
  PromptReturn,
  Registration,
  ResourceDefinition,
  ResourceReturn,
  Server,
  ServerOptions,
  TemplateDefinition,
  ToolDefinition,
  ToolReturn,
} from './definitions.ts';
import { Listing, requireScopes, type Entry } from './listing.ts';
import { Prompt } from './prompts.ts';
import { Resource } from './resources.ts';
import { Tool } from './tools.ts';

/** A subscription keeps its URI for as long as it lasts. */
const MAX_SUBSCRIBED_URI = 8192;

export class Catalog implements Server {
  readonly info: Implementation;
  readonly instructions: string | undefined;
  readonly pageSize: number;
  readonly ttlMs: number;
  readonly publisher: Publisher;
  readonly tools = new Listing<Tool>('tool', () => this.#changed('tools'));
  readonly prompts = new Listing<Prompt>('prompt', () => this.#changed('prompts'));
  readonly resources = new Listing<Resource>('resource', () => this.#changed('resources'));
  readonly templates = new Listing<Resource>('resource template', () => this.#changed('resources'));
  /** They follow from what has been registered. */
  readonly capabilities: ServerCapabilities = {};
  readonly #onDeclared: (capability: string) => void;

  constructor(options: ServerOptions, report: (error: unknown) => void, onDeclared: (capability: string) => void) {
    const { instructions, pageSize = 1000, ttlMs = 0, onError: _, ...info } = options;
    if (typeof info.name !== 'string' || typeof info.version !== 'string')
      throw new TypeError('A server needs a name and a version, as strings.');
    if (!Number.isInteger(pageSize) || pageSize < 1) throw new TypeError('pageSize must be a whole number, 1 or more.');
    if (!Number.isInteger(ttlMs) || ttlMs < 0) throw new TypeError('ttlMs must be a whole number, 0 or more.');
    this.info = info;
    this.instructions = instructions;
    this.pageSize = pageSize;
    this.ttlMs = ttlMs;
    this.publisher = new Publisher(report);
    this.#onDeclared = onDeclared;
  }

  tool(name: string, definition: ToolDefinition, handler: Handler<never, ToolReturn>): Registration {
    return this.tools.add(name, handler, () => new Tool(name, definition, handler));
  }

  prompt(name: string, definition: PromptDefinition, handler: Handler<never, PromptReturn>): Registration {
    return this.prompts.add(name, handler, () => this.#completing(new Prompt(name, definition, handler)));
  }

  resource(uri: string, definition: ResourceDefinition, handler: Handler<never, ResourceReturn>): Registration {
    return this.resources.add(uri, handler, () => new Resource('uri', uri, definition, handler));
  }

  resourceTemplate(
    template: string,
    definition: TemplateDefinition,
    handler: Handler<never, ResourceReturn>,
  ): Registration {
    return this.templates.add(template, handler, () =>
      this.#completing(new Resource('uriTemplate', template, definition, handler)),
    );
  }

  resourceUpdated(uri: string, only?: { principal: string }): Promise<void> {
    // A principal that is undefined by mistake must not turn a private change into everyone's.
    if (only && typeof only.principal !== 'string')
      throw new TypeError("resourceUpdated takes a principal's id, as a string.");
    return this.publisher.publish(resourceTopic(uri, only?.principal));
  }

  /** The resource with this URI, or else the first template that gives it. */
  resourceAt(uri: unknown): Resource | undefined {
    if (typeof uri !== 'string') return undefined;
    return this.resources.get(uri) ?? [...this.templates].find(({ template }) => template?.match(uri));
  }

  /** What a request would use, if anything. */
  entryFor({ method, params }: Request): Entry | undefined {
    if (method === 'tools/call') return this.tools.get(params?.name);
    if (method === 'prompts/get') return this.prompts.get(params?.name);
    return method === 'resources/read' || method === 'resources/subscribe' ? this.resourceAt(params?.uri) : undefined;
  }

  /** What to watch on behalf of a subscriber. The resource need not exist yet. */
  topicsOf(uri: string, principal: Principal | undefined): Topic[] {
    if (uri.length > MAX_SUBSCRIBED_URI)
      throw invalidParam('a subscribed uri', `at most ${MAX_SUBSCRIBED_URI} characters`);
    const resource = this.resourceAt(uri);
    if (resource) requireScopes(resource, principal);
    return principal ? [resourceTopic(uri), resourceTopic(uri, principal.id)] : [resourceTopic(uri)];
  }

  /** The lists that the server has declared. */
  get lists(): List[] {
    return LISTS.filter((list) => this.capabilities[list]);
  }

  /** A capability stays when its last item is removed, since clients have been promised it. */
  declare(capability: string, settings: object): void {
    if (this.capabilities[capability]) return;
    this.capabilities[capability] = settings;
    this.#onDeclared(capability);
  }

  #changed(list: List): void {
    this.declare(list, list === 'resources' ? { listChanged: true, subscribe: true } : { listChanged: true });
    this.publisher.listChanged(list);
  }

  #completing<E extends Prompt | Resource>(entry: E): E {
    if (entry.completers) this.declare('completions', {});
    return entry;
  }
}
