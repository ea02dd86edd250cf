/**
 * An ordinary client's use of the server: listen, list, read, get, complete, and call the tools that the user named.
 * The tour judges nothing. It makes the traffic that most checks judge, so it is made whichever are selected.
 */
import { encodeMirrored } from '../wire/header-values.ts';
import type { Exchange, Message } from './drivers/exchange.ts';
import { at, isObject, objectsIn, show } from './json.ts';
import type { Json } from './json.ts';
import type { ToolCall } from './options.ts';
import { META } from './revisions.ts';
import type { Session, Variation } from './session.ts';
import { metaOf } from './traffic.ts';
import { LISTS } from './visit.ts';
import type { ListName, Visit } from './visit.ts';

/** How many resources are read, and how many prompts got. */
const SAMPLE = 8;
const MAX_READ_BYTES = 2 ** 20;
/** How long a stream may take to show that it is open. */
export const STREAM_MS = 2000;
/** How long the tour waits at its end for what trails behind a response. */
export const TRAIL_MS = 400;
/** A tool may work for longer than anything else takes. */
const CALL_PATIENCE = 6;

/** Legal ids that a careless server takes for absent, for another type, or for too large. */
export const UNCOMMON_IDS = ['mcpwire-é-✓', 0, '', '77', 2 ** 40 + 1];

export const TOUR: Record<string, (visit: Visit, session: Session) => Promise<unknown>> = {
  'opening streams': openStreams,
  listing: list,
  subscribing: subscribe,
  reading: (visit, session) => exercise(visit, session, read),
  calling: (visit, session) => exercise(visit, session, callNamed),
  completing: complete,
  'sending uncommon ids': sendUncommonIds,
  'waiting for late messages': (_visit, session) => session.linger(TRAIL_MS),
};

async function openStreams(visit: Visit, session: Session): Promise<void> {
  if (visit.modern) return;
  if (visit.subject.transport === 'streamable-http') {
    // Two, so that a message which is sent to every stream shows.
    const { succeeded } = await session.fetch('GET', {}, STREAM_MS);
    await session.barrier();
    if (succeeded) await session.fetch('GET', {}, STREAM_MS);
  }
  if (visit.offers('logging')) await session.request('logging/setLevel', { level: 'debug' });
}

async function list(visit: Visit, session: Session): Promise<void> {
  for (const name of Object.keys(LISTS) as ListName[]) {
    if (visit.offers(LISTS[name].capability)) visit.listings.set(name, await visit.list(name, session));
  }
}

async function subscribe(visit: Visit, session: Session): Promise<void> {
  const uris = texts(visit.items('resources'), 'uri').slice(0, 1);
  if (!visit.modern) {
    if (uris[0] && visit.declared('resources', 'subscribe'))
      await session.request('resources/subscribe', { uri: uris[0] });
    return;
  }
  const others = { promptsListChanged: true, resourcesListChanged: true, resourceSubscriptions: uris };
  const first = await listen(session, { toolsListChanged: true, ...others });
  if (first.error !== undefined || messagesOf(first, session).length === 0) return;
  // Each kind is left out of one filter, so that a server which ignores filters shows, whatever it sends.
  await listen(session, { toolsListChanged: true }, `listen-${visit.subject.nextId()}`);
  await listen(session, others);
}

export async function listen(session: Session, notifications: Json, id?: string): Promise<Exchange> {
  const request = session.build('subscriptions/listen', { notifications }, { id });
  const exchange = session.send('request', request, { unusual: true });
  await session.recorder.until(() => exchange.answer ?? exchange.over ?? messagesOf(exchange, session)[0], STREAM_MS);
  return exchange;
}

/** The notifications of one subscription, in order, even where their tag is wrong or missing. */
export function messagesOf(subscription: Exchange, { recorder }: Session): Message[] {
  const listens = recorder.exchanges.filter(({ method }) => method === 'subscriptions/listen');
  return recorder.messages.filter(({ kind, json, frame }) => {
    if (kind !== 'notification') return false;
    if (subscription.form !== undefined && subscription.status === 200) return frame.carrier === subscription;
    const tag = show(metaOf(json, META.subscription));
    const named = listens.find(({ ids: [id] }) => tag === show(id) || tag === show(String(id)));
    if (named || json.method !== ACKNOWLEDGED) return named === subscription;
    return listens.findLast(({ start }) => start.order < frame.entry.order) === subscription;
  });
}

export const ACKNOWLEDGED = 'notifications/subscriptions/acknowledged';

/** A modern server may log only when asked to, so the work is done without asking and then with. */
async function exercise(visit: Visit, session: Session, step: typeof work): Promise<void> {
  await step(visit, session, {});
  if (visit.modern && visit.offers('logging')) await step(visit, session, { [META.logLevel]: 'debug' });
}

/** The requests that run the server's own code, each asking for progress. */
export async function work(visit: Visit, session: Session, meta: Json): Promise<void> {
  await read(visit, session, meta);
  await callNamed(visit, session, meta);
}

function withProgress({ subject }: Visit, meta: Json): Variation {
  return { meta: { ...meta, progressToken: `progress-${subject.nextId()}` } };
}

async function read(visit: Visit, session: Session, meta: Json): Promise<void> {
  await session.request(visit.harmless, undefined, withProgress(visit, meta));
  const small = visit.items('resources').filter(({ size }) => typeof size !== 'number' || size <= MAX_READ_BYTES);
  for (const uri of sample(texts(small, 'uri')))
    await session.request('resources/read', { uri }, withProgress(visit, meta));
  for (const prompt of sample(visit.items('prompts').filter(({ name }) => typeof name === 'string'))) {
    await session.request('prompts/get', promptParams(prompt), withProgress(visit, meta));
  }
}

async function callNamed(visit: Visit, session: Session, meta: Json): Promise<void> {
  for (const call of visit.subject.options.calls ?? []) {
    const { code, error } = await callTool(visit, session, call, withProgress(visit, meta));
    const required = at(error, 'data', 'requiredCapabilities');
    if (code !== -32021 || !isObject(required)) continue;
    // With the capabilities the tool shows its questions, which are never answered. Without them again, it must not.
    await callTool(visit, session, call, { meta: { ...meta, [META.capabilities]: required } });
    await callTool(visit, session, call, { meta });
  }
}

/** The value of a prompt's required argument. It serves as text, as a number and as an id. */
export const PLACEHOLDER = '1';

export function promptParams({ name, arguments: declared }: Json): Json {
  const required = objectsIn(declared).filter((argument) => argument.required);
  return { name, arguments: Object.fromEntries(texts(required, 'name').map((argument) => [argument, PLACEHOLDER])) };
}

export function callTool(visit: Visit, session: Session, call: ToolCall, variation: Variation = {}): Promise<Exchange> {
  return session.settle(startCall(visit, session, call, variation), visit.subject.timeoutMs * CALL_PATIENCE);
}

export function startCall(
  visit: Visit,
  session: Session,
  call: ToolCall,
  variation: Variation,
  extra?: Json,
): Exchange {
  const request = session.build(
    'tools/call',
    { name: call.name, arguments: call.arguments ?? {}, ...extra },
    variation,
  );
  const mirrored = mirroredArguments(visit, call).map(([header, value]) => [header, encodeMirrored(value)]);
  return session.send('request', request, {
    ...variation,
    headers: { ...Object.fromEntries(mirrored), ...variation.headers },
  });
}

export function toolOf(visit: Visit, name: unknown): Json | undefined {
  return visit.items('tools').find((tool) => tool.name === name);
}

/** The `Mcp-Param-*` headers of a call, with their values before encoding. */
export function mirroredArguments(visit: Visit, call: ToolCall): [header: string, value: string][] {
  const collect = (schema: unknown, value: unknown): [string, string][] => {
    if (isObject(value)) return Object.keys(value).flatMap((key) => collect(at(schema, 'properties', key), value[key]));
    const name = at(schema, 'x-mcp-header');
    const primitive = typeof value === 'string' || typeof value === 'number' || typeof value === 'boolean';
    return primitive && typeof name === 'string' && HEADER_TOKEN.test(name)
      ? [[`mcp-param-${name.toLowerCase()}`, String(value)]]
      : [];
  };
  const mirrors = visit.modern && visit.subject.transport === 'streamable-http';
  return mirrors ? collect(toolOf(visit, call.name)?.inputSchema, call.arguments) : [];
}

export const HEADER_TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

async function complete(visit: Visit, session: Session): Promise<void> {
  if (!visit.offers('completions')) return;
  for (const params of completable(visit)) await session.request('completion/complete', params);
}

/** The params that ask to complete arguments of a few prompts and resource templates. */
export function completable(visit: Visit): Json[] {
  const ofPrompts = visit
    .items('prompts')
    .flatMap(({ name, arguments: declared }) =>
      texts(objectsIn(declared), 'name').map((argument) => ({ ref: { type: 'ref/prompt', name }, argument })),
    );
  const ofTemplates = texts(visit.items('resourceTemplates'), 'uriTemplate').flatMap((uri) => {
    const argument = /\{\W?(\w+)/.exec(uri)?.[1];
    return argument ? [{ ref: { type: 'ref/resource', uri }, argument }] : [];
  });
  return sample([...ofPrompts, ...ofTemplates]).map(({ ref, argument }) => ({
    ref,
    argument: { name: argument, value: '' },
  }));
}

async function sendUncommonIds(visit: Visit, session: Session): Promise<void> {
  const { unanswered, changesIds } = visit.subject;
  for (const id of UNCOMMON_IDS) await session.request(visit.harmless, undefined, { id, unusual: true });
  // What these ids met with says nothing of how ordinary ones fare.
  unanswered.delete(visit.harmless);
  visit.subject.changesIds = changesIds;
}

function texts(items: Json[], key: string): string[] {
  return items.map((item) => item[key]).filter((value) => typeof value === 'string');
}

/** A few, spread from first to last, since neighbours in a list tend to be alike. */
function sample<Item>(items: Item[]): Item[] {
  if (items.length <= SAMPLE) return items;
  return Array.from({ length: SAMPLE }, (_, index) => items[Math.round((index * (items.length - 1)) / (SAMPLE - 1))]!);
}
