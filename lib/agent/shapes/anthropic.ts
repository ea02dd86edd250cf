/**
 * Anthropic's Messages API.
 *
 *   the `tool_use` blocks of a message  ->  one user message, with a `tool_result` for each
 */
import type { CallOptions } from '../../index.ts';
import { definitionOf, type Parameters } from './definition.ts';
import { replyOf, runCall, textOf, type ImageType, type Part, type Tools } from './reply.ts';

interface ToolUse {
  type: 'tool_use';
  id: string;
  name: string;
  input: unknown;
}
type Block =
  { type: 'text'; text: string } | { type: 'image'; source: { type: 'base64'; media_type: ImageType; data: string } };
interface ToolResult {
  type: 'tool_result';
  tool_use_id: string;
  content: Block[];
  is_error: boolean;
}

export interface AnthropicShape {
  /** The request's `tools`. */
  definitions(): { name: string; description: string; input_schema: Parameters }[];
  /** Runs the calls in a message's `content`, and gives the message that follows it: none if it called nothing. */
  answer(
    content: readonly (ToolUse | { type: string })[],
    options?: CallOptions,
  ): Promise<{ role: 'user'; content: ToolResult[] }[]>;
}

export function anthropic(tools: Tools): AnthropicShape {
  return {
    definitions: () =>
      tools
        .list()
        .map(definitionOf)
        .map(({ name, description, parameters }) => ({ name, description, input_schema: parameters })),

    async answer(content, options) {
      const calls = content.filter((block): block is ToolUse => block.type === 'tool_use');
      const results = await Promise.all(
        calls.map(async ({ id, name, input }): Promise<ToolResult> => {
          const reply = replyOf(await runCall(tools, name, input, options));
          // The API takes nothing but text in a result that is an error.
          const blocks: Block[] = reply.isError ? [{ type: 'text', text: textOf(reply) }] : reply.parts.map(blockOf);
          return { type: 'tool_result', tool_use_id: id, content: blocks, is_error: reply.isError };
        }),
      );
      return results.length > 0 ? [{ role: 'user', content: results }] : [];
    },
  };
}

function blockOf(part: Part): Block {
  if (part.type === 'text') return part;
  return { type: 'image', source: { type: 'base64', media_type: part.mediaType, data: part.data } };
}
