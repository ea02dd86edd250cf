/** Streamable HTTP (legacy): the GET stream, several streams at once, and resuming one. */
import { SSE_TYPE } from '../../wire/header-values.ts';
import type { Exchange, Message } from '../drivers/exchange.ts';
import { broken, every, requireReply, held, inconclusive, notApplicable, worst } from '../finding.ts';
import type { Finding } from '../finding.ts';
import { show } from '../json.ts';
import { section, STREAMABLE } from '../rule.ts';
import { STREAM_MS } from '../ordinary-use.ts';
import type { ServerAtRevision } from '../server-at-revision.ts';
import { QUIET_MS } from './requests.ts';
import { WITH_SESSIONS } from './streamable-http.ts';

const LISTENING = 'basic/transports#listening-for-messages-from-the-server';
const RESUMING = 'basic/transports#resumability-and-redelivery';
/** Copies of a broadcast arrive together. Like messages further apart are taken to be two. */
const TOGETHER_MS = 100;

export const streams = section({ spec: LISTENING, transports: STREAMABLE, revisions: WITH_SESSIONS }, [
  {
    id: 'http/get-stream',
    level: 'MUST',
    title: 'A GET gets an event stream or HTTP 405',
    expected: 'text/event-stream, or HTTP 405',
    fix: 'Answer GET with 405 if you offer no GET stream.',
    judge({ exchanges }) {
      const get = exchanges.find(({ verb, resumes }) => verb === 'GET' && !resumes);
      if (!get) inconclusive('No GET was sent.');
      const opens = requireReply(get).succeeded && get.mediaType === SSE_TYPE;
      if (opens || get.status === 405) return held(get);
      return broken(`GET got HTTP ${get.status} with the media type ${show(get.mediaType || undefined)}`, get);
    },
  },
  {
    id: 'http/no-responses-on-get',
    level: 'MUST',
    title: 'The GET stream carries no responses',
    expected: 'Only requests and notifications',
    fix: 'Send each response on the POST of its request.',
    judge: ({ exchanges, responses }) =>
      every(exchanges.filter(isGetStream), 'The server has no GET stream.', (stream) => {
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
        const copied =
          earlier && isCopy(earlier, message) && traffic.connectionOf(earlier) === traffic.connectionOf(message);
        return copied && broken(`${show(message.json.method)} came on two streams.`, earlier, message);
      });
    },
  },
  {
    id: 'http/unique-event-ids',
    level: 'MUST',
    spec: RESUMING,
    title: "An event's id is unique among all the streams of its session",
    expected: 'A new id for each event',
    fix: 'Make ids from the stream and a counter, such as "7-3".',
    judge({ connections }) {
      const byConnection = connections.map(({ recorder }) => recorder.exchanges.filter((each) => !isResumption(each)));
      if (!byConnection.flat().some(({ events }) => events.some(({ id }) => id)))
        notApplicable('The server gives its events no ids.');
      for (const ofConnection of byConnection) {
        const seen = new Map<string, Exchange>();
        for (const stream of ofConnection) {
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
    stage: 'separate',
    spec: RESUMING,
    title: 'Resuming a stream replays nothing from another',
    expected: 'Only what followed that id on its own stream',
    fix: 'Record which stream each event belongs to, and replay only that one.',
    probe: replaysOwnStream,
  },
]);

/** Resumes the GET stream and a request's, after another request has been answered on a third. */
async function replaysOwnStream(server: ServerAtRevision): Promise<Finding> {
  const connection = await server.connection();
  const getStream = await connection.fetch('GET', {}, QUIET_MS);
  const [first, other] = [await server.ask(server.safeMethod), await server.ask(server.safeMethod)];
  getStream.abort();
  const findings: Finding[] = [];
  for (const stream of [first, getStream]) {
    const lastId = stream.events.find(({ id }) => id)?.id;
    if (!lastId || !/^[ -~]+$/.test(lastId)) continue;
    if (other.events.some(({ id }) => id === lastId)) inconclusive('Its ids name no one stream.', stream, other);
    const replay = await connection.fetch('GET', { 'last-event-id': lastId }, STREAM_MS);
    if (!replay.succeeded) continue;
    await connection.recorder.until(() => replay.end, QUIET_MS / 2);
    replay.abort();
    const foreign = connection.recorder.messages.find(({ kind, json, frame }) => {
      return (
        kind === 'response' && frame.carrier === replay && (!stream.response || json.id !== stream.response.json.id)
      );
    });
    findings.push(
      foreign ? broken("The replay holds another stream's response.", stream, other, replay) : held(stream, replay),
    );
  }
  return findings.length > 0 ? worst(findings) : notApplicable('The server resumes no stream.');
}

function isResumption({ start: { event } }: Exchange): boolean {
  return event.type === 'request' && 'last-event-id' in event.headers;
}

function isGetStream(exchange: Exchange): boolean {
  return exchange.verb === 'GET' && exchange.succeeded && exchange.mediaType === SSE_TYPE && !isResumption(exchange);
}

/** A greeting for each stream as it opens is not a broadcast, so both streams must have been open before either copy. */
function isCopy({ frame: first }: Message, { frame: second }: Message): boolean {
  const carriers = [first.carrier!, second.carrier!];
  const wereOpen = carriers.every((stream) => !isResumption(stream) && stream.start.order < first.entry.order);
  return first.carrier !== second.carrier && wereOpen && second.entry.time - first.entry.time < TOGETHER_MS;
}
