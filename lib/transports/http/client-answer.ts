/** What a server said to one HTTP request, and the error that says so when it was not what MCP needs. */
import { McpwireError, type McpwireErrorCode, type Outcome } from '../../jsonrpc/errors.ts';
import { firstValue, JSON_TYPE, mediaType, retryAfterMs } from '../../wire/header-values.ts';
import { describeUrl } from '../../wire/redaction.ts';
import { errorInBody, responseIn } from '../client-leniency.ts';
import type { Link } from '../client-link.ts';
import { describeNetworkError } from './agent.ts';
import type { Head } from './send.ts';

export interface Answer extends Head {
  method: string;
  url: URL;
  /** Undefined for an event stream, whose events were delivered as they came. */
  body: string | undefined;
}

export function succeeded({ status }: Head): boolean {
  return status >= 200 && status < 300;
}

/** Only 307 and 308 keep the method and the body. */
export function sameOriginRedirect(answer: Answer): URL | undefined {
  const location = answer.status === 307 || answer.status === 308 ? redirectTarget(answer) : undefined;
  return location?.origin === answer.url.origin ? location : undefined;
}

function redirectTarget({ status, headers, url }: Answer): URL | undefined {
  const location = status >= 300 && status < 400 ? firstValue(headers.location) : undefined;
  return location !== undefined && URL.canParse(location, url.href) ? new URL(location, url) : undefined;
}

/** The error for an answer of no use. `remark` adds what the caller can make of it. */
export function refusal(answer: Answer, link: Link, code = codeFor(answer), remark = ''): McpwireError {
  const { method, url, status, headers } = answer;
  const message = `${method} ${describeUrl(url)} answered ${status}${describeContent(answer, link)}${remark}`;
  // A 4xx refuses the request. After a 5xx it may have run, even after a 503, which proxies send for a reset. A 302
  // or 303 may point to the result of a request that ran. Gateways that gave up on one say 408, 424, or 444 and above.
  const refused =
    status === 307 || status === 308 || (status >= 400 && status < 444 && status !== 408 && status !== 424);
  const outcome = refused && !answered(answer, code) ? 'unsent' : 'unknown';
  return new McpwireError(code, message, { status, outcome, retryAfterMs: retryAfterMs(headers['retry-after']) });
}

/** Some servers put a request's own result or error under a 400 or 404, after running it. */
function answered({ status, body = '' }: Answer, code: McpwireErrorCode): boolean {
  return code === 'HTTP_STATUS' && [400, 404, 422].includes(status) && typeof responseIn(body)?.id === 'number';
}

function codeFor(answer: Answer): McpwireErrorCode {
  if (succeeded(answer)) return 'NOT_MCP';
  const challenged = answer.status === 403 && answer.headers['www-authenticate'] !== undefined;
  return answer.status === 401 || challenged ? 'UNAUTHORIZED' : 'HTTP_STATUS';
}

function describeContent(answer: Answer, link: Link): string {
  const target = redirectTarget(answer);
  if (target) {
    const why = sameOriginRedirect(answer) ? 'there are too many' : 'only 307 and 308 within the origin are followed';
    return `, a redirect to ${describeUrl(target)}, but ${why}`;
  }
  const { headers, body = '' } = answer;
  const error = errorInBody(body)?.error;
  if (error) return `: ${link.quote(error.message)} (${error.code})`;
  const type = mediaType(headers['content-type']);
  const readable = type === '' || type === JSON_TYPE || type === 'text/plain';
  const said = link.quote((readable && body) || (firstValue(headers['www-authenticate']) ?? ''));
  return (type && ` with ${link.quote(type)}`) + (said && `: ${said}`);
}

/** The error for a request that got no answer, or only part of one. */
export function networkFailure(method: string, url: URL, error: Error, outcome: Outcome): McpwireError {
  const message = `${method} ${describeUrl(url)} failed: ${describeNetworkError(error)}`;
  return new McpwireError(outcome === 'unsent' ? 'CONNECT_FAILED' : 'CONNECTION_LOST', message, { outcome });
}
