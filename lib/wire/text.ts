/** Makes a peer's text fit to show: it can then neither drive a terminal nor flood a message. */

// Control characters other than tab and line feed, and the marks that reorder text on screen.
const UNPRINTABLE = /(?![\t\n])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

/** Writes control characters as escapes. Tabs and line breaks stay. */
export function printable(text: string): string {
  return text
    .replaceAll('\r\n', '\n')
    .replace(UNPRINTABLE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** The start of a text, on one printable line. Redact before cutting: half a secret is no longer recognised. */
export function excerpt(text: string, maxLength = 200): string {
  const line = printable(text.slice(0, maxLength).replace(/\s+/g, ' ').trim());
  return text.length > maxLength ? `${line}…` : line;
}
