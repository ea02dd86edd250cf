/** A handler is written once, for every revision. An older client must not be sent content that it cannot parse. */
import type { Revision } from '../protocol/revisions.ts';
import type { Content } from '../protocol/types.ts';

export function text(value: string): Content {
  return { type: 'text', text: value };
}

/** The content itself, or if the revision lacks its kind, text that says what it was. */
export function contentFor(revision: Revision, content: Content): Content {
  if (revision.content.includes(content.type)) return content;
  if (content.type === 'resource_link') return text(`${content.name}: ${content.uri}`);
  if (content.type === 'audio') return text(`[${content.mimeType} audio, which MCP ${revision.version} cannot carry]`);
  throw new TypeError(`A handler returned content of the unknown type ${JSON.stringify(content.type)}.`);
}
