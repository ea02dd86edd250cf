/** The response to one HTTP request of a client end, and the error to give when it is not what MCP needs. */
import { McpwireError, RpcError, type McpwireErrorCode } from '../../jsonrpc/errors.ts';
import { firstValue, JSON_TYPE, mediaType, retryAfterMs, SSE_TYPE } from '../../wire/header-values.ts';
import { describeUrl } from '../../wire/redaction.ts';
import type { TransportOwner } from '../client-end.ts';
import { isNotRun, outcomeOfStatus } from '../failures.ts';
import {
  bodySaysSessionIsGone,
  challengeIn,
  challengesWithOtherStatus,
  errorIn,
  ranDespiteStatus,
} from '../leniency.ts';
import type { Head } from './send.ts';

export interface HttpResponse extends Head {
  method: string;
  url: URL;
  /** Undefined for an event stream, whose events were passed on as they came. */
  body: string | undefined;
}

/** 101 is the success of a WebSocket upgrade. */
export function succeeded({ status }: Head): boolean {
  return status < 300 && (status >= 200 || status === 101);
}

export function isEventStream({ headers }: Head): boolean {
  return mediaType(headers['content-type']) === SSE_TYPE;
}

/** Whether the server asks for other credentials. */
export function isChallenge(response: HttpResponse): boolean {
  const { status } = response;
  if (status === 401) return !bodySaysSessionIsGone(response);
  return status === 403 || challengesWithOtherStatus(response);
}

/**
 * Credentials go only to the origin that they were given for. A POST keeps its method and body only under 307 and 308.
 */
export function redirectToFollow(response: HttpResponse): URL | undefined {
  const followed = response.method === 'GET' ? [301, 302, 303, 307, 308] : [307, 308];
  const location = followed.includes(response.status) ? locationOf(response) : undefined;
  return location?.origin === response.url.origin ? location : undefined;
}

function locationOf({ status, headers, url }: HttpResponse): URL | undefined {
  const location = status >= 300 && status < 400 ? firstValue(headers.location) : undefined;
  return location !== undefined && URL.canParse(location, url.href) ? new URL(location, url) : undefined;
}

/** The JSON-RPC error in the body, if there is one. */
export function rpcErrorIn({ body }: HttpResponse): RpcError | undefined {
  const error = errorIn(body)?.error;
  return error && new RpcError(error.code, error.message, error.data);
}

/** The error for a response that is of no use. `remark` is added to its message. */
export function responseError(
  response: HttpResponse,
  owner: TransportOwner,
  code = codeFor(response),
  remark = '',
): McpwireError {
  const { method, url, status, headers } = response;
  const message = `${method} ${describeUrl(url)} answered ${status}${describeContent(response, owner)}${remark}`;
  const details = { status, retryAfterMs: retryAfterMs(headers['retry-after']) };
  const cause = status === 503 ? rpcErrorIn(response) : undefined;
  if (isNotRun(cause)) return new McpwireError(code, message, { ...details, outcome: 'unsent', cause });
  if (code === 'UNAUTHORIZED') return new McpwireError(code, message, { ...details, outcome: 'unsent' });
  const outcome = code === 'HTTP_STATUS' && ranDespiteStatus(response) ? 'unknown' : outcomeOfStatus(status);
  return new McpwireError(code, message, { ...details, outcome });
}

function codeFor(response: HttpResponse): McpwireErrorCode {
  const { status, headers } = response;
  if (succeeded(response)) return 'NOT_MCP';
  const challenged = status === 403 ? challengeIn(headers) !== undefined : challengesWithOtherStatus(response);
  return status === 401 || challenged ? 'UNAUTHORIZED' : 'HTTP_STATUS';
}

function describeContent(response: HttpResponse, owner: TransportOwner): string {
  const location = locationOf(response);
  if (location && !isChallenge(response)) {
    const rule = location.origin === response.url.origin ? 'only 307 and 308 keep a POST' : 'that is another origin';
    return `, a redirect to ${describeUrl(location)}, but ${redirectToFollow(response) ? 'there are too many' : rule}`;
  }
  const { headers, body = '' } = response;
  const error = rpcErrorIn(response);
  if (error) return `: ${owner.quote(error.message)} (${error.code})`;
  const type = mediaType(headers['content-type']);
  const readable = type === '' || type === JSON_TYPE || type === 'text/plain';
  const said = owner.quote((readable && body) || (challengeIn(headers) ?? ''));
  return (type && ` with ${owner.quote(type)}`) + (said && `: ${said}`);
}
