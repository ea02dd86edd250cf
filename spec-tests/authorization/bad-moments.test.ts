// A full disk, a store that fails, and a moment with no file descriptors cost nothing once they are over.
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { fileTokenStore, jwtVerifier, memoryTokenStore } from 'mcpwire/auth';
import t from 'tap';
import { serve } from '../../fixtures/authorization/issuer.js';
import { advance, world } from '../../fixtures/authorization/world.js';
import { until } from '../../fixtures/scripted/index.js';

const withShell = { skip: process.platform === 'win32' && 'needs ulimit' };

/** Runs Node under a limit of the shell's `ulimit`. Resolves to its exit code and output. */
function limited(limit, args, env) {
  const command = ['-c', `ulimit ${limit} && exec "$@"`, 'sh', process.execPath, ...args];
  return promisify(execFile)('sh', command, { env: { ...process.env, ...env } }).then(
    (output) => ({ code: 0, ...output }),
    ({ code, stdout, stderr }) => ({ code, stdout, stderr }),
  );
}

/** A store in memory that runs each change, and then fails to write its result while `full` is set. */
function fillable() {
  const memory = memoryTokenStore();
  const store = {
    list: memory.list,
    update: (key, change) =>
      memory.update(key, async (saved) => {
        const login = await change(saved);
        if (store.full && login !== saved) throw new Error('The quota is used up');
        return login;
      }),
  };
  return store;
}

t.test('a refresh token is not spent while the token file has no room for its successor', withShell, async (t) => {
  const folder = t.testdir();
  const file = join(folder, 'tokens.json');
  const { issuer, site, open } = await world(t, {}, fileTokenStore(file));
  await (await open()).close();
  const before = readFileSync(file, 'utf8');
  const call = (blocks) =>
    limited(`-f ${blocks}`, ['dist/cli/main.js', 'call', site.url, 'echo'], { MCPWIRE_TOKEN_FILE: file });

  issuer.accessTokens.clear();
  issuer.tokenResponse = (json) => {
    issuer.accessTokens.set((json.access_token += 'x'.repeat(4000)), { scopes: [] });
    return json;
  };
  // With 4 blocks the file fits as it is, but not with the longer token.
  for (const blocks of [0, 4])
    t.match(await call(blocks), { stdout: /^$/, stderr: /Cannot use the token file.*EFBIG/ });
  t.strictSame(
    [issuer.grants('refresh_token'), readFileSync(file, 'utf8'), readdirSync(folder)],
    [[], before, ['tokens.json']],
  );
  t.hasStrict(await call('unlimited'), { code: 0, stdout: 'done\n' });
});

t.test(
  "a refresh token is not spent while a user's own store cannot write, and the old token still serves",
  async (t) => {
    const { issuer, store, open } = await world(t, {}, fillable());
    const mcp = await open();
    store.full = true;
    advance(t, 3_590_000);
    await mcp.callTool('echo');
    issuer.accessTokens.clear();
    await t.rejects(mcp.callTool('echo'), { message: /quota is used up/ });
    t.strictSame(issuer.grants('refresh_token'), []);
    store.full = false;
    await mcp.callTool('echo');
    t.strictSame([issuer.grants('refresh_token').length, issuer.scopesAsked().length], [1, 1]);
  },
);

t.test('if the store fills up during a refresh, the new tokens are used, and saved when it has room', async (t) => {
  const { issuer, store, open } = await world(t, {}, fillable());
  const mcp = await open();
  issuer.accessTokens.clear();
  issuer.routes['/token'] = () => void (store.full = true);
  await t.rejects(mcp.callTool('echo'), { message: /quota is used up/ });
  await mcp.callTool('echo');

  delete issuer.routes['/token'];
  store.full = false;
  await until(async () => issuer.refreshTokens.has((await store.list())[0].tokens.refresh));
  issuer.accessTokens.clear();
  await open({ interactive: false });
  t.strictSame([issuer.grants('refresh_token').length, issuer.scopesAsked().length], [2, 1]);
});

t.test('a callback or a store that throws any value fails its own call, and the next one works', async (t) => {
  const { store, open } = await world(t);
  for (const thrown of [undefined, Object.create(null), Symbol('odd')]) {
    const fail = () => Promise.reject(thrown);
    await t.rejects(open({ onAuthorize: fail }), { code: 'UNAUTHORIZED' });
    for (const method of ['list', 'update']) {
      await t.rejects(open({ store: { ...store, [method]: fail } }), { code: 'STORE_FAILED' });
    }
  }
  // This one fails after the redirect has come, when nothing waits for it any more.
  const onAuthorize = (page) => fetch(page).then(() => Promise.reject(new Error('late')));
  await t.resolves((await open({ onAuthorize })).callTool('echo'));
});

async function signingIssuer(t) {
  const { privateKey, publicKey } = await generateKeyPair('EdDSA');
  const keys = [await exportJWK(publicKey)];
  const site = await serve(t, () => ({ json: { keys } }));
  const claims = { iss: site.origin, aud: 'notes', sub: 'ada' };
  const token = await new SignJWT(claims).setProtectedHeader({ alg: 'EdDSA' }).setExpirationTime('1h').sign(privateKey);
  return { site, token, options: { issuer: site.origin, audience: 'notes', jwks: `${site.origin}/keys` } };
}

t.test('a verifier that could not get its keys tries again for the next token, one fetch at a time', async (t) => {
  const { site, token, options } = await signingIssuer(t);
  const verify = jwtVerifier(options);
  site.routes['/keys'] = () => ({ status: 503 });
  await Promise.all([1, 2, 3].map(() => t.rejects(verify(token, { resource: 'notes' }), { code: 'CONNECT_FAILED' })));
  delete site.routes['/keys'];
  t.strictSame([(await verify(token, { resource: 'notes' })).id, site.requests.length], ['ada', 2]);
});

t.test('a verifier and a login work again after a moment with no file descriptors', withShell, async (t) => {
  const { token, options } = await signingIssuer(t);
  const { site } = await world(t);
  const { stdout, stderr } = await limited('-n 128', [
    'fixtures/authorization/no-descriptors.js',
    JSON.stringify(options),
    token,
    site.url,
  ]);
  t.equal(stdout, 'failed failed\nada done\n', stderr);
});
