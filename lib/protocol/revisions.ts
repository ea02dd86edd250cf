/** What differs between revisions, one row each. Code asks this table; it never compares dates. */

export type ProtocolVersion = '2026-07-28' | '2025-11-25' | '2025-06-18' | '2025-03-26' | '2024-11-05';

export interface Revision {
  readonly version: ProtocolVersion;
  /** Legacy opens with `initialize` and keeps a session. Modern says everything anew in each request. */
  readonly era: 'legacy' | 'modern';
  /** JSON-RPC batches must be accepted. */
  readonly batches: boolean;
  /** A stream opens with an event that has an id and no data. Older clients would try to parse it. */
  readonly primedStreams: boolean;
  /** The modes in which a server may ask the user for input. */
  readonly elicitation: readonly ('form' | 'url')[];
}

/** Newest first. */
// prettier-ignore
export const REVISIONS: readonly Revision[] = [
  { version: '2026-07-28', era: 'modern', batches: false, primedStreams: false, elicitation: ['form', 'url'] },
  { version: '2025-11-25', era: 'legacy', batches: false, primedStreams: true,  elicitation: ['form', 'url'] },
  { version: '2025-06-18', era: 'legacy', batches: false, primedStreams: false, elicitation: ['form'] },
  { version: '2025-03-26', era: 'legacy', batches: true,  primedStreams: false, elicitation: [] },
  { version: '2024-11-05', era: 'legacy', batches: false, primedStreams: false, elicitation: [] },
];

export const VERSIONS: readonly ProtocolVersion[] = REVISIONS.map(({ version }) => version);

export function findRevision(version: unknown): Revision | undefined {
  return REVISIONS.find((revision) => revision.version === version);
}

export function newestRevision(era: Revision['era']): Revision {
  return REVISIONS.find((revision) => revision.era === era)!;
}
