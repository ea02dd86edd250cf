/** What a check is: one rule of the specification, and the way to see whether a server keeps it. */
import type { TransportName } from '../client/detect.ts';
import type { Finding } from './finding.ts';
import { isModern, OLDEST, REVISIONS } from './revisions.ts';
import type { Revision } from './revisions.ts';
import type { Level } from './report.ts';
import type { Traffic } from './traffic.ts';
import type { ServerAtRevision } from './server-at-revision.ts';

interface Scope {
  /** A page and heading of the specification, one for each era if they differ; or a whole URL. */
  spec: string | readonly [legacy: string, modern: string];
  revisions: readonly Revision[];
  transports: readonly TransportName[];
}

interface Statement {
  /** Stable: baselines and CI settings name it. */
  id: string;
  /** `SHOULD` is also the level of conventions, and of rules that the text only implies. */
  level: Level;
  /** Before this revision the rule was no more than a SHOULD. */
  mustSince?: Revision;
  /** Nothing in the rule depends on the revision, so it is judged in the newest of each era alone. */
  oncePerEra?: boolean;
  /** The rule, in our own words. */
  title: string;
  expected: string;
  fix: string;
}

/** Judges all that was recorded under a revision, once the probes are over. */
interface Observation {
  judge(traffic: Traffic, server: ServerAtRevision): Finding;
}

/**
 * When a probe runs, and on which connection.
 *
 *   shared           on the connection of ordinary use
 *   separate         on a new connection
 *   risky            last, since it is known to crash some servers
 *   risky-separate   the same, and it opens its connection in a way of its own
 */
export type Stage = 'shared' | 'separate' | 'risky' | 'risky-separate';

/** Sends something of its own. */
interface Probe {
  stage: Stage;
  /** It sends what no correct client would, so a crash after it is only a warning. */
  malformed?: boolean;
  /** It runs after the others of its stage, which would otherwise need a new process. */
  mayDisconnect?: boolean;
  probe(server: ServerAtRevision): Promise<Finding>;
}

export type Check = Statement & Scope & (Observation | Probe);
export type ProbeCheck = Statement & Scope & Probe;
export type Definition = Statement & Partial<Scope> & (Observation | Probe);

/** The rule that a crash breaks, whichever check it is reported under. JSON-RPC says that a request MUST get a response. */
export const SURVIVAL = {
  valid: {
    level: 'MUST',
    title: 'A server goes on answering after a valid message',
    spec: 'https://www.jsonrpc.org/specification#response_object',
    expected: 'A response to the next request',
  },
  malformed: {
    level: 'SHOULD',
    title: 'A server goes on answering after input that it refuses',
    spec: 'https://www.jsonrpc.org/specification#error_object',
    expected: 'A response to the next request',
  },
} as const;

export const TRANSPORTS: readonly TransportName[] = ['stdio', 'streamable-http', 'sse', 'websocket'];
export const NETWORK: readonly TransportName[] = ['streamable-http', 'sse', 'websocket'];
export const CHANNELS: readonly TransportName[] = ['stdio', 'sse', 'websocket'];
export const STREAMABLE: readonly TransportName[] = ['streamable-http'];

/** The checks of one section, which share its scope unless they say otherwise. */
export function section(scope: Pick<Scope, 'spec'> & Partial<Scope>, definitions: Definition[]): Check[] {
  return definitions.map((definition) => ({ revisions: REVISIONS, transports: TRANSPORTS, ...scope, ...definition }));
}

export function levelIn({ level, mustSince = OLDEST, revisions }: Check, revision: Revision): Level {
  const binding = revisions.includes(revision) && REVISIONS.indexOf(revision) >= REVISIONS.indexOf(mustSince);
  return binding ? level : 'SHOULD';
}

export function linkIn({ spec, revisions }: Check, revision: Revision): string {
  const path = typeof spec === 'string' ? spec : spec[isModern(revision) ? 1 : 0];
  if (path.startsWith('https:')) return path;
  const cited = revisions.includes(revision) ? revision : revisions[0];
  // The first revision has its rules on messages on a page of their own.
  const page = cited === OLDEST ? path.replace(/^basic#(messages)?/, 'basic/messages#').replace(/#$/, '') : path;
  return `https://modelcontextprotocol.io/specification/${/^\d/.test(page) ? page : `${cited}/${page}`}`;
}
