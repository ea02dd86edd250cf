// Secrets are planted in every place that a user can put one, and the servers repeat them wherever they can.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { connect } from 'mcpwire';
import { connectAll } from 'mcpwire/agent';
import { clientCredentials, oauth } from 'mcpwire/auth';
import { check, htmlReport, junitReport, tapReport, textReport } from 'mcpwire/check';
import t from 'tap';
import { startGuarded } from '../../fixtures/authorization/guarded.js';
import { consent, serve, startIssuer, startResource } from '../../fixtures/authorization/issuer.js';
import { run, start } from '../../fixtures/cli/run.js';

const planted = (place) => `PLANTED-${place}-7f3a`;
const headers = { 'x-api-key': planted('header') };
const env = { API_KEY: planted('variable') };
const query = `?key=${planted('query')}`;
const TELLTALE = 'fixtures/authorization/telltale.js';
const commands = ['exit', 'talk'].map(
  (mode) => `"${process.execPath}" ${TELLTALE} ${mode} --key ${planted('argument')}`,
);

function holdsNone(t, label, output, more = []) {
  const leaks = output.split('\n').filter((line) => ['PLANTED', ...more].some((secret) => line.includes(secret)));
  t.strictSame(leaks, [], label);
}

/** The URLs of servers that each repeat the request in another way, and of one that has closed. */
async function telltaleUrls(t) {
  const told = ({ search, headers }) => `TOLD ${search} ${headers['x-api-key']} ${headers.authorization}`;
  const [site, elsewhere, closed] = [await serve(t), await serve(t), await serve(t)];
  closed.close();
  site.routes = {
    '/page': (request) => ({ status: 500, body: told(request) }),
    '/challenge': (request) => ({
      status: 401,
      headers: { 'www-authenticate': `Bearer error="invalid_token", error_description="${told(request)}"` },
    }),
    '/error': (request) => {
      const error = { code: -32000, message: told(request), data: told(request) };
      return { json: { jsonrpc: '2.0', id: Number(/"id":(\d+)/.exec(request.body)?.[1]), error } };
    },
    '/moved': ({ search }) => ({ status: 307, headers: { location: `${elsewhere.origin}/mcp${search}` } }),
  };
  const urls = [...Object.keys(site.routes).map((path) => site.origin + path), `${closed.origin}/mcp`];
  return urls.map((url) => url + query);
}

/** All that a program can learn from a client: its events, its errors and the object itself. */
async function libraryOutput(target, options) {
  const seen = [];
  const note = (...values) => void seen.push(values);
  const observe = (event) =>
    note(JSON.stringify(event, (_key, value) => (value?.type === 'Buffer' ? String(Buffer.from(value)) : value)));
  const mcp = await connect(target, { ...options, observe }).catch(note);
  if (mcp) {
    for (const event of ['warning', 'stderr', 'state']) mcp.on(event, note);
    await mcp.callTool('echo').catch(note);
    note(mcp);
    await mcp.close();
  }
  return inspect([seen, options.auth?.authorizer && options.auth], {
    depth: 9,
    maxArrayLength: null,
    maxStringLength: null,
  });
}

t.test(
  "a secret in a header, a query, an argument or a variable is in none of the library's errors and events",
  async (t) => {
    let all = '';
    for (const url of await telltaleUrls(t)) {
      for (const way of [{}, { transport: 'sse' }, { transport: 'websocket' }]) {
        all += await libraryOutput(url, { ...way, headers, auth: planted('token') });
      }
      all += await libraryOutput(url.replace('//', `//user:${planted('password')}@`), {
        headers,
        auth: oauth({ interactive: false }),
      });
    }
    for (const command of commands) all += await libraryOutput(command, { env });
    holdsNone(t, 'the client', all);
    t.match(
      all,
      /TOLD \?key=\[redacted\] \[redacted\].*TOLD \[redacted\] \[redacted\]/s,
      'though the servers did repeat them',
    );

    const servers = [...(await telltaleUrls(t)).map((url) => ({ url, headers })), ...commands];
    const warnings = [];
    const onWarning = (...warning) => warnings.push(warning);
    const tools = await connectAll(Object.fromEntries(servers.entries()), { onWarning, optionsFor: () => ({ env }) });
    holdsNone(t, 'a toolset', inspect([tools, tools.servers(), warnings], { depth: 9 }));
    t.match(inspect(warnings), 'TOLD');
    await tools.close();
  },
);

t.test("a secret in a header, a query, an argument or a variable is in none of the checker's reports", async (t) => {
  let all = '';
  const [page, challenge, error] = await telltaleUrls(t);
  const verifyToken = (token) => (token === planted('token') ? { id: 'ada', scopes: [] } : undefined);
  const site = await startGuarded(t, { verifyToken });
  const overHttp = { headers: { ...headers, authorization: `Bearer ${planted('token')}` } };
  const runs = [
    ...[page, challenge, error, site.url + query].map((url) => [url, overHttp]),
    ...commands.map((command) => [command, { env }]),
  ];
  for (const [target, options] of runs) {
    all += await check(target, { ...options, protocolVersion: '2025-11-25' }).then(
      (report) =>
        [JSON.stringify, textReport, htmlReport, junitReport, tapReport].map((format) => format(report)).join('\n'),
      (error) => inspect(error, { depth: 9 }),
    );
  }
  holdsNone(t, 'every format', all);
  t.match(all, 'TOLD');
});

t.test("a secret in a header, a query, an argument or a variable is in none of the command's output", async (t) => {
  const [page, challenge, error, moved, closed] = await telltaleUrls(t);
  const header = ['-H', `X-Api-Key: ${planted('header')}`];
  const variable = ['--env', `API_KEY=${planted('variable')}`];
  const config = join(t.testdir(), 'servers.json');
  const local = { command: process.execPath, args: [TELLTALE, 'exit', '--key', planted('argument')], env };
  writeFileSync(
    config,
    JSON.stringify({ mcpServers: { local, remote: { url: challenge, headers }, moved: { url: moved } } }),
  );

  let all = '';
  for (const args of [
    ['info', page, ...header, '--json'],
    ['tools', challenge, ...header],
    ['resources', error, ...header],
    ['prompts', moved, ...header],
    ['watch', closed.replace('http', 'ws'), ...header],
    ['login', challenge, ...header, '--no-browser'],
    ['logout', challenge],
    ['check', challenge, ...header],
    ['read', commands[0], 'notes://one', ...variable],
    ['call', commands[1], 'echo', ...variable],
    ['info', commands[1], ...variable, '--json'],
    ['info', '--config', config, '--json'],
    ['tools', page, '-H', planted('no-colon')],
    [challenge],
  ]) {
    const { stdout, stderr } = await run([...args, '--trace']);
    t.not(stdout + stderr, '', `${args[0].slice(0, 9)} says something`);
    all += stdout + stderr;
  }
  holdsNone(t, 'every command', all);
  t.match(all, 'TOLD');
});

t.test('no token, code, verifier or client secret is in any output of OAuth', async (t) => {
  const issuer = await startIssuer(t);
  const site = await startResource(t, issuer);
  const target = site.url + query;
  const client = { clientId: 'agent', clientSecret: planted('client-secret') };
  const file = join(t.testdir(), 'tokens.json');
  const options = { env: { MCPWIRE_TOKEN_FILE: file, MCPWIRE_CLIENT_SECRET: client.clientSecret } };
  let all = '';

  async function everything() {
    const login = start(['login', target, '--no-browser', '--client-id', 'agent', '--trace'], options.env);
    login.child.stderr.on('data', (text) => text.match(/^http\S+S256$/m)?.forEach((page) => consent(page)));
    all += inspect(await login.ended);
    all += await libraryOutput(target, { auth: oauth({ ...client, onAuthorize: consent }) });
    all += await libraryOutput(target, { auth: clientCredentials(client) });
    issuer.accessTokens.clear();
    all += inspect(await run(['call', target, 'echo', '--trace'], options));
  }
  await everything();
  t.ok(existsSync(file) && !readFileSync(file, 'utf8').includes(planted('query')), 'the query is not saved either');

  issuer.routes['/token'] = issuer.routes['/revoke'] = ({ body, headers }) => {
    const { code, code_verifier, refresh_token, token } = Object.fromEntries(new URLSearchParams(body));
    const told = [
      code,
      code_verifier,
      refresh_token,
      token,
      headers.authorization,
      atob(headers.authorization.slice(6)),
    ];
    return { status: 400, json: { error: 'invalid_request', error_description: `TOLD ${told.join(' ')}` } };
  };
  await everything();
  all += inspect(await run(['logout', target], options));

  const sent = issuer
    .at('/token')
    .flatMap(({ params, headers }) => [params.code_verifier ?? [], headers.authorization.slice(6)]);
  holdsNone(t, 'the library and the command', all, [...issuer.secrets, ...sent.flat()]);
  t.ok(all.match(/invalid_request \(TOLD/g).length >= 5, 'though the issuer did repeat them');
});
