/**
 * Finds the transport that a target really speaks, and each revision that it accepts.
 *
 * A client asks `server/discover` first. The checker asks it last, because to a legacy server it is an unknown method,
 * and those have been seen to do lasting harm.
 */
import type { ParsedTarget } from '../client/detect.ts';
import { McpwireError } from '../jsonrpc/errors.ts';
import { describeUrl } from '../wire/redaction.ts';
import { excerpt } from '../wire/text.ts';
import { at } from './json.ts';
import { isLegacy, NEWEST, OLDEST } from './revisions.ts';
import type { Revision } from './revisions.ts';
import type { Session } from './session.ts';
import type { Subject } from './subject.ts';

/** A channel that has not answered `initialize` by now is either slow to start, or modern and silent. */
const SILENCE_MS = 3000;

/** How much an attempt's outcome says that MCP is spoken there. */
const SIGN = { none: 0, answered: 1, jsonRpc: 2, certain: 3 };

/** Sends the first request, and settles the subject's address. The connection is returned open if it worked. */
export async function reach(subject: Subject, revision: Revision): Promise<Session> {
  let best: { session: Session; address: ParsedTarget; sign: number } | undefined;
  for (const address of candidates(subject)) {
    subject.address = address;
    const session = await knock(subject, revision);
    const sign = signOf(session);
    if (!best || sign > best.sign) best = { session, address, sign };
    if (sign === SIGN.certain) break;
    await session.close();
    if (session.door.end?.by === 'network' && sign === SIGN.none) break;
  }
  subject.address = best!.address;
  if (!best!.session.modern) subject.offers.set(revision, best!.session.opening!);
  return best!.session;
}

function candidates({ address, options }: Subject): ParsedTarget[] {
  if (options.transport || address.transport === 'stdio' || address.transport === 'websocket') return [address];
  const { url, transport } = address;
  const both: ParsedTarget[] = [address, { url, transport: transport === 'sse' ? 'streamable-http' : 'sse' }];
  if (url.pathname !== '/') return both;
  return [
    ...both,
    { transport: 'streamable-http', url: new URL(`/mcp${url.search}`, url) },
    { transport: 'sse', url: new URL(`/sse${url.search}`, url) },
  ];
}

async function knock(subject: Subject, revision: Revision): Promise<Session> {
  const session = await subject.connect(revision);
  const { recorder } = session;
  const opening = session.start();
  const heard = (): unknown =>
    recorder.messages.find(({ kind }) => kind === 'response') ??
    opening.over ??
    opening.events.find(({ event }) => event === 'endpoint');

  let disturbed = false;
  if (subject.transport !== 'streamable-http' && !session.modern) {
    disturbed = !(await recorder.until(heard, Math.min(SILENCE_MS, subject.openingMs)));
    if (disturbed)
      session.send('request', session.build('server/discover', {}, { revision: NEWEST }), { unusual: true });
  }
  const answered = await recorder.until(heard, subject.openingMs);
  // Later connections get time for a start like this one, and no longer a first download's.
  const tookMs = answered ? performance.now() - opening.start.time : 0;
  subject.openingMs = Math.min(subject.openingMs, subject.timeoutMs + 3 * tookMs);

  await session.settle(opening, answered ? SILENCE_MS : 0);
  if (session.modern || !opening.result) return session;
  await session.initialize();
  if (!disturbed) return session;
  // A slow legacy server has now seen a request that it does not know, so it gets a clean start.
  await session.close();
  const again = await subject.connect(revision);
  await again.initialize();
  return again;
}

function signOf(session: Session): number {
  const { door } = session;
  if (door.result || door.status === 401 || door.code === -32022 || door.code === -32020) return SIGN.certain;
  if (door.kind === 'request' && door.answer) return SIGN.jsonRpc;
  return wasAnswered(session) ? SIGN.answered : SIGN.none;
}

/** Anything at all came back. */
export function wasAnswered({ recorder }: Session): boolean {
  return recorder.frames.length > 0 || recorder.exchanges.some(({ status }) => status !== undefined);
}

export function wantsCredentials({ door: { status } }: Session): boolean {
  return status === 401 || status === 403;
}

/** Throws if what answered was not the server: a gateway, a rate limit, or a pointer to somewhere else. */
export function refuseDetours(subject: Subject, session: Session): void {
  const { door } = session;
  const location = door.header('location') ?? '';
  if (Math.floor((door.status ?? 0) / 100) === 3 && URL.canParse(location, subject.url?.href)) {
    const destination = describeUrl(new URL(location, subject.url));
    throw unreachable(subject, `it redirects to ${destination}, which is not followed. Check that URL if you trust it`);
  }
  if (door.withheld && !wantsCredentials(session)) throw unreachable(subject, `it answered ${door.outcome}`);
  if (session.recorder.overflowed && !door.answer) throw unreachable(subject, session.recorder.ended!);
}

export function unreachable({ label, secrets }: Subject, cause: string): McpwireError {
  return new McpwireError('CONNECT_FAILED', `Could not check ${label}: ${excerpt(secrets.redact(cause), 2500)}`);
}

/**
 * The legacy revision under which to check a connection. One that names no revision that we know is held to the
 * oldest, which asks least.
 */
export function agreedRevision({ opening }: Session): Revision | undefined {
  const agreed = at(opening?.result, 'protocolVersion');
  return opening?.result && (isLegacy(agreed) ? agreed : OLDEST);
}

/** Whether a connection opened with `server/discover` has met a modern server, even one that lacks the method. */
export async function speaksModern(session: Session, speaksLegacy: boolean): Promise<boolean> {
  const discovery = session.opening!;
  const marked = (result: unknown): boolean => at(result, 'resultType') !== undefined;
  if (discovery.result) {
    const versions = discovery.result.supportedVersions;
    return marked(discovery.result) || [versions].flat().includes(NEWEST);
  }
  if (discovery.code === -32022 || (speaksLegacy && !discovery.answer)) return false;
  const { result } = await session.request('tools/list', undefined, { unusual: true });
  return result !== undefined && marked(result) && (!speaksLegacy || 'ttlMs' in result);
}
