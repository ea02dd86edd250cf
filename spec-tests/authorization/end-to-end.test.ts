import { execFile } from 'node:child_process';
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { promisify } from 'node:util';
import { SignJWT, UnsecuredJWT } from 'jose';
import { connect } from 'mcpwire';
import { agentTokens, folderAgentStore, jwtVerifier, oauth } from 'mcpwire/auth';
import t from 'tap';
import { startGuarded } from '../../fixtures/authorization/guarded.js';
import { consent, startIssuer } from '../../fixtures/authorization/issuer.js';

async function open(t, { url, ...way }, auth) {
  const mcp = await connect(url, { ...way, auth });
  t.teardown(() => mcp.close());
  return mcp;
}
const said = async (call) => (await call).content[0].text;
const nameOf = ({ transport, protocolVersion = '' }) => `${transport} ${protocolVersion}`;

/** Starts the tool `wait`, and gives what the call comes to: its text, or its error. */
async function waiting(mcp, calls) {
  const outcome = said(mcp.callTool('wait')).catch((error) => error);
  await once(calls, 'waiting');
  return { outcome };
}

function keyPair(kid) {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const sign = (claims) => new SignJWT(claims).setProtectedHeader({ alg: 'ES256', kid }).sign(privateKey);
  return { jwk: { ...publicKey.export({ format: 'jwk' }), kid }, sign };
}

async function signingIssuer(t) {
  const issuer = await startIssuer(t);
  const key = keyPair('first');
  const keys = [key.jwk];
  issuer.metadata.jwks_uri = `${issuer.url}/keys`;
  issuer.routes['/keys'] = () => ({ json: { keys } });
  const claims = (aud, more) => ({ iss: issuer.url, sub: 'ada', aud, exp: Date.now() / 1000 + 7200, ...more });
  return { issuer, key, keys, claims };
}

t.test('oauth logs in, refreshes and steps up against our server on every network transport', async (t) => {
  const issuer = await startIssuer(t);
  const verifyToken = (token, { resource }) => {
    const grant = issuer.accessTokens.get(token);
    return grant?.resource === resource ? { id: 'ada', scopes: grant.scopes } : undefined;
  };
  const { ways } = await startGuarded(t, { verifyToken, authorizationServers: [issuer.url], scopes: ['notes:read'] });

  for (const way of ways) {
    issuer.requests.length = 0;
    const auth = oauth({ onAuthorize: consent });
    await (await open(t, way, auth)).close();
    issuer.accessTokens.clear();
    const mcp = await open(t, way, auth);
    t.equal(await said(mcp.callTool('whoami')), 'ada', nameOf(way));
    t.strictSame([issuer.scopesAsked(), issuer.grants('refresh_token').length], [['notes:read'], 1]);

    if (way.transport === 'websocket') {
      // A message on a socket has no HTTP status to carry a challenge, so its scopes are asked for at the start.
      await t.rejects(mcp.callTool('write'), { message: /notes:write/ });
      const wider = await open(t, way, oauth({ onAuthorize: consent, scopes: ['notes:write'] }));
      t.equal(await said(wider.callTool('write')), 'written');
    } else {
      t.equal(await said(mcp.callTool('write')), 'written');
      t.strictSame(issuer.scopesAsked(), ['notes:read', 'notes:read notes:write']);
    }
    await mcp.close();
  }
});

t.test("revoking an agent from another process ends its streams and sockets, and no other agent's", async (t) => {
  const folder = t.testdir();
  const agents = agentTokens({ store: folderAgentStore(folder) });
  t.teardown(agents.close);
  const [ann, bob] = [await agents.issue('ann'), await agents.issue('bob')];
  const { ways, calls } = await startGuarded(t, { verifyToken: agents.verify });
  const anns = [];
  const bobs = [];
  for (const way of ways) {
    anns.push(await waiting(await open(t, way, ann), calls));
    bobs.push(await waiting(await open(t, way, bob), calls));
  }

  await promisify(execFile)(process.execPath, ['fixtures/authorization/agents.js', folder, 'revoke', 'ann']);
  for (const { outcome } of anns) t.type(await outcome, Error);
  for (const way of ways) await t.rejects(open(t, way, ann), { code: 'UNAUTHORIZED', message: /revoked/ }, nameOf(way));
  calls.emit('go');
  for (const { outcome } of bobs) t.equal(await outcome, 'bob');
});

t.test("a token's expiry ends its streams and sockets", async (t) => {
  const { issuer, key, claims } = await signingIssuer(t);
  const { url, ways, calls } = await startGuarded(t, { verifyToken: jwtVerifier({ issuer: issuer.url }) });
  // The connections are made beforehand, so that the short life need only last for four requests.
  let token = await key.sign(claims(url));
  const clients = [];
  for (const way of ways.slice(0, 2)) {
    clients.push(await open(t, { ...way, headers: () => ({ authorization: `Bearer ${token}` }) }, undefined));
  }
  token = await key.sign(claims(url, { exp: Date.now() / 1000 + 3 }));
  clients.push(...(await Promise.all(ways.slice(2).map((way) => open(t, way, token)))));
  const pending = [];
  for (const mcp of clients) pending.push(await waiting(mcp, calls));
  for (const { outcome } of pending) t.type(await outcome, Error);
  await t.rejects(open(t, ways[0], token), { code: 'UNAUTHORIZED', message: /has expired/ });
});

t.test('an expired, forged or wrong-audience JWT is refused with the cause and the next step', async (t) => {
  const { issuer, key, claims } = await signingIssuer(t);
  const { url } = await startGuarded(t, { verifyToken: jwtVerifier({ issuer: issuer.url }) });
  const now = Math.floor(Date.now() / 1000);
  const symmetric = new SignJWT(claims(url)).setProtectedHeader({ alg: 'HS256', kid: 'first' });
  const cases: [string | Promise<string>, string][] = [
    [key.sign(claims(url, { exp: now - 1 })), 'has expired'],
    [key.sign(claims(url, { exp: now - 3600 })), 'has expired'],
    [key.sign(claims(url, { exp: undefined })), 'has no valid exp claim'],
    [key.sign(claims(url, { nbf: now + 3600 })), 'is not valid yet'],
    [key.sign(claims(`${url}/other`)), `is for another audience than ${url}`],
    [key.sign(claims(undefined)), 'is for another audience'],
    [key.sign(claims(url, { iss: `${issuer.url}/` })), 'is from another issuer'],
    [key.sign(claims(url, { sub: undefined })), 'names nobody'],
    [key.sign(claims(url, { cnf: { jkt: 'x' } })), 'is bound to a key'],
    [keyPair('first').sign(claims(url)), 'has no valid signature'],
    [keyPair('unknown').sign(claims(url)), 'has no valid signature'],
    [symmetric.sign(Buffer.from(JSON.stringify(key.jwk))), 'has no valid signature'],
    [new UnsecuredJWT(claims(url)).encode(), 'has no valid signature'],
    ['not-a-jwt', 'is not a JWT'],
  ];
  for (const [token, cause] of cases) {
    const message = new RegExp(`The token ${cause}.*Get a new one`);
    await t.rejects(connect(url, { auth: await token }), { code: 'UNAUTHORIZED', status: 401, message }, cause);
  }
});

t.test("a JWT's audience may have its scheme and host in any case, and nothing else", async (t) => {
  const key = keyPair(undefined);
  const verify = jwtVerifier({ issuer: 'urn:issuer', jwks: { keys: [key.jwk] } });
  const exp = Math.floor(Date.now() / 1000) + 600;
  const check = async (aud, resource) =>
    verify(await key.sign({ iss: 'urn:issuer', sub: 'ada', aud, exp }), { resource });
  const resource = 'https://kiosk.example:8443/Team/mcp';
  for (const aud of ['HTTPS://Kiosk.EXAMPLE:8443/Team/mcp', ['other', 'https://KIOSK.example:8443/Team/mcp']]) {
    t.equal((await check(aud, resource)).id, 'ada');
  }
  t.equal((await check('https://kiosk.example', 'HTTPS://Kiosk.example')).id, 'ada');
  for (const aud of [resource.toLowerCase(), resource.replace('k', '\u212a'), `${resource}/`, 7, [[resource]]]) {
    await t.rejects(check(aud, resource), { code: 'UNAUTHORIZED', message: /another audience/ }, JSON.stringify(aud));
  }
  await t.rejects(check('urn:Notes', 'urn:notes'), { message: /another audience/ });
});

t.test('a JWT gives its subject, scopes and expiry, for its own audience alone and only until then', async (t) => {
  const [key, other] = [keyPair(undefined), keyPair(undefined)];
  const [issuer, resource] = ['urn:issuer', 'urn:resource'];
  const jwks = { keys: [other.jwk, key.jwk] };
  const verify = jwtVerifier({ issuer, jwks });
  const exp = Math.floor(Date.now() / 1000) + 30;
  const sign = (claims) => key.sign({ iss: issuer, aud: ['urn:api', resource], exp, ...claims });

  const token = await sign({ sub: 'ada', scope: 'a b' });
  t.hasStrict(await verify(token, { resource }), {
    id: 'ada',
    scopes: ['a', 'b'],
    expiresAt: exp * 1000,
    claims: { sub: 'ada' },
  });
  t.hasStrict(await verify(await sign({ client_id: 'agent', scp: ['c'] }), { resource }), {
    id: 'agent',
    scopes: ['c'],
  });
  await t.rejects(verify(token, { resource: 'urn:else' }), /another audience/);
  t.ok(await jwtVerifier({ issuer, jwks, audience: 'urn:api' })(token, { resource: 'urn:else' }));
  t.capture(Date, 'now', () => exp * 1000);
  await t.rejects(verify(token, { resource }), /has expired/);
  t.throws(() => jwtVerifier({ issuer }), /issuer must be an HTTPS URL/);
});

t.test("an issuer's new key is fetched, though not for every stranger, and its outage is no 401", async (t) => {
  const { issuer, key, keys, claims } = await signingIssuer(t);
  const resource = 'urn:resource';
  const verifyToken = jwtVerifier({ issuer: issuer.url });
  const verify = async (signer) => verifyToken(await signer.sign(claims(resource)), { resource });
  let now = Date.now();
  t.capture(Date, 'now', () => now);

  await Promise.all([verify(key), verify(key)]);
  const next = keyPair('next');
  keys.push(next.jwk);
  await t.rejects(verify(next), { code: 'UNAUTHORIZED' });
  t.equal(issuer.at('/keys').length, 1);
  now += 6000;
  t.ok(await verify(next));

  issuer.routes['/keys'] = () => ({ status: 500 });
  now += 900_000;
  t.ok(await verify(key), 'known keys outlast a short outage');
  const { url } = await startGuarded(t, { verifyToken: jwtVerifier({ issuer: issuer.url }) });
  await t.rejects(connect(url, { auth: await key.sign(claims(url)) }), { status: 503 });
});
