/** Transports, "Streamable HTTP": statuses, media types and streams. */
import { JSON_TYPE, SSE_TYPE } from '../../wire/header-values.ts';
import type { Exchange, Message } from '../drivers/exchange.ts';
import { broken, doubtful, every, expect, heard, held, inconclusive, notApplicable } from '../finding.ts';
import type { Finding } from '../finding.ts';
import { show } from '../json.ts';
import { between, MODERN, since } from '../revisions.ts';
import { section, STREAMABLE } from '../rule.ts';
import { STREAM_MS, TRAIL_MS } from '../tour.ts';
import type { Traffic } from '../traffic.ts';
import { ABSENT } from '../visit.ts';
import { callUnknownMethod, QUIET_MS } from './requests.ts';

export const WITH_SESSIONS = between('2025-03-26', '2025-11-25');
const POLLING = between('2025-11-25', '2025-11-25');

const SENDING = [
  'basic/transports#sending-messages-to-the-server',
  'basic/transports/streamable-http#sending-messages',
] as const;
const RECEIVING = [SENDING[0], 'basic/transports/streamable-http#receiving-messages'] as const;
const LISTENING = 'basic/transports#listening-for-messages-from-the-server';
const RESUMING = 'basic/transports#resumability-and-redelivery';
const NO_STREAMS = 'The server answered no request with a stream.';
/** Copies of a broadcast arrive together. Like messages further apart are taken to be two. */
const TOGETHER_MS = 100;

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
    stage: 'hazard',
    oncePerEra: true,
    revisions: WITH_SESSIONS,
    title: "A client's response gets HTTP 202 with no body, or an HTTP error",
    expected: 'HTTP 202 and an empty body',
    fix: 'Answer a POST that holds no request with 202, and write nothing.',
    async probe(visit) {
      const session = await visit.session();
      const notification = session.recorder.exchanges.find(({ kind }) => kind === 'notification');
      if (notification && acceptanceFault(notification)) inconclusive('See http/notification-accepted.');
      const sent = heard(await session.provoke('response', { jsonrpc: '2.0', id: ABSENT, result: {} }, 0));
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
      every(requestStreams(traffic), NO_STREAMS, ({ method, answer, end }) => {
        return !answer && end?.by === 'server' && `The stream of ${method} ended with no response.`;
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
      every(requestStreams(traffic), NO_STREAMS, ({ method, answer, end }) => {
        const openMs = answer && end?.by === 'checker' ? end.time - answer.frame.entry.time : 0;
        return (
          openMs >= TRAIL_MS && `The stream of ${method} was still open ${Math.round(openMs)} ms after its response.`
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
    stage: 'hazard',
    revisions: MODERN,
    spec: 'basic/transports/streamable-http#protocol-version-header',
    title: 'An unknown method gets HTTP 404 with the error -32601',
    expected: 'HTTP 404 and the error -32601',
    fix: 'Look the method up before writing the HTTP head, and answer 404 with -32601 in the body.',
    async probe(visit) {
      const call = heard(await visit.once(callUnknownMethod));
      if (call.error === undefined && (call.succeeded || call.status! >= 500))
        inconclusive('See jsonrpc/unknown-method.', call);
      return expect(
        call.status === 404 && (call.code === -32601 || (call.answer !== undefined && call.code === undefined)),
        'An unknown method',
        call,
      );
    },
  },
  {
    id: 'http/get-stream',
    level: 'MUST',
    revisions: WITH_SESSIONS,
    spec: LISTENING,
    title: 'A GET gets an event stream or HTTP 405',
    expected: 'text/event-stream, or HTTP 405',
    fix: 'Answer GET with 405 if you offer no standing stream.',
    judge({ exchanges }) {
      const get = exchanges.find(({ verb, resumes }) => verb === 'GET' && !resumes);
      if (!get) inconclusive('No GET was sent.');
      const streams = heard(get).succeeded && get.mediaType === SSE_TYPE;
      if (streams || get.status === 405) return held(get);
      return broken(`GET got HTTP ${get.status} with the media type ${show(get.mediaType || undefined)}`, get);
    },
  },
  {
    id: 'http/no-responses-on-get',
    level: 'MUST',
    revisions: WITH_SESSIONS,
    spec: LISTENING,
    title: 'The standing stream carries no responses',
    expected: 'Only requests and notifications',
    fix: 'Send each response on the POST of its request.',
    judge: ({ exchanges, responses }) =>
      every(exchanges.filter(isStandingStream), 'The server has no standing stream.', (stream) => {
        // A response to another client's request is reported by the check on isolation.
        const response = responses.find(({ frame, exchange }) => frame.carrier === stream && exchange);
        return (
          response &&
          broken(`The response to ${response.exchange!.method} came on the GET stream.`, response, response.frame)
        );
      }),
  },
  {
    id: 'http/no-broadcast',
    level: 'MUST',
    revisions: WITH_SESSIONS,
    spec: 'basic/transports#multiple-connections',
    title: 'A message is sent on one stream only',
    expected: 'One copy',
    fix: 'Choose one of the open streams for each message.',
    judge(traffic) {
      const latest = new Map<string, Message>();
      const unasked = traffic.messages.filter(({ kind, frame }) => kind !== 'response' && frame.event);
      return every(unasked, 'The server sent no request or notification on a stream.', (message) => {
        const earlier = latest.get(message.frame.text);
        latest.set(message.frame.text, message);
        const copied = earlier && isCopy(earlier, message) && traffic.sessionOf(earlier) === traffic.sessionOf(message);
        return copied && broken(`${show(message.json.method)} came on two streams.`, earlier, message);
      });
    },
  },
  {
    id: 'http/unique-event-ids',
    level: 'MUST',
    revisions: WITH_SESSIONS,
    spec: RESUMING,
    title: "An event's id is unique among all the streams of its session",
    expected: 'A new id for each event',
    fix: 'Make ids from the stream and a counter, such as "7-3".',
    judge({ sessions }) {
      const streams = sessions.map(({ recorder }) => recorder.exchanges.filter((each) => !isResumption(each)));
      if (!streams.flat().some(({ events }) => events.some(({ id }) => id)))
        notApplicable('The server gives its events no ids.');
      for (const ofSession of streams) {
        const seen = new Map<string, Exchange>();
        for (const stream of ofSession) {
          for (const { id } of stream.events.filter((event) => event.id)) {
            if (seen.has(id!)) return broken(`Two events have the id ${show(id)}`, seen.get(id!), stream);
            seen.set(id!, stream);
          }
        }
      }
      return held();
    },
  },
  {
    id: 'http/replays-own-stream',
    level: 'MUST',
    stage: 'apart',
    revisions: WITH_SESSIONS,
    spec: RESUMING,
    title: 'Resuming a stream replays nothing from another',
    expected: 'Only what followed that id on its own stream',
    fix: 'Record which stream each event belongs to, and replay only that one.',
    async probe(visit) {
      const session = await visit.session();
      const [resumed, other] = [await visit.ask(visit.harmless), await visit.ask(visit.harmless)];
      const lastId = resumed.events.find(({ id }) => id)?.id;
      if (!lastId) notApplicable('The server gives its events no ids.');
      const replay = await session.fetch('GET', { 'last-event-id': lastId }, STREAM_MS);
      if (!replay.succeeded)
        notApplicable(`The server does not resume a finished stream: the GET got ${replay.outcome}`);
      await session.recorder.until(() => replay.end, QUIET_MS);
      const foreign = session.recorder.messages.find(({ kind, frame, exchange }) => {
        return kind === 'response' && frame.carrier === replay && exchange !== resumed;
      });
      return foreign
        ? broken("The replay holds another request's response.", resumed, other, replay)
        : held(resumed, replay);
    },
  },
]);

function acceptanceFault(sent: Exchange): string | Finding | undefined {
  const { method, status = 0, form } = sent;
  if (status >= 400 && method === 'notifications/initialized' && !sent.withheld) {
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

function isResumption({ start: { event } }: Exchange): boolean {
  return event.type === 'request' && 'last-event-id' in event.headers;
}

function isStandingStream(exchange: Exchange): boolean {
  return exchange.verb === 'GET' && exchange.succeeded && exchange.mediaType === SSE_TYPE && !isResumption(exchange);
}

/** A greeting for each stream as it opens is not a broadcast, so both streams must have been open before either copy. */
function isCopy({ frame: first }: Message, { frame: second }: Message): boolean {
  const streams = [first.carrier!, second.carrier!];
  const wereOpen = streams.every((stream) => !isResumption(stream) && stream.start.order < first.entry.order);
  return first.carrier !== second.carrier && wereOpen && second.entry.time - first.entry.time < TOGETHER_MS;
}
