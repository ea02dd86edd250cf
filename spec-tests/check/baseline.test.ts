import { readFileSync } from 'node:fs';
import t from 'tap';
import { summarize } from 'mcpwire/check';
import { formatBaseline, nowPassing, parseBaseline, updateBaseline } from '../../build/check/baseline.js';

const SAMPLE = readFileSync('fixtures/samples/check-baseline-v1.json', 'utf8');
const open = (text, encoding = 'utf8') => parseBaseline(Buffer.from(text, encoding), 'known.json');
const reportOf = (...rows) => ({ results: rows.map(([id, revision, verdict]) => ({ id, revision, verdict })) });

t.test('a baseline of version 1 opens whole, however an editor saved it', async (t) => {
  for (const text of [SAMPLE, `\ufeff${SAMPLE.replaceAll('\n', '\r\n')}`]) {
    t.strictSame(JSON.parse(formatBaseline(open(text))), JSON.parse(SAMPLE));
  }
});

t.test('a baseline that cannot be used names its cause', async (t) => {
  t.throws(() => open('{ "version": 1, }'), /known.json is not JSON/);
  t.throws(() => open(`\ufeff${SAMPLE}`, 'utf16le'), /is not UTF-8/);
  t.throws(() => open('["http/origin"]'), /must be \{ "version": 1/);
  t.throws(() => open('{ "version": 2 }'), /needs a later mcpwire/);
  t.throws(() => open('{ "version": 1, "known": [{ "id": "a" }, "b"] }'), /known\[1\]/);
});

t.test('a known failure is excused under its revision, or under all if it names none', async (t) => {
  const report = reportOf(
    ['http/origin', '2025-11-25', 'fail'],
    ['jsonrpc/batch', '2025-03-26', 'fail'],
    ['jsonrpc/batch', '2025-06-18', 'fail'],
  );
  const { failures, excused, passed } = summarize(report, { baseline: open(SAMPLE) });
  t.strictSame([failures, excused.length, passed], [[report.results[2]], 2, false]);
});

t.test('updating a baseline drops only what was seen to pass, and keeps reasons', async (t) => {
  const known = open(SAMPLE);
  const report = reportOf(
    ['http/origin', '2025-11-25', 'inconclusive'],
    ['jsonrpc/batch', '2025-03-26', 'pass'],
    ['ping/answered', '2025-11-25', 'fail'],
    ['tools/names', '2025-11-25', 'warn'],
  );
  t.strictSame(nowPassing(known, [{ report }]), [known[1]]);
  t.strictSame(updateBaseline(known, [{ report }], false), [known[0], { id: 'ping/answered', revision: '2025-11-25' }]);
  t.equal(updateBaseline(known, [{ report }], true).at(-1).id, 'tools/names');
});
