/** What differs between revisions, each given as its changes to the one before. Code asks this table; it never compares dates. */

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
  /** A form may have multi-select fields, and options with titles in `oneOf`. */
  readonly richChoices: boolean;
  /** A sampling request may offer tools, and a message in it may hold several blocks. */
  readonly richSampling: boolean;
  /** The kinds of content that results may hold. */
  readonly content: readonly string[];
  /** What a tool's structured result may be. */
  readonly structured: 'object' | 'any';
  /** How bad arguments to a tool are reported. A result is shown to the model, which can then correct them. */
  readonly badArguments: 'error' | 'result';
  /** The error code for a resource that does not exist. */
  readonly unknownResource: number;
  /** The error code for a question that the client has not declared it can answer. */
  readonly missingCapability: number;
  /** An error's id when the id at fault could not be read: null as in plain JSON-RPC, or left out. */
  readonly unreadId: null | undefined;
  /** Which generation of tasks it has. */
  readonly tasks: 'none' | 'built-in' | 'extension';
}

const V2024_11_05: Revision = {
  version: '2024-11-05',
  era: 'legacy',
  batches: false,
  primedStreams: false,
  elicitation: [],
  richChoices: false,
  richSampling: false,
  content: ['text', 'image', 'resource'],
  structured: 'object',
  badArguments: 'error',
  unknownResource: -32002,
  missingCapability: -32600,
  unreadId: null,
  tasks: 'none',
};

const V2025_03_26: Revision = {
  ...V2024_11_05,
  version: '2025-03-26',
  batches: true,
  content: [...V2024_11_05.content, 'audio'],
};

const V2025_06_18: Revision = {
  ...V2025_03_26,
  version: '2025-06-18',
  batches: false,
  elicitation: ['form'],
  content: [...V2025_03_26.content, 'resource_link'],
};

const V2025_11_25: Revision = {
  ...V2025_06_18,
  version: '2025-11-25',
  primedStreams: true,
  elicitation: ['form', 'url'],
  richChoices: true,
  richSampling: true,
  badArguments: 'result',
  unreadId: undefined,
  tasks: 'built-in',
};

const V2026_07_28: Revision = {
  ...V2025_11_25,
  version: '2026-07-28',
  era: 'modern',
  primedStreams: false,
  structured: 'any',
  unknownResource: -32602,
  missingCapability: -32021,
  tasks: 'extension',
};

/** Newest first. */
export const REVISIONS: readonly Revision[] = [V2026_07_28, V2025_11_25, V2025_06_18, V2025_03_26, V2024_11_05];

/** What an HTTP request is taken to speak if neither a header nor a session says. */
export const HEADERLESS_REVISION = V2025_03_26;

export const VERSIONS: readonly ProtocolVersion[] = REVISIONS.map(({ version }) => version);

export function findRevision(version: unknown): Revision | undefined {
  return REVISIONS.find((revision) => revision.version === version);
}

export function newestRevision(era: Revision['era']): Revision {
  return REVISIONS.find((revision) => revision.era === era)!;
}
