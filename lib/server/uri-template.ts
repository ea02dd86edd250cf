/**
 * Matches URIs against a resource template (RFC 6570), which is expansion run backwards.
 *
 *   {name}    one path segment        {+name}   anything, slashes too
 *   {/name}   a slash and a segment   {?a,b}    optional query parameters, at the end
 *
 * A URI comes from the client, so no regular expression sees it: several variables would make one backtrack. Each
 * variable ends where the text after it is first found, and the last takes the rest, which costs one pass.
 */

interface Variable {
  readonly name: string;
  readonly reserved: boolean;
  /** The literal text that follows it. */
  until: string;
}

export class UriTemplate {
  readonly #variables: Variable[] = [];
  readonly #query: string[] = [];
  #prefix = '';

  constructor(template: string) {
    const pieces = template.split(/\{([^{}]*)\}/);
    for (const [index, piece] of pieces.entries()) {
      const understood = index % 2 === 0 ? this.#addLiteral(piece) : this.#addExpression(piece);
      if (understood) continue;
      throw new TypeError(
        `"${piece}" cannot be matched; use {name}, {+name} or {/name} with text between them, and {?a,b} at the end`,
      );
    }
  }

  /** The variables' decoded values, or undefined if the template cannot give this URI. */
  match(uri: string): Record<string, string> | undefined {
    const mark = this.#query.length > 0 ? uri.indexOf('?') : -1;
    const values = this.#matchPath(mark < 0 ? uri : uri.slice(0, mark));
    if (!values || mark < 0) return values;
    for (const [name, value] of new URLSearchParams(uri.slice(mark))) {
      if (this.#query.includes(name)) values[name] = value;
    }
    return values;
  }

  #matchPath(path: string): Record<string, string> | undefined {
    if (!path.startsWith(this.#prefix)) return undefined;
    const values: Record<string, string> = {};
    let start = this.#prefix.length;
    for (const variable of this.#variables) {
      const { name, reserved, until } = variable;
      const end = variable === this.#variables.at(-1) ? path.length - until.length : path.indexOf(until, start + 1);
      if (end <= start || !path.startsWith(until, end)) return undefined;
      const text = path.slice(start, end);
      if (!reserved && /[/?#]/.test(text)) return undefined;
      const value = decode(text);
      if (value === undefined) return undefined;
      values[name] = value;
      start = end + until.length;
    }
    return start === path.length ? values : undefined;
  }

  #addLiteral(text: string): boolean {
    const previous = this.#variables.at(-1);
    if (previous) previous.until += text;
    else this.#prefix += text;
    return !/[{}]/.test(text) && (text === '' || this.#query.length === 0);
  }

  #addExpression(expression: string): boolean {
    if (/^[?&][\w.]+(,[\w.]+)*$/.test(expression)) {
      this.#query.push(...expression.slice(1).split(','));
      return true;
    }
    const [, operator, name] = /^([+/]?)(\w[\w.]*)$/.exec(expression) ?? [];
    if (operator === '/') this.#addLiteral('/');
    if (!name || this.#query.length > 0 || this.#variables.at(-1)?.until === '') return false;
    this.#variables.push({ name, reserved: operator === '+', until: '' });
    return true;
  }
}

/** Undefined if it is badly encoded, or has a dot segment, which would lead a handler out of its folder. */
function decode(text: string): string | undefined {
  try {
    const value = decodeURIComponent(text);
    return /(^|[/\\])\.\.?([/\\]|$)/.test(value) ? undefined : value;
  } catch {
    return undefined;
  }
}
