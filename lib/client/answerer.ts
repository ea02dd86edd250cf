/**
 * Answers what a server asks: elicitation, sampling and roots. A legacy server asks in a request and a modern one in
 * an `input_required` result; both come here.
 */
import { INVALID_PARAMS, METHOD_NOT_FOUND, RpcError } from '../jsonrpc/errors.ts';
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';
import type { ClientCapabilities, ElicitRequest, ElicitResult, SampleRequest } from '../protocol/types.ts';
import type { Clock } from './clock.ts';
import type { AskContext } from './options.ts';
import type { Settings } from './settings.ts';

export class Answerer {
  /** What we declare: only what can be answered. */
  readonly capabilities: ClientCapabilities;
  readonly #settings: Settings;
  readonly #clock: Clock;

  constructor(settings: Settings, clock: Clock) {
    const { onElicit, onSample, roots, capabilities = {} } = settings;
    this.#settings = settings;
    this.#clock = clock;
    this.capabilities = {
      ...capabilities,
      ...(onElicit && { elicitation: { form: {}, ...capabilities.elicitation } }),
      ...(onSample && { sampling: { ...capabilities.sampling } }),
      ...(roots && { roots: { ...capabilities.roots } }),
    };
  }

  async answer(method: string, params: JsonObject, signal: AbortSignal): Promise<JsonObject> {
    const { onElicit, onSample, roots } = this.#settings;
    const context: AskContext = { signal };
    if (method === 'elicitation/create' && onElicit) {
      const request = params as ElicitRequest;
      const mode = request.mode ?? 'form';
      if (!this.capabilities.elicitation?.[mode])
        throw new RpcError(INVALID_PARAMS, `No ${mode} elicitation is offered.`);
      return withDefaults(request, await this.#ask('onElicit', () => onElicit(request, context), signal));
    }
    if (method === 'sampling/createMessage' && onSample) {
      if (params.tools && !this.capabilities.sampling?.tools)
        throw new RpcError(INVALID_PARAMS, 'No tools are offered.');
      return this.#ask('onSample', () => onSample(params as SampleRequest, context), signal);
    }
    if (method === 'roots/list' && roots) return { roots: typeof roots === 'function' ? await roots() : roots };
    throw new RpcError(METHOD_NOT_FOUND, `This client does not answer ${method}.`);
  }

  /** A callback may ignore its signal, and must not keep the clock stopped for an answer that nobody wants. */
  async #ask<Result>(name: string, callback: () => Result | Promise<Result>, signal: AbortSignal): Promise<Result> {
    let onAbort!: () => void;
    const withdrawn = new Promise<never>((_resolve, reject) => (onAbort = () => reject(signal.reason)));
    signal.addEventListener('abort', onAbort);
    const result = await this.#clock
      .stopDuring(() => Promise.race([withdrawn, (async () => callback())()]))
      .finally(() => signal.removeEventListener('abort', onAbort));
    if (!isObject(result)) throw new Error(`${name} must return an object.`);
    return result;
  }
}

/** Fills the fields that an accepted form left out with the defaults that its schema gives. */
function withDefaults(request: ElicitRequest, result: ElicitResult): ElicitResult {
  if (result.action !== 'accept' || request.mode === 'url') return result;
  const fields = Object.entries(request.requestedSchema?.properties ?? {});
  const defaults = fields.map(([name, field]): [string, unknown] => [name, field?.default]);
  const entries = [...defaults, ...Object.entries(result.content ?? {})].filter(([, value]) => value !== undefined);
  return { ...result, content: Object.fromEntries(entries) as ElicitResult['content'] };
}
