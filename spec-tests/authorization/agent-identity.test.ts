// The workload's JWT bearer grant, and enterprise-managed authorization.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { UnsecuredJWT } from 'jose';
import { connect } from 'mcpwire';
import { enterpriseManaged, workloadIdentity } from 'mcpwire/auth';
import t from 'tap';
import { refuse, startIssuer } from '../../fixtures/authorization/issuer.js';
import { advance, world } from '../../fixtures/authorization/world.js';

const JWT_BEARER = 'urn:ietf:params:oauth:grant-type:jwt-bearer';
const ID_JAG = 'urn:ietf:params:oauth:token-type:id-jag';
const jwtFor = (aud, jti) => new UnsecuredJWT({ aud, jti }).encode();
const sentTo = (issuer) => issuer.at('/token').map(({ params }) => params);

async function open(t, url, auth) {
  const mcp = await connect(url, { auth });
  t.teardown(() => mcp.close());
  return mcp;
}

t.test("a workload's rotated file is read again for each token, and no refresh token is used", async (t) => {
  const { issuer, site } = await world(t);
  const file = join(t.testdir(), 'token');
  const jwts = ['1', '2', '3'].map((jti) => jwtFor([`${issuer.url}/`], jti));
  const asked = [];
  const assertion = (context) => (asked.push(context), readFileSync(file, 'utf8'));

  writeFileSync(file, `${jwts[0]}\n`);
  const mcp = await open(t, site.url, workloadIdentity({ assertion, scopes: ['read'] }));
  writeFileSync(file, `${jwts[1]}\r\n`);
  issuer.accessTokens.clear();
  await Promise.all([mcp.callTool('echo'), mcp.callTool('echo')]);
  writeFileSync(file, jwts[2]);
  advance(t, 3_590_000);
  await mcp.callTool('echo');

  t.strictSame(
    sentTo(issuer),
    jwts.map((assertion) => ({ grant_type: JWT_BEARER, assertion, scope: 'read', resource: site.url })),
  );
  t.strictSame([asked[0], issuer.at('/register')], [{ issuer: issuer.url, resource: site.url }, []]);
});

t.test('an assertion goes only to an issuer that it names, or that the user has named', async (t) => {
  const { issuer, site, fails } = await world(t);
  for (const jwt of [jwtFor('https://login.example'), jwtFor(undefined), 'not a JWT']) {
    await fails(open(t, site.url, workloadIdentity({ assertion: () => jwt })), /was not sent.*issuer option/);
  }
  const assertion = () => jwtFor('api://exchange');
  await fails(open(t, site.url, workloadIdentity({ assertion, issuer: 'https://login.example' })), /were not sent/);
  t.strictSame(sentTo(issuer), []);
  await open(t, site.url, workloadIdentity({ assertion, issuer: issuer.url, clientId: 'pod' }));
  t.hasStrict(sentTo(issuer), [{ client_id: 'pod' }]);
});

t.test('a refused assertion is reported and not sent again, and a failing function is not remembered', async (t) => {
  const { issuer, site, fails } = await world(t);
  let give = () => jwtFor(issuer.url);
  const mcp = await open(t, site.url, workloadIdentity({ assertion: () => give() }));
  issuer.accessTokens.clear();
  issuer.routes['/token'] = ({ params }) => refuse('invalid_grant', `${params.assertion} has expired`);
  await fails(mcp.callTool('echo'), /invalid_grant \(\[redacted\] has expired\)\. Check the assertion's audience/);
  t.equal(sentTo(issuer).length, 2);

  delete issuer.routes['/token'];
  give = () => Promise.reject(new Error('No file'));
  await fails(mcp.callTool('echo'), /The assertion function failed: No file/, 'CALLBACK_FAILED');
  give = () => '\n';
  await fails(mcp.callTool('echo'), /must give text that is not empty/, 'CALLBACK_FAILED');
  give = () => jwtFor(issuer.url);
  await t.resolves(mcp.callTool('echo'));
});

async function company(t) {
  const made = await world(t);
  const provider = await startIssuer(t);
  provider.routes['/token'] = () => ({
    json: { issued_token_type: ID_JAG, access_token: made.issuer.secret('jag'), token_type: 'N_A' },
  });
  const auth = (more) =>
    enterpriseManaged({
      clientId: 'at-issuer',
      clientSecret: 'issuer-secret',
      identityProvider: { issuer: provider.url, clientId: 'at-company', clientSecret: 'company-secret' },
      subjectToken: async () => 'the-id-token',
      ...more,
    });
  return { ...made, provider, auth };
}

t.test(
  "an ID token is exchanged for an ID-JAG, and that for a token; neither party sees the other's credentials",
  async (t) => {
    const { issuer, site, provider, auth } = await company(t);
    const mcp = await open(t, site.url, auth({ scopes: ['read'] }));
    t.strictSame(sentTo(provider), [
      {
        grant_type: 'urn:ietf:params:oauth:grant-type:token-exchange',
        requested_token_type: ID_JAG,
        audience: issuer.url,
        resource: site.url,
        scope: 'read',
        subject_token: 'the-id-token',
        subject_token_type: 'urn:ietf:params:oauth:token-type:id_token',
      },
    ]);
    t.strictSame(sentTo(issuer), [
      { grant_type: JWT_BEARER, assertion: issuer.secrets[0], scope: 'read', resource: site.url },
    ]);
    t.strictSame(
      [provider, issuer].map((party) => atob(party.at('/token')[0].headers.authorization.slice(6))),
      ['at-company:company-secret', 'at-issuer:issuer-secret'],
    );
    await mcp.callTool('needs:write');
    t.equal(sentTo(provider)[1].scope, 'read write');

    await open(t, site.url, auth({ subjectTokenType: 'saml2' }));
    t.equal(sentTo(provider)[2].subject_token_type, 'urn:ietf:params:oauth:token-type:saml2');
  },
);

t.test("the identity provider's refusal names the cause, and nothing but an ID-JAG is passed on", async (t) => {
  const { issuer, site, provider, auth, fails } = await company(t);
  const cases = [
    [
      refuse('invalid_grant', 'the-id-token has expired'),
      /identity provider .* invalid_grant \(\[redacted\] has expired\)/,
    ],
    [{ json: { access_token: 'valid-at-the-company', token_type: 'Bearer' } }, /with no ID-JAG/],
    [{ status: 503 }, /Try again later/, 'HTTP_STATUS'],
  ];
  for (const [answer, message, code] of cases) {
    provider.routes['/token'] = () => answer;
    await fails(open(t, site.url, auth()), message, code);
  }
  t.strictSame(sentTo(issuer), []);

  t.throws(
    () => auth({ identityProvider: { issuer: 'http://company.example', clientId: 'a' } }),
    /must be an HTTPS URL/,
  );
  t.throws(() => auth({ subjectToken: 'text' }), /a function that gives the ID token/);
  t.throws(() => workloadIdentity({ assertion: 'text' }), /a function that gives the JWT/);
});
