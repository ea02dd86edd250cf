// The transcripts in docs/transports/ are what our client and server really say. To write them anew:
//
//   TAP_SNAPSHOT=1 npx tap spec-tests/package/transcripts.test.ts
import { readFileSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { transcriptOf } from '../../fixtures/transcripts/format.js';
import { RUNS } from '../../fixtures/transcripts/runs.js';

const isWire = (line) => /^[<>]/.test(line);

/** An entry is a line with the indented ones under it. The notes of `shown` keep their places, counted in entries. */
function withNotes(shown, wire) {
  const entriesOf = (lines) => lines.join('\n').split(/\n(?![<>]  )/);
  const rest = entriesOf(wire);
  return [...entriesOf(shown).flatMap((entry) => (isWire(entry) ? rest.splice(0, 1) : entry)), ...rest];
}

for (const [name, run] of Object.entries(RUNS)) {
  t.test(`a transcript is what crosses the wire: ${name}`, async (t) => {
    const page = `docs/transports/${name.split(' ')[0]}.md`;
    const block = new RegExp(`(?<=<!-- transcript: ${name} -->\\s+\`\`\`text\\n)[^]*?(?=\\n\`\`\`)`);
    const shown = () => block.exec(readFileSync(page, 'utf8'))[0].split('\n');
    const wire = transcriptOf(await run());
    if (process.env.TAP_SNAPSHOT === '1') {
      const text = withNotes(shown(), wire).join('\n');
      writeFileSync(
        page,
        readFileSync(page, 'utf8').replace(block, () => text),
      );
    }
    t.strictSame(shown().filter(isWire), wire, `${page} shows it`);
  });
}
