/**
 * Keeps credentials out of errors, warnings and traces.
 *
 * Nobody can tell which header, query value, argument or variable is a secret, so all are treated as one: they are
 * left out where we describe a target, and struck from a peer's text where it repeats them.
 */
import type { HeaderMap } from './header-values.ts';

const REDACTED = '[redacted]';

/** Striking shorter values would garble ordinary text. */
const MIN_SECRET_LENGTH = 6;
/** Tokens rotate for as long as a connection lives; only the most recently used are remembered. */
const MAX_SECRETS = 256;

const PLAIN_HEADER =
  /^(accept(-encoding)?|access-control-.*|allow|cache-control|connection|content-.*|date|host|keep-alive|last-event-id|mcp-.*|origin|retry-after|sec-websocket-.*|server|transfer-encoding|upgrade|user-agent|vary|www-authenticate|x-accel-buffering|x-powered-by)$/i;

/** An argument that says which server is meant: a script, or a package. */
const SERVER_NAME = /^[^=?]*\.([cm]?[jt]s|py|jar|rb|sh|php|dll)$|^@[\w.-]+\/[\w.@-]+$|^mcp-[a-z-]+$|^[a-z-]+-mcp$/;

/** A URL without its user, password, query values and fragment. */
export function describeUrl(url: URL): string {
  const query = url.search.replace(/(?<=[?&])([^&=]*=)?[^&]+/g, `$1${REDACTED}`);
  return `${url.protocol}//${url.host}${url.pathname}${query}`;
}

/** A command line, with only the argument that names the server. */
export function describeCommand(command: string, args: readonly string[]): string {
  const named = args.findIndex((argument) => SERVER_NAME.test(argument) && !argument.includes('://'));
  // A mistyped command may be `KEY=secret` or `host/path?key=secret`.
  const program = command.replace(/[=?].*/s, '…');
  const shown = named === -1 ? [program] : [program, args[named]];
  return shown.join(' ') + (named < args.length - 1 ? ' …' : '');
}

/** The secret values of one connection. */
export class Secrets {
  readonly #values = new Set<string>();

  add(value: string): void {
    if (value.length < MIN_SECRET_LENGTH) return;
    this.#values.delete(value);
    this.#values.add(value);
    if (this.#values.size > MAX_SECRETS) this.#values.delete(this.#values.values().next().value!);
  }

  addUrl(url: URL): void {
    for (const value of [url.username, url.password, ...url.searchParams.values()]) this.add(value);
    for (const pair of url.search.slice(1).split('&')) this.add(pair.slice(pair.indexOf('=') + 1));
  }

  addHeaders(headers: Record<string, string>): void {
    for (const [name, value] of Object.entries(headers)) {
      if (!PLAIN_HEADER.test(name)) this.add(value.replace(/^(bearer|basic|token) +/i, ''));
    }
  }

  /** Flags, paths and the server's name are spared, because a server's own errors are useless without them. */
  addCommand(args: readonly string[], env: Record<string, string | undefined> = {}): void {
    const values = args.map((argument) => argument.replace(/^[\w-]+=|^-.*|^[\w-]+: *(bearer +)?(?!\/\/)/i, ''));
    for (const value of [...values, ...Object.values(env)]) {
      if (value === undefined || /^(\.{0,2}|[A-Z]:)[\\/][\w .\\/:@-]*$/.test(value)) continue;
      if (URL.canParse(value) && value.includes('://')) this.addUrl(new URL(value));
      else if (!SERVER_NAME.test(value)) this.add(value);
    }
  }

  redact(text: string): string {
    // Longest first, so that a secret which contains another leaves nothing behind.
    const found = [...this.#values].filter((value) => text.includes(value)).sort((a, b) => b.length - a.length);
    return found.reduce((redacted, value) => redacted.replaceAll(value, REDACTED), text);
  }

  redactHeaders(headers: HeaderMap): HeaderMap {
    const shown = Object.entries(headers).map(([name, value = '']) => [
      name,
      PLAIN_HEADER.test(name) ? this.redact([value].flat().join(', ')) : REDACTED,
    ]);
    return Object.fromEntries(shown) as HeaderMap;
  }
}
