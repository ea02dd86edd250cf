/** `allowTools` and `denyTools`. To a caller, a tool that it may not use does not exist. */
import { INVALID_PARAMS, McpwireError, RpcError } from '../jsonrpc/errors.ts';
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';
import { stringParam } from '../protocol/params.ts';
import type { MethodHandler } from '../server/service.ts';
import type { BridgeOptions } from './options.ts';

/** The rows for `tools/list` and `tools/call`, around `forward`. There are none if every tool is allowed. */
export function filteredToolMethods(options: BridgeOptions, forward: MethodHandler): Record<string, MethodHandler> {
  const allowed = patternsIn('allowTools', options.allowTools);
  const denied = patternsIn('denyTools', options.denyTools);
  if (!allowed && !denied) return {};
  const permits = (name: string): boolean =>
    (allowed?.some((pattern) => matches(pattern, name)) ?? true) && !denied?.some((pattern) => matches(pattern, name));

  return {
    async 'tools/list'(params, context): Promise<JsonObject> {
      const page = await forward(params, context);
      const listed: unknown[] = Array.isArray(page.tools) ? page.tools : [];
      return { ...page, tools: listed.filter((tool) => isObject(tool) && permits(String(tool.name))) };
    },
    'tools/call'(params, context) {
      const name = stringParam(params.name, 'name');
      if (!permits(name)) throw unknownItem('tool', name);
      return forward(params, context);
    },
  };
}

export function unknownItem(kind: 'tool' | 'prompt', name: string): RpcError {
  return new RpcError(INVALID_PARAMS, `Unknown ${kind}: ${name.slice(0, 200)}`);
}

function patternsIn(option: string, patterns: readonly string[] | undefined): readonly string[] | undefined {
  if (patterns === undefined || (Array.isArray(patterns) && patterns.every((text) => typeof text === 'string'))) {
    return patterns;
  }
  throw new McpwireError('INVALID_ARGUMENT', `${option} must be an array of patterns, such as ['read_*'].`);
}

/** The caller chooses the name, so this goes back only to the last `*`, where a regular expression would try them all. */
function matches(pattern: string, name: string): boolean {
  let inPattern = 0;
  let inName = 0;
  let afterStar = -1;
  let starEnd = 0;
  while (inName < name.length) {
    const wanted = pattern[inPattern];
    if (wanted === '*') {
      afterStar = ++inPattern;
      starEnd = inName;
    } else if (wanted === '?' || wanted === name[inName]) {
      inPattern++;
      inName++;
    } else if (afterStar >= 0) {
      inPattern = afterStar;
      inName = ++starEnd;
    } else {
      return false;
    }
  }
  return /^\**$/.test(pattern.slice(inPattern));
}
