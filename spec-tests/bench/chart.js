// Draws CPU time per call as an SVG: one group of bars for each piece of work, each group to its own scale.
const [LABELS, BARS, ROW] = [110, 520, 16];
const COLOURS = { mcpwire: '#0969da', floor: '#afb8c1' };

export function chart(rows) {
  let y = 34;
  const parts = rows.flatMap(({ name, results }) => {
    const most = Math.max(...Object.values(results).map(({ value }) => value));
    const heading = `<text x="10" y="${(y += ROW + 8)}" font-weight="bold">${name}</text>`;
    const bars = Object.entries(results).map(([subject, { value }]) => {
      const width = Math.round((value / most) * BARS);
      y += ROW;
      return (
        `<text x="${LABELS - 6}" y="${y}" text-anchor="end">${subject}</text>` +
        `<rect x="${LABELS}" y="${y - 10}" width="${width}" height="12" fill="${COLOURS[subject] ?? '#d4a72c'}"/>` +
        `<text x="${LABELS + width + 5}" y="${y}">${Math.round(value)}</text>`
      );
    });
    return [heading, ...bars];
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${LABELS + BARS + 60}" height="${y + ROW}" font-family="sans-serif" font-size="12">`,
    '<rect width="100%" height="100%" fill="white"/>',
    '<text x="10" y="24" font-size="15">CPU time per echo call, in µs. Shorter is better; each group has its own scale.</text>',
    ...parts,
    '</svg>\n',
  ].join('\n');
}
