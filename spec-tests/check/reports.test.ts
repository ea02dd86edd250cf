import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import t from 'tap';

import { htmlReport, junitReport, summarize, tapReport, textReport } from 'mcpwire/check';
import { checkFixture } from '../../fixtures/check/violations.js';
import { withBrowser, withoutBrowser } from '../../fixtures/peers/report-browser.js';

const HOSTILE =
  '</pre></dd><script>document.title="run"</script><img src=x>]]>&amp;\u001b[2J\u0000\ud800\u2028\nok 999 - forged # SKIP\nBail out!';

// A frame that is no message is quoted as it came, with no JSON escapes in the way.
const report = await checkFixture({
  versions: ['2025-11-25'],
  transport: 'websocket',
  fault: 'websocket/origin',
  mutate: ({ of, message }) => (of === 'prompts/list' ? [HOSTILE, message] : undefined),
});
const locked = await checkFixture({ token: 'the-right-token' });
const { counts } = summarize(report);

t.test("a server's text cannot drive a terminal or forge a line of the report", async (t) => {
  const text = textReport(report);
  t.match(text, '\\u001b[2J');
  t.notMatch(text, /(?!\n)\p{Cc}|^ok 999/mu);
});

t.test("TAP has a point for each result, and a server's text adds none", async (t) => {
  const read = (text) => t.parser.constructor.parse(text).find(([event]) => event === 'complete')[1];
  const skip = counts.inconclusive + counts['not-applicable'];
  t.has(read(tapReport(report)), { ok: false, bailout: false, count: report.results.length, todo: 1, skip });
  t.match(read(tapReport(report)).failures, [{ diag: { actual: /<script>/ } }]);
  t.equal(read(tapReport(report, { strict: true })).failures.length, 2);
  t.equal(read(tapReport(report, { baseline: [{ id: 'jsonrpc/only-messages' }] })).ok, true);
  t.equal(read(tapReport(locked)).ok, false, 'a run that was cut short is not a success');
});

t.test('markup from a server stays text in the HTML page and in JUnit', async (t) => {
  for (const text of [htmlReport(report), junitReport(report)]) {
    t.match(text, '&lt;script&gt;');
    t.notMatch(text, /<script|<img|\]\]>|(?![\n\t])\p{Cc}/u);
  }
  t.match(junitReport(locked), /errors="1"/);
});

t.test(
  'in a browser the page shows that markup as text and loads nothing, and the XML parses',
  { skip: withoutBrowser },
  async (t) => {
    const file = join(t.testdir(), 'report.html');
    writeFileSync(file, htmlReport(report));
    await withBrowser(async (page) => {
      const loaded = [];
      page.on('request', (request) => loaded.push(request.url()));
      await page.goto(pathToFileURL(file).href);
      t.match(
        await page.locator('#fail .transcript').innerText(),
        '<script>document.title="run"</script><img src=x>]]>&amp;',
      );
      t.strictSame([await page.locator('script, img').count(), loaded.length], [0, 1]);

      const tally = await page.evaluate((xml) => {
        const parsed = new DOMParser().parseFromString(xml, 'text/xml');
        return ['parsererror', 'testcase', 'failure'].map((name) => parsed.querySelectorAll(name).length);
      }, junitReport(report));
      t.strictSame(tally, [0, report.results.length, 1]);
    });
  },
);
