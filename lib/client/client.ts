/** The client as its caller sees it: the same in both eras, on every transport, and across reconnects. */
import { McpwireError, messageOf } from '../jsonrpc/errors.ts';
import type { JsonObject } from '../jsonrpc/messages.ts';
import type { ProtocolVersion } from '../protocol/revisions.ts';
import { LOG_LEVELS } from '../protocol/types.ts';
import type * as mcp from '../protocol/types.ts';
import type { Candidate } from './candidates.ts';
import type { Context } from './context.ts';
import type { TransportName } from './detect.ts';
import type { Era } from './era.ts';
import type { EventName, Listener } from './events.ts';
import { meansEmptyList, toolResult } from './leniency.ts';
import { listAll, type ListMethod } from './lists.ts';
import type { CallOptions, ClientState, RequestOptions } from './options.ts';
import { isConnectionFailure, Requests } from './requests.ts';
import { Subscriptions } from './subscriptions.ts';
import { Supervisor } from './supervisor.ts';
import { ToolWatch } from './tool-watch.ts';

export class Client {
  readonly transport: TransportName | 'custom';
  /** The steps that led to the first connection, a line each. */
  readonly attempts: readonly string[];
  readonly #context: Context;
  readonly #supervisor: Supervisor;
  readonly #requests: Requests;
  readonly #subscriptions: Subscriptions;
  readonly #toolWatch: ToolWatch;

  /** @internal Only `connect` makes a client. */
  constructor(context: Context, candidate: Candidate, era: Era, attempts: readonly string[]) {
    this.transport = candidate.transport;
    this.attempts = attempts;
    this.#context = context;
    this.#supervisor = new Supervisor(context, candidate, era, (era) => this.#restore(era));
    this.#requests = new Requests(context, this.#supervisor);
    this.#subscriptions = new Subscriptions(context, this.#requests);
    this.#toolWatch = new ToolWatch(context, () => this.#list('tools/list'));
    context.signals.on('gap', (cause) => {
      context.events.warn(
        'NOTIFICATIONS_MISSED',
        `Notifications from ${context.target} may have been missed: ${cause}.`,
      );
    });
  }

  get state(): ClientState {
    return this.#supervisor.state;
  }

  get protocolVersion(): ProtocolVersion {
    return this.#supervisor.era.revision.version;
  }

  /** A modern server need not give its name. */
  get serverInfo(): mcp.Implementation | undefined {
    return this.#supervisor.era.facts.serverInfo;
  }

  get capabilities(): mcp.ServerCapabilities {
    return this.#supervisor.era.facts.capabilities;
  }

  get instructions(): string | undefined {
    return this.#supervisor.era.facts.instructions;
  }

  async listTools(options?: RequestOptions): Promise<mcp.Tool[]> {
    const tools = await this.#list<mcp.Tool>('tools/list', options);
    this.#toolWatch.saw(tools);
    return tools;
  }

  /** A tool that fails returns a result with `isError`; only a failure of the protocol or the connection is thrown. */
  async callTool(name: string, args: Record<string, unknown> = {}, options?: CallOptions): Promise<mcp.CallToolResult> {
    const result = await this.#requests.request('tools/call', { name, arguments: args }, options);
    this.#supervisor.proven();
    return toolResult(result);
  }

  listResources(options?: RequestOptions): Promise<mcp.Resource[]> {
    return this.#list('resources/list', options);
  }

  listResourceTemplates(options?: RequestOptions): Promise<mcp.ResourceTemplate[]> {
    return this.#list('resources/templates/list', options);
  }

  readResource(uri: string, options?: RequestOptions): Promise<mcp.ReadResourceResult> {
    return this.request('resources/read', { uri }, options);
  }

  listPrompts(options?: RequestOptions): Promise<mcp.Prompt[]> {
    return this.#list('prompts/list', options);
  }

  getPrompt(name: string, args?: Record<string, string>, options?: RequestOptions): Promise<mcp.GetPromptResult> {
    return this.request('prompts/get', { name, arguments: args }, options);
  }

  /** Suggests values for one argument of a prompt or a template. `options.arguments` are those already chosen. */
  async complete(
    ref: mcp.CompletionReference,
    argument: { name: string; value: string },
    options?: RequestOptions & { arguments?: Record<string, string> },
  ): Promise<mcp.Completion> {
    const context = options?.arguments && { arguments: options.arguments };
    const { completion } = await this.request('completion/complete', { ref, argument, context }, options);
    return { values: [], ...(completion as Partial<mcp.Completion>) };
  }

  /** Follows a resource, across reconnects, until the returned function is called. Updates are `notification` events too. */
  subscribe(uri: string, onUpdate?: (uri: string) => unknown, options?: RequestOptions): Promise<() => Promise<void>> {
    return this.#subscriptions.subscribe(uri, onUpdate, options);
  }

  /** Asks for log messages of this level and above. They arrive as `notifications/message`. */
  async setLogLevel(level: mcp.LogLevel, options?: RequestOptions): Promise<void> {
    if (!LOG_LEVELS.includes(level)) {
      throw new McpwireError('INVALID_ARGUMENT', `The log level must be one of ${LOG_LEVELS.join(', ')}.`);
    }
    this.#context.logLevel = level;
    await this.#requests.run('logging/setLevel', undefined, options, (era, operation) =>
      operation.delegate(() => era.setLogLevel(level)),
    );
  }

  /** Sends any request, and returns its result. */
  async request<Result = Record<string, unknown>>(
    method: string,
    params?: Record<string, unknown>,
    options?: CallOptions,
  ): Promise<Result> {
    const result = await this.#requests.request(method, params, options);
    this.#supervisor.proven();
    return result as Result;
  }

  on<Name extends EventName>(name: Name, listener: Listener<Name>): this {
    return this.#changeListeners(name, () => this.#context.events.on(name, listener));
  }

  off<Name extends EventName>(name: Name, listener: Listener<Name>): this {
    return this.#changeListeners(name, () => this.#context.events.off(name, listener));
  }

  /** Fails the requests in flight, and ends the session, the sockets or the process. Never rejects. */
  close(): Promise<void> {
    return this.#supervisor.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #changeListeners(name: EventName, change: () => void): this {
    const { events } = this.#context;
    const had = events.has(name);
    change();
    if (had === events.has(name) || this.state === 'closed') return this;
    if (name === 'notification' || name === 'toolsChanged') this.#subscriptions.listenersChanged();
    if (name === 'toolsChanged' && !had && this.capabilities.tools) this.#toolWatch.watched();
    return this;
  }

  async #list<Item>(method: ListMethod, options?: RequestOptions): Promise<Item[]> {
    const requests = this.#requests;
    let failure: unknown;
    const fetchPage = (params: JsonObject | undefined): Promise<JsonObject> =>
      requests.request(method, params, options).catch((error: unknown) => Promise.reject((failure = error)));
    try {
      return (await listAll(method, this.#supervisor.era.connection, fetchPage)) as Item[];
    } catch (error) {
      if (meansEmptyList(error, method, this.capabilities)) return [];
      throw failure ?? this.#context.failure(requests.describe(method), error);
    }
  }

  async #restore(era: Era): Promise<void> {
    const { logLevel, events } = this.#context;
    try {
      if (logLevel) await era.setLogLevel(logLevel);
    } catch (error) {
      if (era.connection.cause || isConnectionFailure(error)) throw error;
      events.warn('BACKGROUND_FAILURE', `Setting the log level again failed: ${messageOf(error)}`);
    }
    await this.#subscriptions.restore(era);
  }
}
