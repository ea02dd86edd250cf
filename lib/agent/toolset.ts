/**
 * Many servers as one set of tools.
 *
 * The set is derived: whenever a member's list changes, all tools are named and filtered again. No member waits for
 * another, so one that is down costs only its own tools.
 */
import { isDeepStrictEqual } from 'node:util';
import { McpwireError, type CallOptions, type CallToolResult, type ConnectOptions, type Target } from '../index.ts';
import { Member, type ServerStatus } from './member.ts';
import { nameTools, type NamedTool } from './names.ts';
import { nearest } from './nearest.ts';
import { aiSdkTools, type AiSdkTool } from './shapes/ai-sdk.ts';
import { anthropic, type AnthropicShape } from './shapes/anthropic.ts';
import { openaiChat, openaiResponses, type OpenaiChatShape, type OpenaiResponsesShape } from './shapes/openai.ts';

/** What makes sense for one server alone, credentials above all, comes from `optionsFor`. */
type SharedOptions = Omit<ConnectOptions, 'headers' | 'auth' | 'env' | 'cwd' | 'transport' | 'signal'>;

export interface ConnectAllOptions extends SharedOptions {
  /** How long to wait for the slowest server. It still joins when it is ready. Default: 10 s. */
  waitMs?: number;
  /** Gives up the wait and closes everything. It has no effect once `connectAll` has resolved. */
  signal?: AbortSignal;
  /** One server's own options, over the shared ones. */
  optionsFor?: (server: string) => ConnectOptions | undefined;
  /** A tool that fails it is neither listed nor callable. */
  filter?: (tool: NamedTool) => boolean;
  /** Asked before each call, which is sent only if it gives true. */
  approve?: (call: { tool: NamedTool; args: Arguments; signal?: AbortSignal }) => boolean | Promise<boolean>;
  /** Hears of each server that is down, slow or faulty. */
  onWarning?: (server: string, cause: string) => void;
}

type Arguments = Record<string, unknown>;
type Listener = (tools: NamedTool[]) => void;

export interface Toolset extends AsyncDisposable {
  /** Every tool, in the order of the servers as given. */
  list(): NamedTool[];
  /** A tool's `isError` result is returned, not thrown. */
  call(name: string, args?: Arguments, options?: CallOptions): Promise<CallToolResult>;
  servers(): ServerStatus[];
  on(event: 'toolsChanged', listener: Listener): this;
  off(event: 'toolsChanged', listener: Listener): this;
  close(): Promise<void>;

  readonly openaiChat: OpenaiChatShape;
  readonly openaiResponses: OpenaiResponsesShape;
  readonly anthropic: AnthropicShape;
  /** The `tools` of the Vercel AI SDK's `generateText` and `streamText`, as they are now. */
  aiSdk(options?: Omit<CallOptions, 'signal'>): Record<string, AiSdkTool>;
}

export async function connectAll(servers: Record<string, Target>, options: ConnectAllOptions = {}): Promise<Toolset> {
  const { waitMs = 10_000, signal } = options;
  if (typeof servers !== 'object' || servers === null || Array.isArray(servers) || servers instanceof Promise) {
    const expected = 'servers by name, such as { memory: "npx -y some-server" } or `await loadConfig(path)`';
    throw new McpwireError('INVALID_ARGUMENT', `connectAll takes an object of ${expected}.`);
  }
  if (!(waitMs >= 0)) throw new McpwireError('INVALID_ARGUMENT', 'waitMs must be a number, 0 or more.');

  if (!signal?.aborted) {
    const toolset = new OpenToolset(servers, options);
    await toolset.wait(waitMs, signal);
    if (!signal?.aborted) return toolset;
    await toolset.close();
  }
  throw new McpwireError('ABORTED', 'connectAll was aborted.', { cause: signal?.reason });
}

class OpenToolset implements Toolset {
  readonly openaiChat = openaiChat(this);
  readonly openaiResponses = openaiResponses(this);
  readonly anthropic = anthropic(this);
  readonly #options: ConnectAllOptions;
  readonly #members: Member[];
  readonly #listeners = new Set<Listener>();
  #tools = new Map<string, NamedTool>();
  #closed: Promise<void> | undefined;

  constructor(servers: Record<string, Target>, options: ConnectAllOptions) {
    const {
      waitMs: _waitMs,
      filter: _filter,
      approve: _approve,
      onWarning: _onWarning,
      optionsFor,
      ...shared
    } = options;
    this.#options = options;
    // `optionsFor` may throw, so it is asked about every server before any is started.
    const plans = Object.entries(servers).map(([name, target]) => ({ name, target, own: optionsFor?.(name) }));
    this.#members = plans.map(({ name, target, own }) => {
      const listener = { toolsChanged: () => this.#refresh(name), warn: (cause: string) => this.#warn(name, cause) };
      return new Member(name, target, { ...shared, ...own }, listener);
    });
  }

  async wait(waitMs: number, signal: AbortSignal | undefined): Promise<void> {
    await new Promise<void>((resolve) => {
      const finish = (): void => {
        clearTimeout(timer);
        signal?.removeEventListener('abort', finish);
        resolve();
      };
      const timer = setTimeout(finish, Math.min(waitMs, 2 ** 31 - 1));
      signal?.addEventListener('abort', finish);
      void Promise.all(this.#members.map((member) => member.tried)).then(finish);
    });
    for (const { name, state } of signal?.aborted ? [] : this.servers()) {
      if (state === 'connecting') this.#warn(name, `No answer within ${waitMs} ms. It joins when it is ready.`);
    }
  }

  list(): NamedTool[] {
    return [...this.#tools.values()];
  }

  servers(): ServerStatus[] {
    return this.#members.map((member) => member.status);
  }

  async call(name: string, args: Arguments = {}, options: CallOptions = {}): Promise<CallToolResult> {
    const tool = this.#find(name);
    const { approve } = this.#options;
    if (approve && (await approve({ tool, args, signal: options.signal })) !== true) {
      throw new McpwireError('NOT_APPROVED', `The call to ${name} was not approved, so it did not run.`);
    }
    // An approval takes time, in which the tool or its server may have gone.
    const { server, originalName } = this.#find(name);
    const { client } = this.#members.find((member) => member.name === server)!.status;
    return client!.callTool(originalName, args, options);
  }

  aiSdk(options?: Omit<CallOptions, 'signal'>): Record<string, AiSdkTool> {
    return aiSdkTools(this, options);
  }

  on(event: 'toolsChanged', listener: Listener): this {
    if (event !== 'toolsChanged') throw new McpwireError('INVALID_ARGUMENT', "A toolset's one event is toolsChanged.");
    this.#listeners.add(listener);
    return this;
  }

  off(_event: 'toolsChanged', listener: Listener): this {
    this.#listeners.delete(listener);
    return this;
  }

  close(): Promise<void> {
    this.#tools = new Map();
    return (this.#closed ??= Promise.all(this.#members.map((member) => member.close())).then(() => {}));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #find(name: string): NamedTool {
    if (this.#closed) throw new McpwireError('CLOSED', `Cannot call ${name}: the toolset is closed.`);
    const tool = this.#tools.get(name);
    if (tool) return tool;
    throw new McpwireError('UNKNOWN_TOOL', `There is no tool ${JSON.stringify(name)}. ${this.#advice(String(name))}`);
  }

  #advice(name: string): string {
    const owner = this.servers().find((server) => name.startsWith(`${server.name}__`));
    if (owner && !owner.client) return `Its server is not connected: ${owner.error?.message ?? 'no answer yet.'}`;
    // Models often drop the server's part.
    const meant = this.list().find((tool) => tool.originalName === name)?.name ?? nearest(name, this.#tools.keys());
    return meant === undefined ? 'No tools are available.' : `The nearest is "${meant}".`;
  }

  #refresh(changed: string): void {
    if (this.#closed) return;
    const { filter = () => true } = this.#options;
    const tools = nameTools(this.#members).filter((tool) => this.#guard(tool.server, 'filter', () => filter(tool)));
    if (isDeepStrictEqual(tools, this.list())) return;
    this.#tools = new Map(tools.map((tool) => [tool.name, tool]));
    for (const listener of this.#listeners)
      this.#guard(changed, 'A toolsChanged listener', () => listener(this.list()));
  }

  /** The caller's code runs in the background here, where a throw would reach nobody and stop a member. */
  #guard<Result>(server: string, what: string, run: () => Result): Result | undefined {
    const report = (error: unknown): void => this.#warn(server, `${what} threw: ${String(error)}`);
    try {
      const result = run();
      if (result instanceof Promise) result.catch(report);
      return result;
    } catch (error) {
      report(error);
      return undefined;
    }
  }

  #warn(server: string, cause: string): void {
    try {
      if (!this.#closed) this.#options.onWarning?.(server, cause);
    } catch {
      // There is nobody left to tell.
    }
  }
}
