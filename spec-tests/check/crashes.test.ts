import t from 'tap';
import { check, htmlReport, junitReport, summarize, tapReport, textReport } from 'mcpwire/check';
import { startServer } from '../../fixtures/check/server.js';
import { stdioServer } from '../../fixtures/check/stdio.js';
import { checkFixture, idsWith, runScript } from '../../fixtures/check/violations.js';

t.jobs = 4;

const LATEST = { versions: ['2025-11-25'] };
const resultOf = ({ results }, id) => results.findLast((result) => result.id === id);
const crashesOf = ({ crashes }) => crashes.map(({ id }) => id);

async function serve(t, setup) {
  const server = await startServer(setup);
  t.teardown(server.close);
  return server;
}

t.test('when a probe kills the server, the report names it and the probes after it are inconclusive', async (t) => {
  const crashing = await serve(t, {
    ...LATEST,
    intercept: (_request, _response, body) => body.endsWith('"method":') && (crashing.close(), true),
  });
  const report = await check(crashing.url);
  t.match(report.incomplete, { cause: 'died', detail: /after jsonrpc\/parse-error \(2025-11-25\)/ });
  t.match(resultOf(report, 'jsonrpc/parse-error'), { verdict: 'warn', actual: /server did not survive/ });
  t.has(resultOf(report, 'jsonrpc/null-id'), { verdict: 'inconclusive' });
  t.strictSame(idsWith(report, 'fail'), []);
  t.strictSame([crashesOf(report), report.verdicts], [['jsonrpc/parse-error'], { '2025-11-25': 'incomplete' }]);
  t.equal(summarize(report).passed, false);
  t.notMatch(summarize(report).text, /pass/i);
});

t.test('a server left answering 500 for good fails only the check that did it', async (t) => {
  let wedged = false;
  const intercept = (_request, response, body) =>
    (wedged ||= body.includes('"mcpwire/')) && response.writeHead(500).end();
  const report = await checkFixture({ ...LATEST, intercept });
  t.strictSame(idsWith(report, 'fail'), ['jsonrpc/unknown-method']);
  t.match(report.incomplete, { cause: 'died', detail: /after jsonrpc\/unknown-method/ });
});

t.test('a process that a probe kills is started again, and its stderr is in the proof', async (t) => {
  const server = stdioServer({ ...LATEST, exitsOn: '"id":null' });
  const report = await check(server);
  t.strictSame([idsWith(report, 'fail', 'warn', 'inconclusive'), report.incomplete], [['jsonrpc/null-id'], undefined]);
  t.match(resultOf(report, 'jsonrpc/null-id').actual, /did not survive.*code 3.*Out of luck/);
  t.strictSame(report.crashes, [
    { id: 'jsonrpc/null-id', revision: '2025-11-25', detail: resultOf(report, 'jsonrpc/null-id').actual },
  ]);
  t.match(summarize(report), { passed: true, text: /^No failure, but the server crashed after 1 probe/ });
  const { stdout } = await runScript(resultOf(report, 'jsonrpc/null-id').reproduce, { MCP_ARG_2: server.args[1] });
  t.match(stdout, /"id":null.*exited with status 3.*Out of luck/s);
});

t.test('a process that dies of tools/list is not also said to die of server/discover', async (t) => {
  const report = await check(stdioServer({ ...LATEST, exitsOn: '"tools/list"' }), { only: ['ping', 'stdio'] });
  t.strictSame(crashesOf(report), ['jsonrpc/request-answered']);
});

for (const [what, setup, id, options] of [
  ['exits in ordinary use', { exitsOn: '"uri":"note://pixel"' }, 'jsonrpc/request-answered', { only: ['ping'] }],
  [
    'exits on an uncommon id',
    { exitsOn: '"id":0,' },
    'jsonrpc/any-id',
    { only: ['jsonrpc/*-id', 'jsonrpc/request-*'] },
  ],
  [
    'exits on a probe whose rule is a SHOULD',
    { exitsOn: '"arguments":{}' },
    'prompts/missing-argument',
    { only: ['prompts'] },
  ],
  [
    'exits on a notification',
    { exitsOn: 'notifications/mcpwire' },
    'jsonrpc/unknown-notification',
    { only: ['jsonrpc/unknown-*'] },
  ],
  [
    'exits on an unknown version',
    { exitsOn: '1999-01-01' },
    'lifecycle/unknown-version',
    { only: ['lifecycle/*-version'] },
  ],
  [
    'exits a while after its answer',
    { exitsAfter: '"mcpwire/' },
    'jsonrpc/unknown-method',
    { only: ['jsonrpc/unknown-*'] },
  ],
  ['hangs', { hangsOn: '"mcpwire/' }, 'jsonrpc/unknown-method', { only: ['jsonrpc/unknown-*'], timeoutMs: 4000 }],
]) {
  t.test(`a process that ${what} fails for that crash, once, and the run goes on`, async (t) => {
    const report = await check(stdioServer({ ...LATEST, ...setup }), options);
    t.strictSame([crashesOf(report), idsWith(report, 'fail', 'warn'), report.incomplete], [[id], [id], undefined]);
    t.hasStrict(resultOf(report, id), { verdict: 'fail', level: 'MUST' });
    t.strictSame(report.verdicts, { '2025-11-25': 'fail' });
  });
}

t.test('a process that exits after every handshake has one crash, which ends the run', async (t) => {
  const report = await check(stdioServer({ ...LATEST, exitsOn: 'notifications/initialized' }));
  t.strictSame(
    [crashesOf(report), idsWith(report, 'fail', 'warn'), report.incomplete?.cause],
    [['jsonrpc/request-answered'], ['jsonrpc/request-answered'], 'died'],
  );
  t.match(
    resultOf(report, 'jsonrpc/request-answered')
      .transcript.map(({ text }) => text)
      .join(),
    'notifications/initialized',
  );
});

t.test('a death is tied to its probe on every network transport, and to the last probe of all', async (t) => {
  for (const [transport, kills, id] of [
    ['streamable-http', ({ headers }) => headers.origin, 'http/origin'],
    ['streamable-http', (_request, body) => body.includes('server/discover'), 'jsonrpc/unknown-method'],
    ['streamable-http', (_request, body) => body.includes('prompts/list'), 'jsonrpc/request-answered'],
    ['sse', (_request, body) => body.includes('"cursor":"mcpwire'), 'pagination/invalid-cursor'],
  ]) {
    const server = await serve(t, {
      ...LATEST,
      intercept: (request, _response, body) => kills(request, body) && (server.close(), true),
    });
    const report = await check(server.urls[transport], { only: [id] });
    t.strictSame([crashesOf(report), idsWith(report, 'fail'), report.incomplete?.cause], [[id], [id], 'died'], id);
  }
  const mutate = ({ of }) => of?.startsWith('mcpwire/') && server.close();
  const server = await serve(t, { ...LATEST, mutate });
  t.strictSame(crashesOf(await check(server.urls.websocket, { only: ['jsonrpc'] })), ['jsonrpc/unknown-method']);
});

t.test('a connection that the server closes on purpose is no crash, and neither is a rate limit', async (t) => {
  const closing = await checkFixture(
    { ...LATEST, transport: 'websocket', fault: 'jsonrpc/unknown-notification' },
    { only: ['jsonrpc/unknown-*'] },
  );
  t.strictSame([closing.crashes, idsWith(closing, 'warn')], [[], ['jsonrpc/unknown-notification']]);

  let limited = false;
  const intercept = (_request, response, body) =>
    (limited ||= body.includes('"mcpwire/')) && response.writeHead(429, { 'retry-after': '600' }).end();
  const throttled = await checkFixture({ ...LATEST, intercept });
  t.strictSame([throttled.crashes, idsWith(throttled, 'fail', 'warn')], [[], []]);
});

t.test('a crash is at the top of every report, even when the baseline has it', async (t) => {
  const only = ['ping', 'jsonrpc/version', 'jsonrpc/null-id'];
  const report = await check(stdioServer({ ...LATEST, fault: 'ping/answered', exitsOn: '"id":null' }), { only });
  const policy = { strict: true, baseline: [{ id: 'jsonrpc/null-id' }, { id: 'ping/answered' }] };
  for (const render of [textReport, htmlReport, junitReport, tapReport]) {
    for (const text of [render(report), render(report, policy)]) {
      t.equal(text.match(/(jsonrpc|ping)\/[\w-]+/)[0], 'jsonrpc/null-id', render.name);
      t.notMatch(text, 'Passed');
    }
  }
});
