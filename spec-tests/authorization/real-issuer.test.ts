import { spawn } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';
import { connect } from 'mcpwire';
import { clientCredentials, jwtVerifier } from 'mcpwire/auth';
import t from 'tap';
import { startGuarded } from '../../fixtures/authorization/guarded.js';
import { serve } from '../../fixtures/authorization/issuer.js';
import { run, start } from '../../fixtures/cli/run.js';

/** A peer in a process of its own, spoken to in lines. */
function peer(t, file, ...args) {
  const child = spawn(process.execPath, [`fixtures/peers/${file}`, ...args]);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  let stderr = '';
  child.stderr.on('data', (text) => (stderr += text));
  t.teardown(() => (child.stdin.end(), child.kill()));
  async function read() {
    const { value, done } = await lines.next();
    if (done) throw new Error(`${file} ended: ${stderr}`);
    return value.startsWith('oidc-provider ') ? read() : value;
  }
  return { read, ask: (line) => (child.stdin.write(`${line}\n`), read()) };
}

const chromium = process.env.PATH.split(delimiter)
  .map((folder) => join(folder, 'chromium'))
  .find(existsSync);
const withBrowser = { skip: !chromium && 'needs chromium on PATH' };
const browser = chromium && peer(t, 'consent-browser.js', chromium);
const press = async (button, url) => JSON.parse(await browser.ask(`${button} ${url}`));

const issuer = await peer(t, 'oidc-issuer.js').read();
const guard = { verifyToken: jwtVerifier({ issuer }), authorizationServers: [issuer], scopes: ['notes:read'] };
const { url, ways } = await startGuarded(t, guard);

async function login(env, button, ...flags) {
  const { child, ended, until } = start(['login', url, '--no-browser', ...flags], env);
  let printed = '';
  child.stderr.on('data', (text) => (printed += text));
  await until('S256', 'stderr');
  const page = await press(button, /^http\S+$/m.exec(printed)[0]);
  return { page, ...(await ended) };
}

t.test(
  'login, call, step-up, refresh and logout work against oidc-provider, with consent in Chromium',
  withBrowser,
  async (t) => {
    const file = join(t.testdir(), 'tokens.json');
    const env = { MCPWIRE_TOKEN_FILE: file };
    const call = (tool, target = url) => run(['call', target, tool], { env });
    const saved = () => JSON.parse(readFileSync(file, 'utf8')).logins[0];
    const save = (login) => writeFileSync(file, JSON.stringify({ version: 1, logins: [login] }));

    t.match(await call('whoami'), { code: 4, stdout: /^$/, stderr: `Run: mcpwire login ${url}\n` });
    t.match(await login(env, 'Deny'), { code: 4, stderr: /Consent was denied/, page: { text: /^Not logged in/ } });
    t.match(await login(env, 'Allow'), { code: 0, stdout: `Logged in to ${url}`, page: { text: /^Logged in/ } });
    t.hasStrict(await call('whoami'), { code: 0, stdout: 'ada\n' });
    t.hasStrict(await call('whoami', url.replace('http', 'ws')), { code: 0, stdout: 'ada\n' });
    t.hasStrict(await run(['check', url, '--protocol-version', '2026-07-28', '--only', 'jsonrpc'], { env }), {
      code: 0,
    });

    t.match(await call('write'), {
      code: 4,
      stderr: `Run: mcpwire login ${url} --scope notes:read --scope notes:write`,
    });
    t.match(await login(env, 'Allow', '--scope', 'notes:write'), { code: 0 });

    // This issuer ends the whole grant if a refresh token is used twice.
    const before = saved();
    save({ ...before, tokens: { ...before.tokens, access: 'no-longer-valid' } });
    t.hasStrict(await Promise.all([1, 2, 3].map(() => call('write'))), Array(3).fill({ code: 0, stdout: 'written\n' }));
    const refreshed = saved();
    t.not(refreshed.tokens.refresh, before.tokens.refresh);

    t.match(await run(['logout', url], { env }), { code: 0, stdout: `and revoked at ${issuer}`, stderr: /^$/ });
    t.equal(saved(), undefined);
    save({ ...refreshed, tokens: { ...refreshed.tokens, access: 'no-longer-valid' } });
    t.match(await call('whoami'), {
      code: 4,
      stderr: /refused to refresh the token: invalid_grant.*Run: mcpwire login/,
    });
  },
);

t.test("the SDK 2 client's OAuth reaches our server, in both eras", withBrowser, async (t) => {
  const application = await serve(t, () => ({ body: 'Back' }));
  const client = peer(t, 'sdk2-oauth-client.js', url, `${application.origin}/callback`);
  const page = await press('Allow', await client.read());
  t.strictSame([await client.ask(page.url), await client.read()], ['2025-11-25 ada', '2026-07-28 ada']);
});

t.test('client credentials from oidc-provider reach our server on every network transport', async (t) => {
  const client = { clientId: 'night-agent_1', clientSecret: 'a secret: with +odd~ characters', issuer };
  for (const { url, ...way } of ways) {
    const mcp = await connect(url, { ...way, auth: clientCredentials(client) });
    t.equal((await mcp.callTool('whoami')).content[0].text, 'night-agent_1', way.transport);
    await mcp.close();
  }
  const auth = clientCredentials({ ...client, clientSecret: 'another' });
  await t.rejects(connect(url, { auth }), { code: 'UNAUTHORIZED', message: /invalid_client.*Check its id and secret/ });
});
