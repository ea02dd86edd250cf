/**
 * Raw Streamable HTTP: a POST for each message.
 *
 * A legacy server may cut a stream before its answer and expect to be polled with `Last-Event-ID`. That is followed
 * here, or an honest server would look silent.
 */
import { JSON_TYPE, SSE_TYPE } from '../../wire/header-values.ts';
import type { Driver } from './driver.ts';
import type { Endpoint, Headers } from './endpoint.ts';
import type { Exchange } from './exchange.ts';
import { HttpDriver } from './http.ts';
import type { Recorder } from './recorder.ts';

const MAX_RESUMPTIONS = 20;
const DEFAULT_RETRY_MS = 200;

export async function openStreamableHttp(endpoint: Endpoint, recorder: Recorder): Promise<Driver> {
  const http = await HttpDriver.open(endpoint, recorder);
  const timers = new Set<NodeJS.Timeout>();

  function streamEnded(request: Exchange, streams: Exchange[], headers: Headers): void {
    if (request.response) return;
    const lastId = streams.flatMap(({ events }) => events).findLast(({ id }) => id)?.id;
    const modern = headers['mcp-method'] !== undefined;
    if (!lastId || modern || !streams.at(-1)!.succeeded || streams.length > MAX_RESUMPTIONS) {
      request.noResponseReason ??= 'the HTTP response ended';
      return;
    }
    const resume = (): void => {
      const stream = http.begin({
        verb: 'GET',
        headers: {
          accept: SSE_TYPE,
          'last-event-id': lastId,
          'mcp-session-id': headers['mcp-session-id'] ?? request.header('mcp-session-id'),
          'mcp-protocol-version': headers['mcp-protocol-version'],
        },
        onEnd: () => streamEnded(request, [...streams, stream], headers),
      });
      stream.resumes = request;
    };
    const retryMs = streams.findLast((stream) => stream.retryMs !== undefined)?.retryMs ?? DEFAULT_RETRY_MS;
    timers.add(setTimeout(resume, Math.min(retryMs, 2 ** 31 - 1)));
  }

  return {
    http,
    send(exchange, body, headers) {
      http.send(exchange, {
        verb: 'POST',
        headers: { 'content-type': JSON_TYPE, accept: `${JSON_TYPE}, ${SSE_TYPE}`, ...headers },
        body,
        expectsMessage: exchange.kind === 'request' || exchange.kind === 'batch',
        onEnd: () => streamEnded(exchange, [exchange], headers),
      });
    },
    close() {
      timers.forEach(clearTimeout);
      return http.close();
    },
  };
}
