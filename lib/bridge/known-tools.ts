/**
 * What the bridge must know of a tool to pass a modern call on: which of its arguments headers repeat, and whether a
 * legacy upstream wants it called as a task. That is learnt from the lists that pass, or else from one of its own.
 */
import { listAll } from '../client/lists.ts';
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';
import { META } from '../protocol/meta.ts';
import { mirroredParameters, type MirroredParameter } from '../protocol/mirrored.ts';
import type { RequestContext } from '../server/context.ts';
import type { UpstreamConnection } from './connection.ts';

/** How long a call waits for that list. */
const LIST_WAIT_MS = 5000;

export interface ToolFacts {
  readonly mirrored: MirroredParameter[];
  readonly taskSupport: unknown;
}

const UNLISTED: ToolFacts = { mirrored: [], taskSupport: undefined };

/** Sends a request of the bridge's own. Its result comes to `note`, as a caller's does. */
type Send = (context: RequestContext, method: string, params: JsonObject, signal: AbortSignal) => Promise<JsonObject>;

export class KnownTools {
  readonly #connection: UpstreamConnection;
  readonly #send: Send;
  readonly #tools = new Map<unknown, ToolFacts>();
  #upToDate = false;
  #listing: Promise<void> | undefined;

  constructor(connection: UpstreamConnection, send: Send) {
    this.#connection = connection;
    this.#send = send;
  }

  get(name: unknown, context: RequestContext): ToolFacts | Promise<ToolFacts> {
    if (this.#upToDate) return this.#tools.get(name) ?? UNLISTED;
    this.#listing ??= this.#list(context).finally(() => (this.#listing = undefined));
    return this.#listing.then(() => this.#tools.get(name) ?? UNLISTED);
  }

  note(page: JsonObject, params: JsonObject | undefined): void {
    const isWhole = params?.cursor === undefined && typeof page.nextCursor !== 'string';
    if (isWhole) this.#tools.clear();
    for (const tool of Array.isArray(page.tools) ? page.tools.filter(isObject) : []) {
      const taskSupport = isObject(tool.execution) ? tool.execution.taskSupport : undefined;
      this.#tools.set(tool.name, { mirrored: validMirrored(tool.inputSchema), taskSupport });
    }
    if (isWhole) this.#upToDate = true;
  }

  forget(): void {
    this.#upToDate = false;
  }

  /** A server that will not list its tools may still run them. */
  async #list(context: RequestContext): Promise<void> {
    await this.#connection.open();
    const late = AbortSignal.timeout(LIST_WAIT_MS);
    const _meta = { [META.clientCapabilities]: context.clientCapabilities };
    const fetchPage = (params?: JsonObject): Promise<JsonObject> =>
      this.#send(context, 'tools/list', { ...params, _meta }, late);
    await listAll('tools/list', { warnOfPeerFault: () => {} }, fetchPage).catch(() => {});
    this.#upToDate = !this.#connection.isReconnecting;
  }
}

function validMirrored(inputSchema: unknown): MirroredParameter[] {
  try {
    return mirroredParameters(inputSchema);
  } catch {
    return [];
  }
}
