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
  /** The rule, in our own words. */
  title: string;
  expected: string;
  fix: string;
}

/** Judges all that was recorded under a revision, once the probes are over. */
interface Observation {
  judge(traffic: Traffic, server: ServerAtRevision): Finding | Promise<Finding>;
}

/**
 * Sends something of its own. A `shared` probe uses the revision's first connection, and one `apart` has its own. So
 * has a `hazard`, which is known to crash some servers and waits until all else is done.
 */
interface Probe {
  stage: 'shared' | 'separate' | 'risky';
  /** Nothing in the rule depends on the revision, so it is tried in the newest of each era alone. */
  oncePerEra?: boolean;
  probe(server: ServerAtRevision): Promise<Finding>;
}

export type Check = Statement & Scope & (Observation | Probe);
export type Definition = Statement & Partial<Scope> & (Observation | Probe);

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
