/**
 * JSON in which a large integer keeps its digits. `JSON.parse` alone turns the id 812345678901234567 into …600.
 *
 *   parseJson(text)        the same values as `JSON.parse`; it also remembers the digits of each number that it rounded
 *   exactOf(value)         that value, with an `ExactInteger` in place of each such number
 *   stringifyJson(value)   the same text as `JSON.stringify`; an `ExactInteger` is written as a number
 *
 * So only code that calls `exactOf` ever meets an `ExactInteger`.
 */

type Container = Record<string, unknown>;

/** A double holds every integer that has fewer digits. */
const MIN_DIGITS = 16;
/** Tried on every message. The digits are written out, since V8 skips ahead for those, and not for a count in braces. */
const LARGE_INTEGER = new RegExp(`[-:,[ \t\r\n]${'\\d'.repeat(MIN_DIGITS)}`);

/** For each parsed object or array with a rounded number at any depth: the digits of its own rounded members, by key. */
const remembered = new WeakMap<object, Map<string, string>>();
/** Lets `stringifyJson` learn that a value holds an `ExactInteger` without searching it. */
let toJsonCalls = 0;

export class ExactInteger {
  /** The number as it was written in JSON. */
  readonly digits: string;

  constructor(digits: string) {
    if (!/^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i.test(digits)) throw new TypeError('This is not a JSON number.');
    this.digits = digits;
  }

  toString(): string {
    return this.digits;
  }

  /** On Node 20, `JSON.stringify` can keep the digits only in a string. */
  toJSON(): string {
    toJsonCalls++;
    return this.digits;
  }
}

export function parseJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  const quoted = LARGE_INTEGER.test(text) ? quoteLargeIntegers(text) : text;
  if (quoted !== text && isContainer(value)) rememberDigits(value, JSON.parse(quoted) as Container);
  return value;
}

/** Undefined if the text is not JSON. */
export function tryParseJson(text: string): unknown {
  try {
    return parseJson(text);
  } catch {
    return undefined;
  }
}

/** Whether `parseJson` rounded a number in this object or array. */
export function wasRounded(value: unknown): boolean {
  return isContainer(value) && remembered.has(value);
}

/**
 * Gives the value itself if nothing in it was rounded, and otherwise a copy. A member that was changed after parsing
 * keeps its new value. For a shallow copy of what `parseJson` gave, pass the original as `parsed`.
 */
export function exactOf<Value>(value: Value, parsed: unknown = value): Value {
  const digitsByKey = isContainer(parsed) ? remembered.get(parsed) : undefined;
  if (!digitsByKey || !isContainer(value)) return value;
  const members = Object.entries(value).map(([key, member]): [string, unknown] => {
    const digits = digitsByKey.get(key);
    if (digits !== undefined && member === Number(digits)) return [key, new ExactInteger(digits)];
    return [key, exactOf(member, wasRounded(member) ? member : (parsed as Container)[key])];
  });
  return (Array.isArray(value) ? members.map(([, member]) => member) : Object.fromEntries(members)) as Value;
}

/** After `to[key] = from[key]`, lets `exactOf(to)` find that member's digits too. */
export function copyDigits(from: object, to: object, key: string): void {
  const digits = remembered.get(from)?.get(key);
  if (digits !== undefined) remembered.set(to, new Map([[key, digits]]));
}

export function stringifyJson(value: unknown, indent?: number): string {
  const callsBefore = toJsonCalls;
  const text = JSON.stringify(value, undefined, indent);
  if (toJsonCalls === callsBefore) return text;

  // Write each integer as a string with a mark that occurs nowhere else, and then take the quotes and marks away.
  let mark = '#';
  while (text.includes(mark)) mark += Math.random().toString(36).slice(2);
  function marked(this: Container, key: string, member: unknown): unknown {
    return this[key] instanceof ExactInteger ? mark + this[key].digits : member;
  }
  return JSON.stringify(value, marked, indent).replace(new RegExp(`"${mark}([^"]+)"`, 'g'), '$1');
}

/** Valid JSON, with quotes around each long number that would be written back with other digits. */
function quoteLargeIntegers(text: string): string {
  const quoteOrNumber = /"|-?(\d+)[\d.eE+-]*/g;
  const pieces: string[] = [];
  let copied = 0;
  for (let match = quoteOrNumber.exec(text); match; match = quoteOrNumber.exec(text)) {
    const [token, integerPart] = match;
    if (integerPart === undefined) {
      quoteOrNumber.lastIndex = endOfString(text, match.index);
    } else if (integerPart.length >= MIN_DIGITS && String(Number(token)) !== token) {
      pieces.push(text.slice(copied, match.index), `"${token}"`);
      copied = quoteOrNumber.lastIndex;
    }
  }
  return copied === 0 ? text : pieces.join('') + text.slice(copied);
}

/** The position after the closing quote. A regular expression would overflow its stack on a long string. */
function endOfString(text: string, openingQuote: number): number {
  for (let quote = text.indexOf('"', openingQuote + 1); ; quote = text.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (text[quote - backslashes - 1] === '\\') backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
}

/** The two values differ only where one has a rounded number and the other its digits. A peer sets the depth, so no recursion. */
function rememberDigits(root: Container, quotedRoot: Container): void {
  interface Pair {
    value: Container;
    quoted: Container;
    parent?: Pair;
  }
  const pending: Pair[] = [{ value: root, quoted: quotedRoot }];
  for (let pair = pending.pop(); pair; pair = pending.pop()) {
    for (const key of Object.keys(pair.value)) {
      const [value, quoted] = [pair.value[key], pair.quoted[key]];
      if (isContainer(value)) pending.push({ value, quoted: quoted as Container, parent: pair });
      if (typeof value !== 'number' || typeof quoted !== 'string') continue;
      for (let outer: Pair | undefined = pair; outer && !remembered.has(outer.value); outer = outer.parent) {
        remembered.set(outer.value, new Map());
      }
      remembered.get(pair.value)!.set(key, quoted);
    }
  }
}

function isContainer(value: unknown): value is Container {
  return typeof value === 'object' && value !== null;
}
