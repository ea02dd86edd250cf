/** Text in columns. A terminal gives most characters one cell, and East Asian ones and emoji two. */

const GAP = 2;
/** One long cell sticks out by itself, and does not push its whole column to the right. */
const WIDEST_COLUMN = 48;
/** With less room than this, the last column goes below the others. */
const NARROWEST_TEXT = 24;
const HANGING_INDENT = 4;

const ASCII = /^[ -~]*$/;
const WIDE =
  /\p{Emoji_Presentation}|\ufe0f|[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff00-\uff60\uffe0-\uffe6\u{20000}-\u{3fffd}]/u;
/** What takes one place: a character with its accents, or emoji that are joined into one. */
const GLYPH = /\p{RI}{2}|.(?:\p{M}|\p{Emoji_Modifier}|\u200d.)*/gsu;

export function columns(text: string): number {
  if (ASCII.test(text)) return text.length;
  let total = 0;
  for (const [glyph] of text.matchAll(GLYPH)) total += glyphColumns(glyph);
  return total;
}

export function truncate(text: string, width: number): string {
  return columns(text) <= width ? text : `${cut(text, width - 1).next().value ?? ''}…`;
}

/** Breaks at spaces. A longer word, such as a URL, stays whole so that it can be copied. */
export function wrap(text: string, width: number): string[] {
  if (columns(text) <= width) return [text];
  const lines: string[] = [];
  let used = Infinity;
  for (const word of text.split(' ').flatMap((whole) => (ASCII.test(whole) ? [whole] : [...cut(whole, width)]))) {
    const needed = columns(word);
    // A new line would not help a word that is longer than any.
    const fits = used + 1 + needed <= width || (needed > width && used < width);
    lines.push(fits ? `${lines.pop()} ${word}` : word);
    used = fits ? used + 1 + needed : needed;
  }
  return lines;
}

/** The lines of a table. `paint` adds what takes no room. */
export function layOut(
  rows: string[][],
  width: number,
  paint: (text: string, row: number, column: number) => string,
): string[] {
  const widths: number[] = [];
  for (const cells of rows) {
    for (const [column, cell] of cells.slice(0, -1).entries()) {
      const needed = columns(cell);
      widths[column] = Math.max(widths[column] ?? 0, needed > WIDEST_COLUMN ? 0 : needed);
    }
  }

  return rows.flatMap((cells, row) => {
    let start = '';
    let margin = 0;
    for (const [column, cell] of cells.slice(0, -1).entries()) {
      const padding = Math.max(0, widths[column]! - columns(cell)) + GAP;
      start += paint(cell, row, column) + ' '.repeat(padding);
      margin += columns(cell) + padding;
    }
    const last = cells.at(-1) ?? '';
    const room = width - margin;
    const goesBelow = margin > 0 && room < Math.min(NARROWEST_TEXT, columns(last));
    const indent = goesBelow ? HANGING_INDENT : margin;
    const lines = wrap(last, width - indent).map((line) => paint(line, row, cells.length - 1));
    const first = goesBelow ? start : start + lines.shift();
    return [first.trimEnd(), ...lines.map((line) => ' '.repeat(indent) + line)];
  });
}

function* cut(text: string, width: number): Generator<string, undefined> {
  let piece = '';
  let used = 0;
  for (const [glyph] of text.matchAll(GLYPH)) {
    if (used + glyphColumns(glyph) > width && piece !== '') {
      yield piece;
      [piece, used] = ['', 0];
    }
    piece += glyph;
    used += glyphColumns(glyph);
  }
  yield piece;
}

function glyphColumns(glyph: string): number {
  return WIDE.test(glyph) ? 2 : 1;
}
