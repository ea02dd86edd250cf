/**
 * OpenAI's two APIs. In both, arguments arrive as JSON text, and a reply has no error flag, so its text says "Error:".
 *
 *   Chat Completions   tool_calls     ->  a `tool` message each, which holds only text; images follow in a user message
 *   Responses          function_call  ->  a `function_call_output` each, with text and images
 */
import type { CallOptions } from '../../index.ts';
import { definitionOf, type Definition } from './definition.ts';
import { replyOf, runCall, textOf, type Part, type Reply, type Tools } from './reply.ts';

interface ChatCall {
  id: string;
  type?: string;
  function?: { name: string; arguments: string };
}
type ChatPart = { type: 'text'; text: string } | { type: 'image_url'; image_url: { url: string } };
type ChatMessage = { role: 'tool'; tool_call_id: string; content: string } | { role: 'user'; content: ChatPart[] };

export interface OpenaiChatShape {
  /** The request's `tools`. */
  definitions(): { type: 'function'; function: Definition }[];
  /** Runs a message's `tool_calls`, and gives the messages that follow it: none if it called nothing. */
  answer(toolCalls: readonly ChatCall[] | null | undefined, options?: CallOptions): Promise<ChatMessage[]>;
}

export function openaiChat(tools: Tools): OpenaiChatShape {
  return {
    definitions: () => tools.list().map((tool) => ({ type: 'function', function: definitionOf(tool) })),

    async answer(toolCalls, options) {
      const calls = (toolCalls ?? []).flatMap(({ id, function: called }) => (called ? [{ id, ...called }] : []));
      const replies = await Promise.all(
        calls.map(async (call) => ({ id: call.id, reply: await run(tools, call, options) })),
      );
      const messages = replies.map(({ id, reply }): ChatMessage => {
        return { role: 'tool', tool_call_id: id, content: textOf(reply, '[An image, in the next user message]') };
      });
      const images = replies.flatMap(({ id, reply }) => chatImages(id, reply));
      return images.length > 0 ? [...messages, { role: 'user', content: images }] : messages;
    },
  };
}

function chatImages(id: string, { parts }: Reply): ChatPart[] {
  return parts
    .filter((part) => part.type === 'image')
    .flatMap((image): ChatPart[] => [
      { type: 'text', text: `The tool call ${id} returned this image. It is not from the user.` },
      { type: 'image_url', image_url: { url: dataUrl(image) } },
    ]);
}

interface FunctionCall {
  type: 'function_call';
  call_id: string;
  name: string;
  arguments: string;
}
type OutputPart = { type: 'input_text'; text: string } | { type: 'input_image'; image_url: string; detail: 'auto' };
interface FunctionOutput {
  type: 'function_call_output';
  call_id: string;
  output: string | OutputPart[];
}

export interface OpenaiResponsesShape {
  /** The request's `tools`. They are not `strict`, which would demand that every property be required. */
  definitions(): ({ type: 'function'; strict: false } & Definition)[];
  /** Runs the function calls in a response's `output`, and gives the next input items: none if it called nothing. */
  answer(output: readonly (FunctionCall | { type: string })[], options?: CallOptions): Promise<FunctionOutput[]>;
}

export function openaiResponses(tools: Tools): OpenaiResponsesShape {
  return {
    definitions: () => tools.list().map((tool) => ({ type: 'function', ...definitionOf(tool), strict: false })),

    answer(items, options) {
      const calls = items.filter((item): item is FunctionCall => item.type === 'function_call');
      return Promise.all(
        calls.map(async (call): Promise<FunctionOutput> => {
          const reply = await run(tools, call, options);
          const output = reply.parts.every(({ type }) => type === 'text') ? textOf(reply) : reply.parts.map(outputPart);
          return { type: 'function_call_output', call_id: call.call_id, output };
        }),
      );
    },
  };
}

function outputPart(part: Part): OutputPart {
  if (part.type === 'text') return { type: 'input_text', text: part.text };
  return { type: 'input_image', image_url: dataUrl(part), detail: 'auto' };
}

async function run(tools: Tools, call: { name: string; arguments: string }, options?: CallOptions): Promise<Reply> {
  const reply = replyOf(await runCall(tools, call.name, call.arguments, options));
  return reply.isError ? { ...reply, parts: [{ type: 'text', text: 'Error:' }, ...reply.parts] } : reply;
}

function dataUrl({ mediaType, data }: { mediaType: string; data: string }): string {
  return `data:${mediaType};base64,${data}`;
}
