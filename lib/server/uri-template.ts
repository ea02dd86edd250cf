/**
 * Matches URIs against a resource template (RFC 6570), which is expansion run backwards.
 *
 *   {name}    one path segment        {+name}          anything, slashes too
 *   {/name}   a slash and a segment   {?a,b} {&a,b}    optional query parameters, at the end
 *
 * Where a URI can be read in several ways, each variable is as short as it can be. A URI comes from the client, so the
 * time to match one is linear in its length: no regular expression that could backtrack sees it.
 */

interface Variable {
  readonly name: string;
  readonly operator: string;
  /** The literal text that follows it. */
  until: string;
}

/** What the text of a variable may be. */
interface Reading {
  /** Characters that end any variable but `{+name}`. */
  readonly delimiters: string;
  readonly mayBeEmpty: boolean;
}

/** Expansion encodes all of RFC 3986's reserved characters, so that reading is tried first. People encode fewer. */
const READINGS: readonly Reading[] = [":/?#[]@!$&'()*+,;=", '/?#'].flatMap((delimiters) => [
  { delimiters, mayBeEmpty: false },
  { delimiters, mayBeEmpty: true },
]);

export class UriTemplate {
  readonly #variables: Variable[] = [];
  /** The query's variables, each with the operator of its expression. */
  readonly #query = new Map<string, string>();
  #prefix = '';
  /** Expansion encodes a literal such as `café`. A client may send either form. */
  readonly #encoded: UriTemplate | undefined;

  constructor(template: string) {
    const pieces = template.split(/\{([^{}]*)\}/);
    for (const [index, piece] of pieces.entries()) {
      const understood = index % 2 === 0 ? this.#addLiteral(piece) : this.#addExpression(piece);
      if (understood) continue;
      throw new TypeError(
        `"${piece}" cannot be matched; use {name}, {+name} or {/name} with text between them, and {?a,b} at the end`,
      );
    }
    const encoded = template.replace(/[^!-~]+|["<>\\^`|]/g, encodeURIComponent);
    this.#encoded = encoded === template ? undefined : new UriTemplate(encoded);
  }

  /** The variables' decoded values, or undefined if the template cannot give this URI. */
  match(uri: string): Record<string, string> | undefined {
    return (uri.startsWith(this.#prefix) ? this.#match(uri) : undefined) ?? this.#encoded?.match(uri);
  }

  /** Whether a match has text for every variable of the path. */
  isFilledBy(values: Record<string, string>): boolean {
    return this.#variables.every(({ name }) => values[name]);
  }

  #match(uri: string): Record<string, string> | undefined {
    const queryStarts = this.#queryStarts(uri);
    for (const reading of READINGS) {
      for (const start of queryStarts) {
        const texts = this.#split(uri.slice(0, start), reading);
        const values = texts && this.#decodePath(texts);
        if (texts) return values && { ...values, ...this.#decodeQuery(uri.slice(start)) };
      }
    }
    return undefined;
  }

  /** Where the query's expressions may start, likeliest first: at a known parameter, at an unknown one, or nowhere. */
  #queryStarts(uri: string): Set<number> {
    if (this.#query.size === 0) return new Set([uri.length]);
    const find = (text: string): number => {
      const at = uri.indexOf(text, this.#prefix.length);
      return at < 0 ? uri.length : at;
    };
    const known = Math.min(...[...this.#query].map(([name, operator]) => find(`${operator}${name}=`)));
    const opened = [...this.#query.values()].includes('?') ? find('?') : uri.length;
    return new Set([known < uri.length ? known : opened, opened, uri.length, find('?'), find('&')]);
  }

  /**
   * The text of each variable. It tries each end for one, shortest first, and goes on to the next. Whether the rest
   * fits after an end does not depend on where the variable started, so no end is tried twice.
   */
  #split(path: string, { delimiters, mayBeEmpty }: Reading): string[] | undefined {
    const lastTried = this.#variables.map(() => -1);
    const from = (index: number, start: number): string[] | undefined => {
      const variable = this.#variables[index];
      if (!variable) return start === path.length ? [] : undefined;
      const { operator, until } = variable;
      const first = operator === '/' ? start + 1 : start;
      const last = operator === '/' && path[start] !== '/' ? start : path.length;
      for (let end = Math.max(start, lastTried[index]! + 1); end <= last; end++) {
        if (end > first && operator !== '+' && delimiters.includes(path[end - 1]!)) break;
        lastTried[index] = end;
        const splitsEscape = path[end - 1] === '%' || path[end - 2] === '%';
        if ((end > first ? splitsEscape : !mayBeEmpty) || !path.startsWith(until, end)) continue;
        const rest = from(index + 1, end + until.length);
        if (rest) return [path.slice(start, end), ...rest];
      }
      return undefined;
    };
    return from(0, this.#prefix.length);
  }

  #decodePath(texts: string[]): Record<string, string> | undefined {
    const values: Record<string, string> = {};
    /** Of `{/a}{/b}`, one segment belongs to `a`. These are the variables that are waiting for one. */
    let absent: string[] = [];
    for (const [index, { name, operator, until }] of this.#variables.entries()) {
      const text = texts[index]!;
      const value = decode(operator === '/' ? text.slice(1) : text, operator);
      if (value === undefined) return undefined;
      absent.push(name);
      if (operator !== '/' || text !== '') values[absent.shift()!] = value;
      if (until !== '') absent = [];
    }
    return values;
  }

  #decodeQuery(query: string): Record<string, string> {
    // `{?a}{?b}` expands to two question marks.
    const joined = query.replace(/\?(?=([\w.]+)=)/g, (mark, name: string) =>
      this.#query.get(name) === '?' ? '&' : mark,
    );
    return Object.fromEntries([...new URLSearchParams(joined)].filter(([name]) => this.#query.has(name)));
  }

  #addLiteral(text: string): boolean {
    const previous = this.#variables.at(-1);
    if (previous) previous.until += text;
    else this.#prefix += text;
    return !/[{}]/.test(text) && (text === '' || this.#query.size === 0);
  }

  #addExpression(expression: string): boolean {
    if (/^[?&][\w.]+(,[\w.]+)*$/.test(expression)) {
      for (const name of expression.slice(1).split(',')) this.#query.set(name, expression[0]!);
      return true;
    }
    const [, operator = '', name] = /^([+/]?)(\w[\w.]*)$/.exec(expression) ?? [];
    if (!name || this.#query.size > 0 || (operator !== '/' && this.#variables.at(-1)?.until === '')) return false;
    this.#variables.push({ name, operator, until: '' });
    return true;
  }
}

/** Undefined if it is badly encoded, or has a dot segment, which would lead a handler out of its folder. */
function decode(text: string, operator: string): string | undefined {
  try {
    const value = decodeURIComponent(text);
    if (/(^|[/\\])\.\.?([/\\]|$)/.test(value)) return undefined;
    // `{+name}` expands a slash as it is, so `%2F` there never was one.
    return operator === '+' ? decodeURIComponent(text.replace(/%(?=2F)/gi, '%25')) : value;
  } catch {
    return undefined;
  }
}
