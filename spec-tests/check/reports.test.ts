import { spawnSync } from 'node:child_process';
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import t from 'tap';
import { check, htmlReport, junitReport, summarize, tapReport, textReport } from 'mcpwire/check';
import { startServer } from '../../fixtures/check/server.js';
import { stdioServer } from '../../fixtures/check/stdio.js';
import { checkFixture, runScript } from '../../fixtures/check/violations.js';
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

t.test("Perl's prove reads the TAP, and passes what we pass", async (t) => {
  const folder = t.testdir();
  const prove = (text) => {
    writeFileSync(join(folder, 'report.tap'), text);
    return spawnSync('prove', ['-e', 'cat', join(folder, 'report.tap')], { encoding: 'utf8' });
  };
  t.match(prove(tapReport(report, { baseline: [{ id: 'jsonrpc/only-messages' }] })), {
    status: 0,
    stdout: /Result: PASS/,
  });
  for (const failing of [report, locked]) {
    const { stdout } = prove(tapReport(failing));
    t.match(stdout, /Failed 1\/\d+ subtests/);
    t.notMatch(stdout, 'Parse errors');
  }
});

t.test("JUnit's root has only the attributes that Jenkins's xUnit schema allows", async (t) => {
  t.match(junitReport(report), /<testsuites name="[^"]*" tests="\d+" failures="1" errors="0">/);
});

t.test("the page's counts are those of its rows, when a rule was judged under several revisions", async (t) => {
  const page = htmlReport(await checkFixture({ fault: 'http/origin' }, { only: ['http'] }));
  const tiles = [...page.matchAll(/href="#([a-z-]+)"><b>(\d+)/g)].map(([, verdict, count]) => [verdict, Number(count)]);
  const rowsOf = (verdict) =>
    page.match(new RegExp(`id="${verdict}">.*?</section>`, 's'))?.[0].split('<details').length - 1 || 0;
  t.strictSame(
    tiles,
    tiles.map(([verdict]) => [verdict, rowsOf(verdict)]),
  );
  t.strictSame([tiles.length, tiles[0]], [5, ['fail', 1]]);
  t.notMatch(page, /\d+ fail\b/);
});

t.test('nothing that a server sends becomes a command in a script, and credentials come from variables', async (t) => {
  const hostile = `'"; touch made; $(touch made) \`touch made\` \\\n touch made #\u001b[2J\u009b`;
  const secrets = { MCP_TOKEN: 'token-s3cret', MCP_HEADER_X_KEY: "head'er $s3cret", MCP_QUERY_KEY: 'query%2Fs3cret' };
  const mutate = ({ of, result, request, error }) => {
    if (of === 'prompts/list' && result) Object.assign(result, request.params?.cursor ? {} : { nextCursor: hostile });
    if (of === 'resources/list' && result) result.resources[0].uri = `${hostile} ${secrets.MCP_TOKEN}`;
    if (error && ['prompts/list', 'resources/read'].includes(of)) error.code = 'wrong';
    if (of === 'resources/read' && error) error.message = hostile;
  };
  const folder = t.testdir();
  for (const transport of ['streamable-http', 'sse']) {
    const server = await startServer({ versions: ['2025-11-25'], mutate, token: secrets.MCP_TOKEN });
    t.teardown(server.close);
    const { results } = await check(`${server.urls[transport]}?key=${secrets.MCP_QUERY_KEY}`, {
      auth: secrets.MCP_TOKEN,
      headers: { 'X-Key': secrets.MCP_HEADER_X_KEY },
      only: ['pagination/cursors-work', 'jsonrpc/request-answered', 'resources/valid-uris', 'jsonrpc/error-object'],
    });
    const scripts = results.flatMap(({ reproduce }) => reproduce ?? []);
    t.equal(scripts.length, 3);
    t.notMatch(scripts.join(), /s3cret|(?!\n)\p{Cc}/u);
    for (const script of scripts) {
      const { code, stdout } = await runScript(script, secrets, folder);
      t.strictSame(
        [
          code,
          /touch made/.test(stdout),
          /401|(?![\n\x9b])\p{Cc}/u.test(stdout.replace(/[\da-f-]{36}/g, '')),
          readdirSync(folder),
        ],
        [0, true, false, []],
      );
    }
    t.match(await runScript(scripts[0], {}, folder), { stdout: /^$/, stderr: /MCP_\w+: Set it to the/ });
  }
});

t.test("a script quotes a server's own text where it has to send it back", async (t) => {
  const name = `a'; touch made; '$(touch made)\u009b`;
  const mutate = ({ of, result, error }) => {
    if (of === 'prompts/list' && result) result.prompts[0].name = name;
    if (of === 'prompts/get' && error) delete error.message;
  };
  const folder = t.testdir();
  await checkFixture(
    { versions: ['2026-07-28'], mutate },
    { only: ['jsonrpc/error-object'] },
    async ({ results }, server) => {
      server.setup.log.length = 0;
      await runScript(results[0].reproduce, {}, folder);
      t.strictSame([server.setup.log.map(({ params }) => params.name), readdirSync(folder)], [[name], []]);
    },
  );
});

t.test("a process's variables and secret arguments are read from variables too", async (t) => {
  const { command, args } = stdioServer({ versions: ['2025-11-25'], fault: 'ping/answered' });
  const entry = {
    command,
    args: [...args, '--pin-token', 'x1z', '--key=arg-s3cret', 'plain'],
    env: { API_KEY: 'env-s3cret' },
  };
  const checked = await check(entry, { only: ['ping'], protocolVersion: '2025-11-25' });
  t.notMatch(JSON.stringify(checked), /s3cret|x1z/);
  t.match(checked.results[0].reproduce, `"$MCP_ARG_2" '--pin-token' "$MCP_ARG_4" '--key='"$MCP_ARG_5" 'plain'`);
  t.match(checked.results[0].reproduce, `env 'API_KEY='"$API_KEY"`);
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
