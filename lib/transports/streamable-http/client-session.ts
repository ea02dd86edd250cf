/**
 * The client's side of a legacy session (2025-11-25, Streamable HTTP, "Session Management" and "Listening for Messages").
 *
 *   POST   initialize              ->  Mcp-Session-Id, which every later request repeats
 *   GET                            ->  the standing stream, for messages that no request caused
 *   GET    Last-Event-ID: …        ->  the rest of a stream that broke
 *   DELETE                         ->  the end
 *   any of them                    ->  404: the session is gone
 */
import { McpwireError } from '../../jsonrpc/errors.ts';
import { isObject, type Id, type Request } from '../../jsonrpc/messages.ts';
import { firstValue, mediaType, SSE_TYPE } from '../../wire/header-values.ts';
import { refusal, succeeded, type Answer } from '../http/client-answer.ts';
import { HttpExchange, type HttpContext, type Listener } from '../http/client-exchange.ts';
import type { Head } from '../http/send.ts';
import { persistently, Underway } from '../http/client-underway.ts';
import { blamesSession } from '../client-leniency.ts';
import { EventStream } from './client-stream.ts';

const ACKNOWLEDGEMENT_MS = 10_000;
const GET_STREAM_WAIT_MS = 1000;
/** About six seconds of backoff. */
const MAX_FAILED_RESUMPTIONS = 6;
/** A server that no longer holds an event may answer 500 to each GET that names it. */
const MAX_FAILED_REPLAYS = 3;

export class Session {
  /** Whether the standing stream has ever opened. */
  listening = false;
  readonly #url: URL;
  readonly #http: HttpContext;
  readonly #postHeaders: Record<string, string>;
  readonly #deliver: (text: string) => void;
  readonly #underway = new Underway();
  readonly #streams = new Set<EventStream>();
  #id: string | undefined;
  #lost = false;
  #ended = false;
  #takesQuestions = false;
  #streamOpening: Promise<void> | undefined;

  constructor(url: URL, http: HttpContext, postHeaders: Record<string, string>, deliver: (text: string) => void) {
    this.#url = url;
    this.#http = http;
    this.#postHeaders = postHeaders;
    this.#deliver = deliver;
  }

  /** Only the answer to `initialize` names the session. An id on any other answer is a stray. */
  begin({ params }: Request, { headers }: Head): void {
    this.#id = firstValue(headers['mcp-session-id']) || undefined;
    this.#http.link.sessionless = this.#id === undefined;
    this.#takesQuestions = isObject(params?.capabilities) && Object.keys(params.capabilities).length > 0;
  }

  headers(): Record<string, string> {
    const headers: Record<string, string> = {};
    const { revision } = this.#http.link;
    if (revision) headers['mcp-protocol-version'] = revision.version;
    if (this.#id !== undefined) headers['mcp-session-id'] = this.#id;
    return headers;
  }

  /** Servers drop questions and updates while the standing stream is not open, so a request that may cause one waits. */
  readyFor({ method }: Request): Promise<void> | undefined {
    return this.#takesQuestions || method === 'resources/subscribe' ? this.#streamOpening : undefined;
  }

  /** The error for a refusal that means the session is gone, if this is one. */
  lostBy(answer: Answer, id?: Id): McpwireError | undefined {
    if (this.#id === undefined || !blamesSession(answer, id)) return undefined;
    this.#lost = true;
    return refusal(answer, this.#http.link, 'SESSION_LOST', '. The server no longer knows the session.');
  }

  /** POSTs a notification or a response. */
  tell(body: string): Promise<void> {
    const told = persistently(() => this.#tell(body)).catch((failure: McpwireError) => {
      if (failure.code !== 'HTTP_STATUS') throw failure;
      this.#http.link.forgive(`refused a message that needs no answer: ${failure.message}`);
    });
    return this.#underway.add(told);
  }

  /** Opens the standing stream and keeps it open. Nobody waits for that: a server need not have one. */
  listen(): void {
    if (this.#ended) return;
    this.#streamOpening = new Promise((resolve) => {
      const settled = (): void => {
        this.#streamOpening = undefined;
        resolve(clearTimeout(timer));
      };
      const timer = setTimeout(settled, GET_STREAM_WAIT_MS);
      void this.#keepListening(settled).finally(settled);
    });
  }

  /** Fetches the rest of a request's stream for as long as its response is awaited. */
  async resume(stream: EventStream, { onEvent, onRetry }: Listener, awaited: () => boolean): Promise<void> {
    this.#streams.add(stream);
    let failure: McpwireError | undefined;
    let failures = 0;
    const onOpen = (): void => void (failures = 0);
    while (awaited() && (await stream.pause(failure?.retryAfterMs))) {
      failure = await this.#get(stream, { onOpen, onEvent, onRetry });
      if (!stream.resumable) failure = new McpwireError('INVALID_RESPONSE', 'The server withdrew its event id.');
      if (failure && (!isPassing(failure) || ++failures === MAX_FAILED_RESUMPTIONS)) break;
    }
    this.#streams.delete(stream);
    if (!failure) return;
    if (failure.code === 'SESSION_LOST') this.#http.link.broken(failure);
    const code = failure.code === 'LIMIT_EXCEEDED' ? failure.code : 'CONNECTION_LOST';
    throw new McpwireError(code, `The response's stream could not be resumed: ${failure.message}`, {
      outcome: 'unknown',
    });
  }

  async end(): Promise<void> {
    this.#ended = true;
    for (const stream of this.#streams) stream.stop();
    await this.#underway.finish();
    if (this.#id === undefined || this.#lost) return;
    // A server may refuse to be told, and then lets the session expire.
    const { done } = new HttpExchange(this.#http, { method: 'DELETE', url: this.#url, headers: this.headers() });
    this.#underway.add(done.then(() => {})).catch(() => {});
    await this.#underway.finish();
  }

  async #tell(body: string): Promise<void> {
    const { link } = this.#http;
    const headers = { ...this.#postHeaders, ...this.headers() };
    const onOpen = (head: Head): unknown => isStream(head) && exchange.abort();
    const exchange = new HttpExchange(this.#http, { method: 'POST', url: this.#url, headers, body }, { onOpen });
    const patience = link.after(ACKNOWLEDGEMENT_MS, () => exchange.abort());
    try {
      const answer = await exchange.done;
      if (!succeeded(answer)) throw this.lostBy(answer) ?? refusal(answer, link);
    } catch (error) {
      if ((error as McpwireError).code !== 'ABORTED') throw error;
    } finally {
      patience.clear();
    }
  }

  /**
   * GETs the standing stream again and again. What follows a failure:
   *
   *   a passing one                     the same GET; if the server is out of reach, the supervisor is told
   *   any other, before it ever opened  no more: this server has no standing stream
   *   one about our position            a GET with no Last-Event-ID, and the caller is told of the gap
   *   any other                         the supervisor is told, and replaces the session unless it finds it alive
   */
  async #keepListening(onFirstOpen: () => void): Promise<void> {
    const { link } = this.#http;
    const stream = new EventStream();
    const listener: Listener = {
      onOpen: (head) => {
        if (!isStream(head)) return;
        if (this.listening && !stream.resumable) link.gap('the standing stream broke and could not be resumed');
        this.listening = true;
        onFirstOpen();
      },
      onEvent: (event) => stream.note(event) && this.#deliver(event.data),
      onRetry: (ms) => stream.noteRetry(ms),
    };
    this.#streams.add(stream);
    let failure: McpwireError | undefined;
    let failedReplays = 0;
    do {
      failure = await this.#get(stream, listener, this.listening);
      failedReplays = failure?.status === 500 && stream.resumable ? failedReplays + 1 : 0;
      if (!failure || stream.stopped) continue;
      if (failure.code === 'CONNECT_FAILED') link.broken(failure);
      if (isPassing(failure) && failedReplays < MAX_FAILED_REPLAYS) continue;
      if (!this.listening) return;
      // What we asked to resume from may be too old or too large.
      const aboutPosition = failure.code === 'LIMIT_EXCEEDED' || (failure.code === 'HTTP_STATUS' && stream.resumable);
      if (aboutPosition) {
        link.forgive(`broke off its standing stream: ${failure.message}`);
        stream.forgetPosition();
      } else {
        link.broken(failure);
      }
      // Another GET would ask the user again.
      if (failure.code === 'UNAUTHORIZED') return;
    } while (await stream.pause(failure?.retryAfterMs));
  }

  /** One GET, to its end. Returns why it failed, unless it was a stream that simply ended. */
  async #get(stream: EventStream, listener: Listener, mayLoseSession = true): Promise<McpwireError | undefined> {
    const headers = { accept: SSE_TYPE, ...this.headers(), ...stream.position() };
    try {
      const answer = await stream.read(
        new HttpExchange(this.#http, { method: 'GET', url: this.#url, headers }, listener),
      );
      if (answer.body === undefined) return undefined;
      return ((mayLoseSession && this.lostBy(answer)) || undefined) ?? refusal(answer, this.#http.link);
    } catch (error) {
      return error as McpwireError;
    }
  }
}

function isStream({ headers }: Head): boolean {
  return mediaType(headers['content-type']) === SSE_TYPE;
}

/** A failure that says nothing against trying again. 409: the server has not yet noticed that the last GET is dead. */
function isPassing({ code, status = 0 }: McpwireError): boolean {
  if (code !== 'HTTP_STATUS') return code === 'CONNECTION_LOST' || code === 'CONNECT_FAILED';
  return status === 408 || status === 409 || status === 429 || (status >= 500 && status !== 501);
}
