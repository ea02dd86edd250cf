/** Every check, in the order of the specification, and the choice of some of them by name. */
import { McpwireError } from '../jsonrpc/errors.ts';
import type { CheckOptions } from './options.ts';
import { linkIn } from './rule.ts';
import type { Check } from './rule.ts';
import { authorization } from './sections/authorization.ts';
import { capabilities } from './sections/capabilities.ts';
import { errors } from './sections/errors.ts';
import { inputRequired } from './sections/input-required.ts';
import { lifecycle } from './sections/lifecycle.ts';
import { logging } from './sections/logging.ts';
import { messages } from './sections/messages.ts';
import { meta } from './sections/meta.ts';
import { mirroredHeaders } from './sections/mirrored-headers.ts';
import { origin } from './sections/origin.ts';
import { caching, pagination } from './sections/pagination.ts';
import { cancellation, progress } from './sections/progress.ts';
import { completion, prompts } from './sections/prompts.ts';
import { requests } from './sections/requests.ts';
import { resources } from './sections/resources.ts';
import { sessions } from './sections/sessions.ts';
import { sse } from './sections/sse.ts';
import { stdio } from './sections/stdio.ts';
import { streamableHttp } from './sections/streamable-http.ts';
import { streams } from './sections/streams.ts';
import { subscriptions } from './sections/subscriptions.ts';
import { tasks } from './sections/tasks.ts';
import { tasksExtension } from './sections/tasks-extension.ts';
import { tools } from './sections/tools.ts';
import { versioning } from './sections/versioning.ts';
import { websocket } from './sections/websocket.ts';

export const CHECKS: readonly Check[] = [
  [messages, requests, errors, meta, lifecycle, versioning],
  [stdio, streamableHttp, streams, sessions, mirroredHeaders, origin, sse, websocket, authorization],
  [progress, cancellation, subscriptions, inputRequired, tasks, tasksExtension],
  [capabilities, tools, resources, prompts, completion, logging, pagination, caching],
].flat(2);

interface Description extends Pick<Check, 'id' | 'level' | 'mustSince' | 'title' | 'fix' | 'transports'> {
  revisions: readonly string[];
  /** The link for the newest of them. */
  spec: string;
}

export function describeChecks(selection: Pick<CheckOptions, 'only' | 'skip'> = {}): Description[] {
  return select(selection).map((check) => {
    const { id, level, mustSince, revisions, transports, title, fix } = check;
    return { id, level, mustSince, revisions, transports, title, spec: linkIn(check, revisions.at(-1)!), fix };
  });
}

export function fixFor(id: string): string {
  return CHECKS.find((check) => check.id === id)?.fix ?? '';
}

/** A name that matches nothing is an error: a typing mistake must not turn a run into one that checks nothing. */
export function select({ only = [], skip = [] }: Pick<CheckOptions, 'only' | 'skip'>): Check[] {
  const [wanted, skipped] = [only.flatMap(named), skip.flatMap(named)];
  const selected = CHECKS.filter((check) => (only.length === 0 || wanted.includes(check)) && !skipped.includes(check));
  if (selected.length === 0) throw new McpwireError('INVALID_ARGUMENT', 'Every check that was chosen is also skipped.');
  return selected;
}

function named(name: string): Check[] {
  const literals = name.trim().replace(/\/$/, '').split(/\*+/);
  const pattern = new RegExp(`^${literals.map((text) => text.replace(/\W/g, '\\$&')).join('.*')}($|/)`, 'i');
  const found = CHECKS.filter(({ id }) => pattern.test(id));
  if (found.length > 0) return found;
  throw new McpwireError(
    'INVALID_ARGUMENT',
    `No check is named ${JSON.stringify(name)}. \`mcpwire check --list\` names them all.`,
  );
}
