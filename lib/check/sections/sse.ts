/** Transports, "HTTP with SSE" (2024-11-05). Later revisions keep this transport by pointing back to that page. */
import { SSE_TYPE } from '../../wire/header-values.ts';
import { announcedEndpoint, withinOrigin } from '../drivers/endpoint.ts';
import { broken, every, held, inconclusive } from '../finding.ts';
import { show } from '../json.ts';
import { LEGACY } from '../revisions.ts';
import { section } from '../rule.ts';
import { STREAM_MS } from '../ordinary-use.ts';
import { NO_MESSAGES } from './messages.ts';
import { QUIET_MS } from './requests.ts';

export const sse = section(
  { spec: '2024-11-05/basic/transports#http-with-sse', transports: ['sse'], revisions: LEGACY },
  [
    {
      id: 'sse/content-type',
      level: 'MUST',
      title: 'The stream is served as `text/event-stream`',
      expected: 'text/event-stream',
      fix: 'Set Content-Type: text/event-stream on the response to the GET.',
      judge(_traffic, { connections }) {
        const stream = connections[0]!.driver.opening!;
        if (!stream.succeeded) inconclusive(`The GET got ${stream.outcome}`, stream);
        return stream.mediaType === SSE_TYPE
          ? held()
          : broken(`The media type is ${show(stream.mediaType || undefined)}`, stream);
      },
    },
    {
      id: 'sse/endpoint-event',
      level: 'MUST',
      title: 'A new stream gets an `endpoint` event with a URI',
      expected: 'event: endpoint, with a URI as its data',
      fix: 'Write "event: endpoint" and "data: /messages?…" as soon as a client connects.',
      judge(_traffic, { connections }) {
        const stream = connections[0]!.driver.opening!;
        if (stream.mediaType !== SSE_TYPE && stream.form !== 'events') inconclusive('The GET got no stream.', stream);
        const endpoint = announcedEndpoint(stream);
        if (!endpoint) return broken('No such event came.', stream);
        return /^["{]|\s/.test(endpoint) ? broken(`Its data is not a URI: ${endpoint}`, stream) : held();
      },
    },
    {
      id: 'sse/endpoint-origin',
      level: 'SHOULD',
      title: "The endpoint is on the stream's own origin, since clients refuse any other",
      expected: 'A relative URI, or one on the same origin',
      fix: 'Announce a path, with no scheme or host.',
      judge(_traffic, { connections, target }) {
        const stream = connections[0]!.driver.opening!;
        const endpoint = announcedEndpoint(stream) || inconclusive('The stream gave no endpoint.', stream);
        return withinOrigin(endpoint, target.url!)
          ? held()
          : broken(`It is elsewhere, and was not followed: ${endpoint}`, stream);
      },
    },
    {
      id: 'sse/message-events',
      level: 'MUST',
      title: 'Messages are sent on the stream, as `message` events',
      expected: 'A message event on the stream',
      fix: 'Answer the POST with 202, and write the response to the stream as "event: message".',
      judge: ({ messages }) =>
        every(messages, NO_MESSAGES, ({ frame: { event, carrier }, exchange }) => {
          if (carrier?.verb === 'GET')
            return event && event.event !== 'message' && `A message came as the event ${show(event.event)}`;
          const onlyHere = !exchange?.responses.some(({ frame }) => frame.carrier?.verb === 'GET');
          return carrier?.succeeded && onlyHere && 'A message came in the body of the POST, and not on the stream.';
        }),
    },
    {
      id: 'sse/closed-session',
      level: 'SHOULD',
      stage: 'risky',
      oncePerEra: true,
      title: 'A POST for a stream that has closed still gets an HTTP response',
      expected: 'A status, such as 404',
      fix: 'Answer 404 when the session in the URL is unknown.',
      async probe(server) {
        const connection = await server.open();
        connection.driver.opening!.abort();
        await connection.wait(QUIET_MS);
        const post = connection.send('request', connection.build('ping'), { unusual: true });
        await connection.recorder.until(() => post.status ?? post.end, STREAM_MS);
        return post.status === undefined ? broken(`The POST got ${post.outcome}`, post) : held(post);
      },
    },
  ],
);
