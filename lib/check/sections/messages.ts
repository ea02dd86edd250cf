/** Overview, "Messages": the form of everything that a server sends. */
import { JSON_TYPE, SSE_TYPE } from '../../wire/header-values.ts';
import type { Exchange, Message } from '../drivers/exchange.ts';
import { broken, doubtful, every } from '../finding.ts';
import type { Finding } from '../finding.ts';
import { at, isObject, messagesIn, show } from '../json.ts';
import { LEGACY, MODERN, REVISIONS, since } from '../revisions.ts';
import { CHANNELS, section } from '../rule.ts';
import { anyObject, identifier, integer, object, optional, string } from '../shape.ts';
import type { Traffic } from '../traffic.ts';

export const NO_MESSAGES = 'The server sent no message.';

/** These run the server's own code, which may simply be slow. */
const MAY_BE_SLOW = ['tools/call', 'resources/read', 'prompts/get', 'completion/complete'];

export const messages = section({ spec: 'basic#messages' }, [
  {
    id: 'jsonrpc/version',
    level: 'MUST',
    title: 'Every message says that it is JSON-RPC 2.0',
    expected: '"jsonrpc": "2.0"',
    fix: 'Put "jsonrpc": "2.0", as a string, in every message.',
    judge: ({ messages: all }) =>
      every(all, NO_MESSAGES, ({ json }) => json.jsonrpc !== '2.0' && `jsonrpc is ${show(json.jsonrpc)}`),
  },
  {
    id: 'jsonrpc/only-messages',
    level: 'MUST',
    transports: ['streamable-http', 'sse', 'websocket'],
    title: 'A body, an event or a frame that stands for a message holds one',
    expected: 'A JSON-RPC message',
    fix: 'Send only JSON-RPC messages as data; keep a stream alive with SSE comments or WebSocket pings.',
    judge: ({ frames }) =>
      every(frames, NO_MESSAGES, ({ text, value, carrier }) => {
        // A page that is not even labelled as a message is left to the check on media types.
        const labelled = !carrier || [JSON_TYPE, SSE_TYPE].includes(carrier.mediaType);
        const whole = messagesIn(value).length === Math.max(1, [value].flat().length);
        return (
          labelled &&
          !whole &&
          `It sent ${value === undefined ? 'text that is not JSON' : 'JSON that is no message'}: ${text}`
        );
      }),
  },
  {
    id: 'jsonrpc/utf-8',
    level: 'MUST',
    mustSince: '2025-03-26',
    spec: 'basic/transports',
    title: 'Messages are encoded in UTF-8',
    expected: 'Valid UTF-8',
    fix: "Encode output as UTF-8 whatever the system's locale is.",
    judge: ({ frames }) =>
      every(frames, NO_MESSAGES, ({ flaws, text }) => flaws.has('not-utf-8') && `Bytes that are not UTF-8 in: ${text}`),
  },
  {
    id: 'jsonrpc/no-batches-sent',
    level: 'MUST',
    revisions: REVISIONS.filter((revision) => revision !== '2025-03-26'),
    mustSince: '2025-06-18',
    title: 'Messages are sent one by one, in the revisions that have no batches',
    expected: 'A single object',
    fix: 'Send each message by itself, not in an array.',
    judge: ({ messages: all }) =>
      every(all, NO_MESSAGES, ({ frame, exchange }) => {
        const provoked = exchange?.kind === 'batch' || frame.carrier?.kind === 'batch';
        return Array.isArray(frame.value) && !provoked && 'The message came in an array.';
      }),
  },
  {
    id: 'jsonrpc/method-and-params',
    level: 'MUST',
    title: 'A request or notification has a string for its method and an object for its params',
    expected: 'A string method, and params that are an object or absent',
    fix: 'Send params as an object, and leave the member out rather than sending null.',
    judge: ({ messages: all }, { revision }) =>
      every(
        all.filter(({ kind }) => kind !== 'response'),
        'The server sent no request or notification.',
        ({ json }) => object({ method: string, params: optional(anyObject) })(json, 'message', revision),
      ),
  },
  {
    id: 'jsonrpc/request-id',
    level: 'MUST',
    revisions: LEGACY,
    spec: 'basic#requests',
    title: "A server's request has a string or integer id that it has not used before in the session",
    expected: 'A new string or integer id',
    fix: 'Number your requests with a counter that lives as long as the session.',
    judge: (traffic, { revision }) => {
      const first = new Map<string, Message>();
      return every(traffic.requests, 'The server sent no request.', (request) => {
        const key = `${traffic.connections.indexOf(traffic.connectionOf(request))} ${show(request.json.id)}`;
        const earlier = first.get(key);
        first.set(key, earlier ?? request);
        // The same request on a second stream is a broadcast or a replay, which have checks of their own.
        const copied = earlier?.frame.carrier !== request.frame.carrier && earlier?.frame.text === request.frame.text;
        if (earlier && !copied) return broken(`An id was used twice: ${show(request.json.id)}`, earlier, request);
        return identifier(request.json.id, 'id', revision);
      });
    },
  },
  {
    id: 'jsonrpc/notification-without-id',
    level: 'MUST',
    spec: 'basic#notifications',
    title: 'A notification has no id',
    expected: 'No id member',
    fix: 'Leave the id out of notifications; null is not the same as absent.',
    judge: (traffic) =>
      every(
        traffic.notifications(),
        'The server sent no notification.',
        ({ json }) => 'id' in json && `It has the id ${show(json.id)}`,
      ),
  },
  {
    id: 'jsonrpc/notification-unanswered',
    level: 'MUST',
    transports: CHANNELS,
    spec: 'basic#notifications',
    title: 'A notification gets no response',
    expected: 'No response',
    fix: 'Send nothing in reply to a message that has no id, even when its method is unknown.',
    judge: ({ exchanges }) =>
      every(
        exchanges.filter(({ kind, unsent }) => kind === 'notification' && !unsent),
        'No notification was sent.',
        (sent) => sent.response && !refusedByHttp(sent.response) && `${sent.method} got ${sent.outcome}`,
      ),
  },
  {
    id: 'jsonrpc/request-answered',
    level: 'MUST',
    spec: 'https://www.jsonrpc.org/specification#response_object',
    title: 'Every request gets a response',
    expected: 'A result or an error',
    fix: 'Answer every request, if only with a JSON-RPC error. If the server is merely slow, use a longer --timeout.',
    judge: (traffic) =>
      every(
        traffic.exchanges.filter(({ kind, unusual }) => kind === 'request' && !unusual),
        'No ordinary request was sent.',
        (request) => lacksResponse(request, traffic) && `${request.method} got ${request.outcome}`,
      ),
  },
  {
    id: 'jsonrpc/response-id',
    level: 'MUST',
    spec: 'basic#responses',
    title: 'A response carries the id of its request, unchanged',
    expected: "The request's id, with the same type and value",
    fix: "Copy the request's id into the response as it is. Use null, or no id, only when it could not be read.",
    judge(traffic) {
      // A response to a request shows the fault best.
      const rank = ({ exchange }: Message): number => Number(exchange?.kind !== 'request');
      const responses = traffic.responses.sort((a, b) => rank(a) - rank(b));
      return every(responses, NO_MESSAGES, (response) => idFault(response, traffic));
    },
  },
  {
    id: 'jsonrpc/single-response',
    level: 'MUST',
    spec: 'https://www.jsonrpc.org/specification#response_object',
    title: 'A request is answered once',
    expected: 'One response',
    fix: 'Return from the handler once its response is sent.',
    judge: ({ exchanges }) =>
      every(
        exchanges.filter(({ kind, response }) => kind === 'request' && response),
        NO_MESSAGES,
        ({ method, responses, response }) => {
          const { length } = responses.filter(({ frame }) => frame.carrier === response!.frame.carrier);
          return length > 1 && `${method} got ${length} responses.`;
        },
      ),
  },
  {
    id: 'jsonrpc/result-or-error',
    level: 'MUST',
    spec: 'basic#responses',
    title: 'A response has a result or an error, and not both',
    expected: 'Exactly one of result and error',
    fix: 'Leave out the member that does not apply; null is not the same as absent.',
    judge: ({ responses }) =>
      every(responses, NO_MESSAGES, ({ json }) => {
        if ('result' in json !== 'error' in json) return undefined;
        return 'result' in json ? 'The response has both.' : 'The response has neither.';
      }),
  },
  {
    id: 'jsonrpc/result-object',
    level: 'MUST',
    spec: 'basic#responses',
    title: 'A result is an object',
    expected: 'An object',
    fix: 'Answer with {} when there is nothing to say, and wrap a list in the object that its method defines.',
    judge: ({ responses }, { revision }) =>
      every(
        responses.filter(({ json }) => 'result' in json && !isObject(json.error)),
        'The server sent no result.',
        ({ json }) => anyObject(json.result, 'result', revision),
      ),
  },
  {
    id: 'jsonrpc/error-object',
    level: 'MUST',
    spec: 'basic#responses',
    title: 'An error has an integer code and a message',
    expected: 'An integer code and a string message',
    fix: 'Send errors as { "code": -32603, "message": "…" }.',
    judge: ({ responses }, { revision }) =>
      every(
        responses.filter(({ json }) => 'error' in json && (json.error !== null || !('result' in json))),
        'The server sent no error.',
        ({ json }) => object({ code: integer, message: string })(json.error, 'error', revision),
      ),
  },
  {
    id: 'jsonrpc/result-type',
    level: 'MUST',
    revisions: MODERN,
    spec: 'basic#resulttype',
    title: 'A result names its type, which the core protocol or an advertised extension defines',
    expected: 'A resultType of "complete" or "input_required"',
    fix: 'Add "resultType": "complete" to every ordinary result.',
    judge: (traffic, { opening }) => {
      const extensions = at(opening.result, 'capabilities', 'extensions');
      const extended = isObject(extensions) && Object.keys(extensions).length > 0;
      return every(traffic.completed().concat(traffic.interim), 'The server sent no result.', ({ value, proof }) => {
        const { resultType } = value;
        const known = resultType === 'complete' || resultType === 'input_required';
        if (known || (extended && typeof resultType === 'string')) return undefined;
        return `The resultType of ${proof.exchange!.method} is ${show(resultType)}`;
      });
    },
  },
  {
    id: 'jsonrpc/no-server-requests',
    level: 'MUST',
    revisions: since('2026-07-28'),
    spec: 'basic/patterns',
    title: 'A server sends no requests',
    expected: 'Only responses and notifications',
    fix: 'Ask for input by returning an input_required result. There is no ping.',
    judge: ({ messages: all }) =>
      every(all, NO_MESSAGES, ({ kind, json }) => kind === 'request' && `It sent the request ${show(json.method)}`),
  },
]);

function refusedByHttp({ frame }: Message): boolean {
  return frame.carrier !== undefined && !frame.carrier.succeeded;
}

function lacksResponse(request: Exchange, { connections, frames }: Traffic): boolean {
  const { recorder, driver } = connections.find((connection) => connection.recorder.exchanges.includes(request))!;
  if (request.response || request.blocked || recorder.overflowed) return false;
  if (request.status !== undefined && !driver.opening) {
    // The transport's own checks report a success that holds no response.
    const plain = request.mediaType === JSON_TYPE && request.end?.by === 'server';
    if (request.succeeded) return plain && !frames.some(({ carrier }) => carrier === request);
    // A 404 may be the end of the session, but not of one that goes on.
    const later = recorder.exchanges.slice(recorder.exchanges.indexOf(request));
    return request.status !== 404 || later.some(({ result }) => result);
  }
  const timedOut = request.entries.some(({ event }) => event.type === 'note' && event.text.startsWith('no response'));
  return !(timedOut && MAY_BE_SLOW.includes(request.method));
}

function idFault(response: Message, { exchanges }: Traffic): string | Finding | undefined {
  const { exchange, json } = response;
  const { id } = json;
  const unknown = id === null || id === undefined;
  if (!exchange) {
    // An answer that went to the wrong connection is the business of the check on isolation.
    if (exchanges.some(({ ids }) => ids.includes(id)) || (unknown && 'error' in json)) return undefined;
    return `A response answers no request. Its id is ${show(id)}`;
  }
  if (exchange.ids.includes(id) && id !== undefined) return undefined;
  if (exchange.kind === 'response' && (id === at(exchange.sent, 'id') || !refusedByHttp(response))) return undefined;

  const actual = `${exchange.method}, sent with ${exchange.ids.length > 0 ? `the id ${show(exchange.ids[0])}` : 'no id'}, was answered with the id ${show(id)}`;
  if (!unknown) return actual;
  if (exchange.kind !== 'request' && ('error' in json || exchange.kind === 'malformed')) return undefined;
  // HTTP may refuse a request before its body is read. Its error then has no id, or JSON-RPC's null, which MCP lacks.
  if (refusedByHttp(response)) return id === null ? doubtful(actual, response) : undefined;
  return actual;
}
