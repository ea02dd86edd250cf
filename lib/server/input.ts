/**
 * A handler's questions to the client, and their answers: elicitation, sampling and roots, written once for both eras.
 *
 * A handler never waits for an answer. It returns its questions and is run again. How they travel in between is in
 * legacy.ts and modern.ts.
 */
import { INVALID_PARAMS, RpcError } from '../jsonrpc/errors.ts';
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';
import type { Revision } from '../protocol/revisions.ts';
import type {
  ClientCapabilities,
  ElicitRequest,
  ElicitResult,
  Root,
  SampleRequest,
  SampleResult,
} from '../protocol/types.ts';
import type { ClientState } from './client-state.ts';
import type { Input, InputRequired } from './definitions.ts';
import { compileJsonSchema } from './schema.ts';

export interface Question {
  readonly method: 'elicitation/create' | 'sampling/createMessage' | 'roots/list';
  readonly params: JsonObject;
}

/** Both the `input` that a handler is given and what `required()` returns. */
export class PendingInput implements Input, InputRequired {
  readonly resultType = 'input_required';
  /** Those that the client has given. */
  readonly answers = new Map<string, unknown>();
  /** Those that the handler has read, which are the ones worth keeping. */
  readonly used = new Map<string, unknown>();
  readonly open = new Map<string, Question>();
  readonly #client: ClientState;

  constructor(client: ClientState) {
    this.#client = client;
  }

  readonly elicit = (key: string, request: ElicitRequest): ElicitResult | undefined => {
    if (request.mode !== 'url' && isValidator(request.requestedSchema))
      throw new TypeError('requestedSchema takes JSON Schema. From zod, give it z.toJSONSchema(schema).');
    return this.#ask(key, { method: 'elicitation/create', params: request }, (answer) =>
      faultInElicited(request, answer),
    );
  };

  readonly sample = (key: string, request: SampleRequest): SampleResult | undefined =>
    this.#ask(key, { method: 'sampling/createMessage', params: request }, faultInSampled);

  readonly roots = (key = 'roots'): Root[] | undefined =>
    this.#ask<{ roots: Root[] }>(key, { method: 'roots/list', params: {} }, faultInRoots)?.roots;

  readonly required = (): InputRequired => {
    if (this.open.size === 0) throw new TypeError('input.required() was called, but every question has its answer.');
    const { cannotAsk, revision } = this.#client;
    if (cannotAsk) throw new RpcError(revision.missingCapability, cannotAsk);
    const requiredCapabilities = this.#lacking();
    if (!requiredCapabilities) return this;
    const message = `This request needs the client to declare the capabilities ${JSON.stringify(requiredCapabilities)}.`;
    throw new RpcError(revision.missingCapability, message, { requiredCapabilities });
  };

  /** What the open questions need that the client has not declared; undefined if nothing. */
  #lacking(): ClientCapabilities | undefined {
    const { clientCapabilities: declared, revision } = this.#client;
    const lacking: Record<string, JsonObject> = {};
    for (const question of this.open.values()) {
      const [name, feature] = capabilityFor(question);
      const capability = declared[name];
      const has =
        isObject(capability) &&
        (name === 'elicitation' ? canElicit(capability, feature, revision) : !feature || feature in capability);
      if (!has) lacking[name] = { ...lacking[name], ...(feature && { [feature]: {} }) };
    }
    return Object.keys(lacking).length > 0 ? lacking : undefined;
  }

  #ask<Answer>(
    key: string,
    question: Question,
    faultIn: (answer: JsonObject) => string | undefined,
  ): Answer | undefined {
    const answer = this.answers.get(key);
    if (answer === undefined) return void this.open.set(key, question);
    const fault = isObject(answer) ? faultIn(answer) : 'it must be an object';
    if (fault) throw new RpcError(INVALID_PARAMS, `The answer to "${key}" is not valid: ${fault}.`);
    this.used.set(key, answer);
    return answer as Answer;
  }
}

function capabilityFor({ method, params }: Question): [name: string, feature?: string] {
  if (method === 'roots/list') return ['roots'];
  if (method === 'sampling/createMessage')
    return params.tools || params.toolChoice ? ['sampling', 'tools'] : ['sampling'];
  return ['elicitation', params.mode === 'url' ? 'url' : 'form'];
}

/** A capability that names no mode means forms. */
function canElicit(capability: JsonObject, mode: string | undefined, revision: Revision): boolean {
  if (!revision.elicitation.some((known) => known === mode)) return false;
  return mode === 'url' ? 'url' in capability : 'form' in capability || !('url' in capability);
}

/** A zod or other Standard Schema, which would go out as a form with no fields. What zod converts keeps the mark. */
function isValidator(schema: JsonObject): boolean {
  return '~standard' in Object(schema) && !isObject(schema.properties);
}

function faultInElicited(request: ElicitRequest, { action, content }: JsonObject): string | undefined {
  if (action === 'decline' || action === 'cancel') return undefined;
  if (action !== 'accept') return 'action must be accept, decline or cancel';
  return request.mode === 'url' ? undefined : formCheck(request.requestedSchema)(content ?? {}).fault;
}

function faultInSampled({ role, content, model }: JsonObject): string | undefined {
  const complete = typeof role === 'string' && typeof model === 'string' && [content].flat().every(isObject);
  return complete ? undefined : 'it must have a role, content and a model';
}

function faultInRoots({ roots }: JsonObject): string | undefined {
  const complete = Array.isArray(roots) && roots.every((root) => isObject(root) && typeof root.uri === 'string');
  return complete ? undefined : 'roots must be an array of objects that have a uri';
}

const MAX_FORMS = 100;
const formChecks = new Map<string, ReturnType<typeof compileJsonSchema>>();

/** A handler builds its form anew on each run, and compiling one takes milliseconds. */
function formCheck(schema: JsonObject): ReturnType<typeof compileJsonSchema> {
  const key = JSON.stringify(schema);
  if (formChecks.size >= MAX_FORMS) formChecks.clear();
  const check = formChecks.get(key) ?? compileJsonSchema(schema);
  formChecks.set(key, check);
  return check;
}

/**
 * A handler gets a copy of its arguments, since one that asks for input is run again and needs them as they were sent.
 * Strings are shared, where `structuredClone` would copy them too.
 */
export function copyOf<Value>(value: Value): Value {
  if (Array.isArray(value)) return value.map(copyOf) as Value;
  if (!isObject(value)) return value;
  const copy: JsonObject = { ...value };
  for (const key of Object.keys(copy)) copy[key] = copyOf(copy[key]);
  return copy as Value;
}
