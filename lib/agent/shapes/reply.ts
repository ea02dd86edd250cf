/**
 * From a model's call to what it should read, in no vendor's format yet.
 *
 * Every call gets a reply, since the APIs refuse a conversation with one missing. So whatever goes wrong becomes text
 * that the model can act on. Only the caller's own abort is thrown.
 */
import { isDeepStrictEqual } from 'node:util';
import { McpwireError, type CallOptions, type CallToolResult, type Content } from '../../index.ts';
import type { NamedTool } from '../names.ts';

/** What a shape needs of a toolset. */
export interface Tools {
  list(): NamedTool[];
  call(name: string, args: Record<string, unknown>, options?: CallOptions): Promise<CallToolResult>;
}

/** The formats that all of the APIs can show to a model. */
const IMAGE_TYPES = ['image/png', 'image/jpeg', 'image/gif', 'image/webp'] as const;
export type ImageType = (typeof IMAGE_TYPES)[number];

export type Part = { type: 'text'; text: string } | { type: 'image'; mediaType: ImageType; data: string };

export interface Reply {
  isError: boolean;
  /** At least one, and no empty text, which Anthropic's API refuses. */
  parts: Part[];
}

/** `input` is the arguments, or their JSON as the model wrote it. */
export async function runCall(
  tools: Tools,
  name: string,
  input: unknown,
  options?: CallOptions,
): Promise<CallToolResult> {
  try {
    return await tools.call(name, argumentsOf(input), options);
  } catch (error) {
    if (options?.signal?.aborted) throw error;
    const mayHaveRun = error instanceof McpwireError && error.outcome === 'unknown';
    const cause = error instanceof Error ? error.message : String(error);
    const text = mayHaveRun ? `${cause}\nThe tool may or may not have run. Check before you call it again.` : cause;
    return { isError: true, content: [{ type: 'text', text }] };
  }
}

export function replyOf({ content, structuredContent, isError }: CallToolResult): Reply {
  const parts = (Array.isArray(content) ? content : []).map(partOf);
  // Servers should repeat their structured content as text, and most do. The model need not read it twice.
  if (structuredContent !== undefined && !parts.some((part) => repeats(part, structuredContent))) {
    parts.push(text(JSON.stringify(structuredContent)));
  }
  const shown = parts.filter((part) => part.type === 'image' || part.text.trim() !== '');
  const nothing = text(isError ? 'The tool failed and gave no reason.' : 'The tool ran and returned nothing.');
  return { isError: isError === true, parts: shown.length > 0 ? shown : [nothing] };
}

/** The text of a reply, for a format that has no place for more. `image` stands where each image was. */
export function textOf({ parts }: Reply, image = '[An image]'): string {
  return parts.map((part) => (part.type === 'text' ? part.text : image)).join('\n');
}

function argumentsOf(input: unknown): Record<string, unknown> {
  let value = input ?? {};
  if (typeof input === 'string') {
    try {
      // For a tool with no parameters, models write nothing at all.
      value = input.trim() === '' ? {} : (JSON.parse(input) ?? {});
    } catch (error) {
      throw notRun(`are not valid JSON (${(error as Error).message})`);
    }
  }
  if (typeof value !== 'object' || Array.isArray(value)) throw notRun('are not a JSON object');
  return value as Record<string, unknown>;
}

function notRun(fault: string): Error {
  return new Error(`The tool did not run, because the arguments ${fault}. Call it again with one JSON object.`);
}

function partOf(content: Content): Part {
  switch (content?.type) {
    case 'text':
      return text(typeof content.text === 'string' ? content.text : JSON.stringify(content));
    case 'image':
    case 'audio':
      return media(content.mimeType, content.data, content.type === 'image' ? 'An image' : 'Audio');
    case 'resource_link': {
      const about = [content.title ?? content.name, content.mimeType, content.description].filter(Boolean);
      return text(`[A link to the resource ${content.uri}: ${about.join('; ')}]`);
    }
    case 'resource': {
      const { uri, mimeType, text: body, blob } = content.resource ?? {};
      return body === undefined ? media(mimeType, blob, `The resource ${uri}`) : text(`[The resource ${uri}]\n${body}`);
    }
    default:
      return text(JSON.stringify(content));
  }
}

/** What cannot be shown is named, so that the model knows of it. Its base64 would only cost tokens. */
function media(mimeType: string | undefined, data: string | undefined, what: string): Part {
  const named = String(mimeType).toLowerCase().replace(/;.*/, '').replace('/jpg', '/jpeg');
  const mediaType = IMAGE_TYPES.find((type) => type === named);
  const base64 = typeof data === 'string' ? data : '';
  if (mediaType && base64) return { type: 'image', mediaType, data: base64 };
  return text(
    `[${what} (${mimeType ?? 'unknown type'}, ${Buffer.byteLength(base64, 'base64')} bytes) cannot be shown]`,
  );
}

function text(value: string): Part {
  return { type: 'text', text: value };
}

function repeats(part: Part, structured: unknown): boolean {
  if (part.type !== 'text') return false;
  // Some SDKs wrap a plain text in an object of one field.
  const fields = typeof structured === 'object' && structured !== null ? Object.values(structured) : [structured];
  if (fields.length === 1 && fields[0] === part.text) return true;
  try {
    return isDeepStrictEqual(JSON.parse(part.text), structured);
  } catch {
    return false;
  }
}
