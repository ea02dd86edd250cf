/** Transports, "Streamable HTTP": the statuses, media types and streams with which a POST is answered. */
import { JSON_TYPE, SSE_TYPE } from '../../wire/header-values.ts';
import type { Exchange } from '../drivers/exchange.ts';
import { doubtful, every, expect, requireReply, inconclusive } from '../finding.ts';
import type { Finding } from '../finding.ts';
import { show } from '../json.ts';
import { between, MODERN, since } from '../revisions.ts';
import { section, STREAMABLE } from '../rule.ts';
import { LATE_MESSAGE_MS } from '../ordinary-use.ts';
import type { Traffic } from '../traffic.ts';
import { ABSENT } from '../server-at-revision.ts';
import { callUnknownMethod } from './requests.ts';

export const WITH_SESSIONS = between('2025-03-26', '2025-11-25');
const POLLING = between('2025-11-25', '2025-11-25');

const SENDING = [
  'basic/transports#sending-messages-to-the-server',
  'basic/transports/streamable-http#sending-messages',
] as const;
const RECEIVING = [SENDING[0], 'basic/transports/streamable-http#receiving-messages'] as const;
const NO_STREAMS = 'The server answered no request with a stream.';

export const streamableHttp = section({ spec: SENDING, transports: STREAMABLE, revisions: since('2025-03-26') }, [
  {
    id: 'http/content-type',
    level: 'MUST',
    title: 'A request is answered as `application/json` or as `text/event-stream`',
    expected: 'One of those media types, and a body to match',
    fix: 'Set Content-Type to application/json for one object, and to text/event-stream for events.',
    judge: ({ exchanges }) =>
      every(
        exchanges.filter(({ kind, succeeded, ids }) => kind === 'request' && succeeded && ids[0]),
        'No request succeeded.',
        ({ method, mediaType, form, status }) => {
          const got = `${method} got HTTP ${status} with the media type ${show(mediaType || undefined)}`;
          if (mediaType !== JSON_TYPE && mediaType !== SSE_TYPE) return got;
          return (
            form !== undefined &&
            (form === 'events') !== (mediaType === SSE_TYPE) &&
            `${got}, but its body is the other kind.`
          );
        },
      ),
  },
  {
    id: 'http/notification-accepted',
    level: 'MUST',
    title: 'A notification gets HTTP 202 with no body, or an HTTP error',
    expected: 'HTTP 202 and an empty body',
    fix: 'Answer a POST that holds no request with 202, and write nothing.',
    judge: ({ exchanges }) =>
      every(
        exchanges.filter(({ kind, status }) => kind === 'notification' && status !== undefined),
        'No notification was sent.',
        acceptanceFault,
      ),
  },
  {
    id: 'http/response-accepted',
    level: 'MUST',
    stage: 'risky',
    malformed: true,
    oncePerEra: true,
    revisions: WITH_SESSIONS,
    title: "A client's response gets HTTP 202 with no body, or an HTTP error",
    expected: 'HTTP 202 and an empty body',
    fix: 'Answer a POST that holds no request with 202, and write nothing.',
    async probe(server) {
      const connection = await server.connection();
      const notification = connection.recorder.exchanges.find(({ kind }) => kind === 'notification');
      if (notification && acceptanceFault(notification)) inconclusive('See http/notification-accepted.');
      const sent = requireReply(
        await connection.sendAndWatch('response', { jsonrpc: '2.0', id: ABSENT, result: {} }, 0),
      );
      return every([sent], '', acceptanceFault);
    },
  },
  {
    id: 'http/stream-answers',
    level: 'SHOULD',
    spec: RECEIVING,
    title: "A request's stream comes to hold its response",
    expected: 'The response, on the stream or on its resumption',
    fix: 'Keep the stream open until the response is written, and end each event with a blank line.',
    judge: (traffic) =>
      every(requestStreams(traffic), NO_STREAMS, ({ method, response, end }) => {
        return !response && end?.by === 'server' && `The stream of ${method} ended with no response.`;
      }),
  },
  {
    id: 'http/stream-ends',
    level: 'SHOULD',
    spec: RECEIVING,
    title: "A request's stream ends after its response",
    expected: 'The end of the stream',
    fix: 'End the HTTP response once the JSON-RPC response is written.',
    judge: (traffic) =>
      every(requestStreams(traffic), NO_STREAMS, ({ method, response, end }) => {
        const openMs = response && end?.by === 'checker' ? end.time - response.frame.entry.time : 0;
        return (
          openMs >= LATE_MESSAGE_MS &&
          `The stream of ${method} was still open ${Math.round(openMs)} ms after its response.`
        );
      }),
  },
  {
    id: 'http/stream-primed',
    level: 'SHOULD',
    revisions: POLLING,
    title: "A request's stream starts with an event that has an id and no data",
    expected: 'A first event with an id and empty data',
    fix: 'Write "id: …" and an empty "data:" first, so that a client can resume before any message.',
    judge: (traffic) =>
      every(
        // Older clients choke on empty data, so a server may spare any request that does not plainly name this revision.
        requestStreams(traffic).filter(({ unusual }) => !unusual),
        NO_STREAMS,
        ({ method, events: [first] }) =>
          first && !(first.id && first.data === '') && `The stream of ${method} starts otherwise.`,
      ),
  },
  {
    id: 'http/retry-before-closing',
    level: 'SHOULD',
    revisions: POLLING,
    title: 'A server that leaves a stream to be polled first says when to come back',
    expected: 'A retry field',
    fix: 'Write "retry: 1000" before closing a connection whose stream goes on.',
    judge: ({ exchanges }) =>
      every(
        exchanges.flatMap(({ resumes }) => (resumes?.end?.by === 'server' ? [resumes] : [])),
        'The server left no stream to be polled.',
        ({ method, retryMs }) => retryMs === undefined && `The stream of ${method} was closed with no retry.`,
      ),
  },
  {
    id: 'http/unbuffered-streams',
    level: 'SHOULD',
    revisions: MODERN,
    spec: RECEIVING,
    title: 'A stream tells proxies not to buffer it',
    expected: 'X-Accel-Buffering: no',
    fix: 'Add the header X-Accel-Buffering: no to every event stream.',
    judge: ({ exchanges }) =>
      every(
        exchanges.filter(({ mediaType }) => mediaType === SSE_TYPE),
        NO_STREAMS,
        (stream) =>
          stream.header('x-accel-buffering')?.toLowerCase() !== 'no' &&
          `The stream of ${stream.method} does not say so.`,
      ),
  },
  {
    id: 'http/unknown-method',
    level: 'MUST',
    stage: 'risky',
    revisions: MODERN,
    spec: 'basic/transports/streamable-http#protocol-version-header',
    title: 'An unknown method gets HTTP 404 with the error -32601',
    expected: 'HTTP 404 and the error -32601',
    fix: 'Look the method up before writing the HTTP head, and answer 404 with -32601 in the body.',
    async probe(server) {
      const call = requireReply(await server.once(callUnknownMethod));
      if (call.error === undefined) inconclusive('See jsonrpc/unknown-method.', call);
      return expect(
        call.status === 404 && (call.code === -32601 || (call.response !== undefined && call.code === undefined)),
        'An unknown method',
        call,
      );
    },
  },
]);

function acceptanceFault(sent: Exchange): string | Finding | undefined {
  const { method, status = 0, form } = sent;
  if (status >= 400 && method === 'notifications/initialized' && !sent.blocked) {
    return doubtful(`The handshake's notification was refused with ${sent.outcome}`, sent);
  }
  if (status >= 400 || (status === 202 && form === undefined)) return undefined;
  return `${sent.kind === 'response' ? 'A response' : method} got HTTP ${status}${form ? ` with the body ${show(sent.body)}` : ''}`;
}

function requestStreams({ exchanges }: Traffic): Exchange[] {
  return exchanges.filter(({ kind, mediaType, method, succeeded }) => {
    return kind === 'request' && succeeded && mediaType === SSE_TYPE && method !== 'subscriptions/listen';
  });
}
