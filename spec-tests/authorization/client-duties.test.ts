// Where an OAuth client looks for metadata, what it requires of an issuer, and where it puts its token.
import { connect } from 'mcpwire';
import { oauth } from 'mcpwire/auth';
import t from 'tap';
import { consent, startIssuer, startResource } from '../../fixtures/authorization/issuer.js';
import { open, scripted } from '../../fixtures/scripted/index.js';

const WELL_KNOWN = '/.well-known/oauth-protected-resource';
const paths = ({ requests }) => requests.map(({ path }) => path);

async function world(t, issuerOptions) {
  const issuer = await startIssuer(t, issuerOptions);
  const site = await startResource(t, issuer);
  const logIn = async () => (await connect(site.url, { auth: oauth({ onAuthorize: consent }) })).close();
  return { issuer, site, logIn };
}

t.test(
  "resource metadata is read from the challenge's URL, or else from the endpoint's path and then the root",
  async (t) => {
    for (const [named, sought] of [
      ['/elsewhere', ['/elsewhere']],
      [undefined, [`${WELL_KNOWN}/mcp`]],
      [undefined, [`${WELL_KNOWN}/mcp`, WELL_KNOWN]],
    ]) {
      const { issuer, site, logIn } = await world(t);
      site.metadataUrl = named && site.origin + named;
      site.routes[`${WELL_KNOWN}/mcp`] = () => ({ status: 404 });
      site.routes[sought.at(-1)] = () => ({ json: { resource: site.url, authorization_servers: [issuer.url] } });
      await logIn();
      t.strictSame(
        paths(site).filter((path) => path !== '/mcp'),
        sought,
      );
    }
  },
);

t.test('an issuer with no path is sought by OAuth metadata, and then by OpenID Connect discovery', async (t) => {
  const { issuer, logIn } = await world(t);
  const order = ['/.well-known/oauth-authorization-server', '/.well-known/openid-configuration'];
  issuer.routes[order[0]] = () => ({ status: 404 });
  issuer.routes[order[1]] = () => ({ json: issuer.metadata });
  await logIn();
  t.strictSame(paths(issuer), [...order, '/register', '/authorize', '/token']);
});

t.test('no login begins unless the metadata, of either kind, lists S256', async (t) => {
  for (const methods of [undefined, ['plain']]) {
    for (const openId of [false, true]) {
      const { issuer, logIn } = await world(t, { metadata: { code_challenge_methods_supported: methods } });
      if (openId) issuer.routes['/.well-known/oauth-authorization-server'] = () => ({ status: 404 });
      issuer.routes['/.well-known/openid-configuration'] = () => ({ json: issuer.metadata });
      await t.rejects(logIn(), { code: 'UNAUTHORIZED', message: /S256/ });
      t.strictSame(issuer.at('/authorize'), []);
    }
  }
});

t.test('an iss that was not promised may be absent, and if present must match to the byte', async (t) => {
  const { issuer, logIn } = await world(t, { metadata: { authorization_response_iss_parameter_supported: undefined } });
  const { url } = issuer;
  for (const iss of [`${url}/`, url.replace('http', 'HTTP'), url.replace('127', '%3127')]) {
    issuer.redirect = (answer) => ({ ...answer, iss });
    await t.rejects(logIn(), { message: /names another issuer/ }, iss);
  }
  t.strictSame(issuer.at('/token'), []);
  issuer.redirect = (answer) => ({ ...answer, iss: undefined });
  await t.resolves(logIn());
});

t.test('with no refresh token, a refused token leads to a new login', async (t) => {
  const { issuer, site } = await world(t, { refreshes: false });
  const mcp = await open(t, site.url, { auth: oauth({ onAuthorize: consent }) });
  issuer.accessTokens.clear();
  t.strictSame(
    [await mcp.echo(), issuer.grants('authorization_code').length, issuer.grants('refresh_token')],
    ['done', 2, []],
  );
});

t.test('the token is in the Authorization header of every request, and in no URL', async (t) => {
  for (const [transport, revision, methods] of [
    ['streamable-http', '2025-11-25', ['DELETE', 'GET', 'POST']],
    ['streamable-http', '2026-07-28', ['POST']],
    ['sse', '2024-11-05', ['GET', 'POST']],
    ['websocket', '2025-11-25', [undefined]],
  ]) {
    const peer = await scripted(t, undefined, { revision });
    const mcp = await open(t, peer.urls[transport], { auth: 'a-secret-token' });
    await mcp.echo();
    if (methods.includes('GET')) await peer.sees('GET');
    await mcp.close();
    t.strictSame(new Set(peer.turns.map(({ method }) => method)), new Set(methods));
    t.strictSame(new Set(peer.turns.map(({ headers }) => headers.authorization)), new Set(['Bearer a-secret-token']));
    t.notMatch(peer.turns.map(({ url }) => url).join(), 'secret');
  }
});
