/**
 * The shapes that MCP's features exchange. Each is open, because fields from later revisions and from extensions
 * pass through untouched.
 */

interface Open {
  _meta?: Record<string, unknown>;
  [field: string]: unknown;
}

interface Described extends Open {
  name: string;
  title?: string;
  description?: string;
  icons?: { src: string; mimeType?: string; sizes?: string[]; theme?: 'light' | 'dark' }[];
}

/** A client's or a server's name and version. */
export interface Implementation extends Described {
  version: string;
  websiteUrl?: string;
}

export interface ServerCapabilities extends Open {
  tools?: { listChanged?: boolean };
  resources?: { listChanged?: boolean; subscribe?: boolean };
  prompts?: { listChanged?: boolean };
  completions?: object;
  logging?: object;
  extensions?: Record<string, object>;
}

export interface ClientCapabilities extends Open {
  elicitation?: { form?: object; url?: object };
  sampling?: { context?: object; tools?: object };
  roots?: { listChanged?: boolean };
  extensions?: Record<string, object>;
}

export interface ObjectSchema {
  type: 'object';
  properties?: Record<string, Record<string, unknown>>;
  required?: string[];
  [keyword: string]: unknown;
}

// Content

export type Role = 'user' | 'assistant';

interface Annotated extends Open {
  annotations?: { audience?: Role[]; priority?: number; lastModified?: string };
}

export interface TextContent extends Annotated {
  type: 'text';
  text: string;
}

export interface MediaContent extends Annotated {
  type: 'image' | 'audio';
  /** Base64. */
  data: string;
  mimeType: string;
}

export interface ResourceLink extends Resource {
  type: 'resource_link';
}

export interface EmbeddedResource extends Annotated {
  type: 'resource';
  resource: ResourceContents;
}

export type Content = TextContent | MediaContent | ResourceLink | EmbeddedResource;

// Tools

/** What a server says of its own tool. Trust it no more than the server. */
export interface ToolAnnotations extends Open {
  title?: string;
  readOnlyHint?: boolean;
  destructiveHint?: boolean;
  idempotentHint?: boolean;
  openWorldHint?: boolean;
}

export interface Tool extends Described {
  inputSchema: ObjectSchema;
  outputSchema?: Record<string, unknown>;
  annotations?: ToolAnnotations;
}

export interface CallToolResult extends Open {
  content: Content[];
  structuredContent?: unknown;
  isError?: boolean;
}

// Resources

export interface Resource extends Described, Annotated {
  uri: string;
  mimeType?: string;
  size?: number;
}

export interface ResourceTemplate extends Described, Annotated {
  uriTemplate: string;
  mimeType?: string;
}

/** Has either `text` or, in base64, `blob`. */
export interface ResourceContents extends Open {
  uri: string;
  mimeType?: string;
  text?: string;
  blob?: string;
}

export interface ReadResourceResult extends Open {
  contents: ResourceContents[];
}

// Prompts and completion

export interface PromptArgument extends Described {
  required?: boolean;
}

export interface Prompt extends Described {
  arguments?: PromptArgument[];
}

export interface GetPromptResult extends Open {
  description?: string;
  messages: { role: Role; content: Content }[];
}

export type CompletionReference = { type: 'ref/prompt'; name: string } | { type: 'ref/resource'; uri: string };

export interface Completion extends Open {
  values: string[];
  total?: number;
  hasMore?: boolean;
}

// Progress and logging

export interface Progress {
  progress: number;
  total?: number;
  message?: string;
}

/** Least severe first. */
export const LOG_LEVELS = ['debug', 'info', 'notice', 'warning', 'error', 'critical', 'alert', 'emergency'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

// What a server can ask of a client

export interface FormElicitation extends Open {
  mode?: 'form';
  message: string;
  requestedSchema: ObjectSchema;
}

export interface UrlElicitation extends Open {
  mode: 'url';
  message: string;
  url: string;
}

export type ElicitRequest = FormElicitation | UrlElicitation;

export interface ElicitResult extends Open {
  action: 'accept' | 'decline' | 'cancel';
  content?: Record<string, string | number | boolean | string[]>;
}

export type SampleContent = TextContent | MediaContent | (Open & { type: 'tool_use' | 'tool_result' });

export interface SampleRequest extends Open {
  messages: { role: Role; content: SampleContent | SampleContent[] }[];
  maxTokens: number;
  systemPrompt?: string;
  temperature?: number;
  stopSequences?: string[];
  modelPreferences?: Record<string, unknown>;
}

export interface SampleResult extends Open {
  role: Role;
  content: SampleContent | SampleContent[];
  model: string;
  stopReason?: string;
}

export interface Root extends Open {
  /** A `file:` URI. */
  uri: string;
  name?: string;
}
