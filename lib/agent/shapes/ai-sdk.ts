/**
 * The Vercel AI SDK, which runs the loop itself: each tool carries its own `execute`. The application sees the MCP
 * result as the tool's output, and the model sees what `toModelOutput` makes of it.
 */
import type { CallOptions, CallToolResult } from '../../index.ts';
import { definitionOf, type Parameters } from './definition.ts';
import { replyOf, runCall, textOf, type Part, type Tools } from './reply.ts';

interface StandardSchema {
  '~standard': {
    version: 1;
    vendor: string;
    validate(value: unknown): { value: unknown };
    jsonSchema: { input(): Record<string, unknown>; output(): Record<string, unknown> };
  };
}

type ModelPart = { type: 'text'; text: string } | { type: 'image-data'; data: string; mediaType: string };
type ModelOutput = { type: 'text' | 'error-text'; value: string } | { type: 'content'; value: ModelPart[] };

export interface AiSdkTool {
  type: 'dynamic';
  description: string;
  inputSchema: StandardSchema;
  execute(input: unknown, options: { abortSignal?: AbortSignal }): Promise<CallToolResult>;
  toModelOutput(options: { output: unknown }): ModelOutput;
}

export function aiSdkTools(tools: Tools, options?: CallOptions): Record<string, AiSdkTool> {
  const entries = tools
    .list()
    .map(definitionOf)
    .map(({ name, description, parameters }): [string, AiSdkTool] => [
      name,
      {
        type: 'dynamic',
        description,
        inputSchema: schemaOf(parameters),
        execute: (input, { abortSignal }) => runCall(tools, name, input, { ...options, signal: abortSignal }),
        toModelOutput,
      },
    ]);
  return Object.fromEntries(entries);
}

/**
 * A Standard Schema is the only form whose type can be written without importing the SDK. But the SDK closes every
 * object in one, which would forbid a free-form argument. So this also bears the mark of the SDK's own schemas, which
 * it looks for first and passes on unchanged. The server validates.
 */
function schemaOf(parameters: Parameters): StandardSchema {
  const copy = (): Record<string, unknown> => structuredClone(parameters);
  const own = { [Symbol.for('vercel.ai.schema')]: true, jsonSchema: parameters, validate: undefined };
  const jsonSchema = { input: copy, output: copy };
  return { ...own, '~standard': { version: 1, vendor: 'mcpwire', validate: (value) => ({ value }), jsonSchema } };
}

function toModelOutput({ output }: { output: unknown }): ModelOutput {
  const reply = replyOf(output as CallToolResult);
  if (reply.isError) return { type: 'error-text', value: textOf(reply) };
  if (reply.parts.every(({ type }) => type === 'text')) return { type: 'text', value: textOf(reply) };
  return { type: 'content', value: reply.parts.map(modelPart) };
}

function modelPart(part: Part): ModelPart {
  return part.type === 'text' ? part : { type: 'image-data', data: part.data, mediaType: part.mediaType };
}
