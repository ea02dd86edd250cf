import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createRemoteJWKSet, jwtVerify } from 'jose';
import { connect } from 'mcpwire';
import { clientCredentials, jwtVerifier, logout, memoryTokenStore, oauth } from 'mcpwire/auth';
import t from 'tap';
import { startDpopGuarded } from '../../fixtures/authorization/dpop.js';
import { startGuarded } from '../../fixtures/authorization/guarded.js';
import { serve } from '../../fixtures/authorization/issuer.js';
import { chromium, peer, withBrowser } from '../../fixtures/authorization/peer.js';
import { run, start } from '../../fixtures/cli/run.js';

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

const KEYS = createRemoteJWKSet(new URL(`${issuer}/jwks`));
const bound = await startDpopGuarded(t, issuer, async (token) => {
  const { payload } = await jwtVerify(token, KEYS, { issuer });
  return { id: payload.sub, thumbprint: payload.cnf?.jkt };
});

t.test('DPoP with nonces works against oidc-provider, for an agent on every network transport', async (t) => {
  const client = { clientId: 'night-agent_1', clientSecret: 'a secret: with +odd~ characters', issuer };
  for (const { url, ...way } of bound.ways) {
    const mcp = await connect(url, { ...way, auth: clientCredentials(client) });
    t.equal((await mcp.callTool('whoami')).content[0].text, 'night-agent_1', way.transport);
    await mcp.close();
  }
  t.strictSame(bound.faults, []);
});

t.test(
  'a DPoP login at oidc-provider is saved with its key, and other processes refresh it',
  withBrowser,
  async (t) => {
    const env = { MCPWIRE_TOKEN_FILE: join(t.testdir(), 'tokens.json') };
    const saved = () => JSON.parse(readFileSync(env.MCPWIRE_TOKEN_FILE, 'utf8')).logins[0];
    const { child, ended, until } = start(['login', bound.url, '--no-browser', '--scope', 'notes:read'], env);
    let printed = '';
    child.stderr.on('data', (text) => (printed += text));
    await until('S256', 'stderr');
    await press('Allow', /^http\S+$/m.exec(printed)[0]);
    t.hasStrict(await ended, { code: 0 });

    const before = saved();
    t.hasStrict(before, { dpopKey: { alg: 'ES256' }, tokens: { type: 'DPoP' } });
    const expired = { ...before, tokens: { ...before.tokens, access: 'no-longer-valid' } };
    writeFileSync(env.MCPWIRE_TOKEN_FILE, JSON.stringify({ version: 1, logins: [expired] }));
    t.hasStrict(await run(['call', bound.url, 'whoami'], { env }), { code: 0, stdout: 'ada\n' });
    t.ok(saved().tokens.issuedAt > before.tokens.issuedAt);
    t.strictSame([saved().dpopKey, bound.faults], [before.dpopKey, []]);

    await t.rejects(async () => jwtVerifier({ issuer })(saved().tokens.access, { resource: bound.resource }), {
      code: 'UNAUTHORIZED',
      message: /bound to a key, so it is not a bearer token/,
    });
    t.match(await run(['logout', bound.url], { env }), { code: 0, stdout: `and revoked at ${issuer}` });
  },
);

t.test(
  'the device flow works against oidc-provider: from the command, denied, and with DPoP',
  withBrowser,
  async (t) => {
    async function fromCommand() {
      const env = { MCPWIRE_TOKEN_FILE: join(t.testdir(), 'tokens.json') };
      const { child, ended, until } = start(['login', url, '--device'], env);
      let printed = '';
      child.stderr.on('data', (text) => (printed += text));
      await until('Enter this code', 'stderr');
      await inTurn('Allow', /^http\S+$/m.exec(printed)[0]);
      t.match(await ended, { code: 0, stdout: `Logged in to ${url}`, stderr: /shows it: [A-Z]{4}-[A-Z]{4}/ });
      t.hasStrict(await run(['call', url, 'whoami'], { env }), { code: 0, stdout: 'ada\n' });
    }
    async function denied() {
      const auth = oauth({ device: true, onAuthorize: (page) => inTurn('Deny', page) });
      await t.rejects(connect(url, { auth }), { code: 'UNAUTHORIZED', message: /Consent was denied/ });
    }
    async function withDpop() {
      const store = memoryTokenStore();
      const onAuthorize = (page) => inTurn('Allow', page);
      const mcp = await connect(bound.url, {
        auth: oauth({ store, device: true, scopes: ['notes:read'], onAuthorize }),
      });
      t.equal((await mcp.callTool('whoami')).content[0].text, 'ada');
      await mcp.close();
      t.hasStrict(await logout(bound.url, { store }), [{ revoked: true }]);
    }
    // Each waits 5 s before it polls, so they run together, and share the one browser.
    let last = Promise.resolve();
    const inTurn = (button, page) => (last = last.then(() => press(button, page)));
    await Promise.all([fromCommand(), denied(), withDpop()]);
  },
);
