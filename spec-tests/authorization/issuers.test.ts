// Issuers and gateways that depart from the specification, as public reports describe them.
import { join } from 'node:path';
import { connect } from 'mcpwire';
import { clientCredentials } from 'mcpwire/auth';
import t from 'tap';
import { consent, refuse, serve } from '../../fixtures/authorization/issuer.js';
import { advance, world } from '../../fixtures/authorization/world.js';
import { run, start } from '../../fixtures/cli/run.js';

const OFFLINE = { metadata: { scopes_supported: ['offline_access'] } };
const pagesAt = (issuer) => issuer.at('/authorize').map(({ params }) => params);

/** Makes the issuer's page redirect with an error, for the requests for which `errorFor` gives one. */
function refusePage(issuer, errorFor) {
  issuer.redirect = (answer, params) => {
    const [error, error_description] = errorFor(params) || [];
    return error ? { ...answer, code: undefined, error, error_description } : answer;
  };
}

t.test('an issuer that does not list S256 is refused, by an error that names assumePkce', async (t) => {
  for (const listed of [undefined, ['plain']]) {
    const { issuer, open, fails } = await world(t, { metadata: { code_challenge_methods_supported: listed } });
    await fails(open(), /does not list S256.*assumePkce: true \(--assume-pkce\)/);
    await open({ assumePkce: true });
    t.hasStrict(pagesAt(issuer), [{ code_challenge_method: 'S256' }]);
  }
});

t.test('an issuer that refuses resource is named with sendResource, which every later request follows', async (t) => {
  const { issuer, site, open, fails } = await world(t, OFFLINE);
  site.scope = 'read';
  issuer.needsResource = false;
  issuer.routes['/token'] = ({ params }) => params.resource && refuse('invalid_target');
  const advice = /sendResource: false \(--no-resource\)/;
  const agent = { clientId: 'agent', clientSecret: 'its-secret' };
  await fails(open(), advice);
  await fails(connect(site.url, { auth: clientCredentials(agent) }), advice);
  refusePage(issuer, ({ resource }) => resource && ['invalid_request', "The 'resource' parameter is not supported"]);
  await fails(open(), advice);
  t.equal(pagesAt(issuer).length, 2, 'it is not tried again');

  issuer.requests.length = 0;
  await (await connect(site.url, { auth: clientCredentials({ ...agent, sendResource: false }) })).close();
  await open({ sendResource: false });
  const later = await open();
  issuer.accessTokens.clear();
  await later.callTool('echo');
  await later.callTool('needs:write');
  t.equal(issuer.grants('refresh_token').length, 1);
  t.strictSame(
    issuer.requests.filter(({ params }) => 'resource' in params),
    [],
  );
});

t.test('when an issuer refuses our prompt=consent, the login is tried once without it', async (t) => {
  const refusals = [
    ['consent_required'],
    ['invalid_request', 'Unsupported prompt'],
    ['access_denied', 'The grant requires admin permission'],
  ];
  for (const refusal of refusals) {
    const { issuer, open } = await world(t, OFFLINE);
    refusePage(issuer, ({ prompt }) => prompt && refusal);
    await open({ scopes: ['read'] });
    const [first, second] = pagesAt(issuer);
    t.strictSame([first.prompt, second.prompt, second.scope], ['consent', undefined, 'read offline_access']);
    t.strictSame([first.state === second.state, issuer.at('/register').length], [false, 1]);
  }

  const { issuer, open, fails } = await world(t, OFFLINE);
  const prompts = () =>
    issuer.requests.splice(0).flatMap(({ path, params }) => (path === '/authorize' ? [params.prompt] : []));
  refusePage(issuer, () => ['consent_required']);
  await fails(open({ scopes: ['read'] }), /consent_required/);
  t.strictSame(prompts(), ['consent', undefined]);
  await fails(open({ scopes: ['read'], authorizeParams: { prompt: 'consent' } }), /consent_required/);
  t.strictSame(prompts(), ['consent'], "the user's own prompt is not dropped");
  refusePage(issuer, () => ['access_denied']);
  await fails(open({ scopes: ['read'] }), /Consent was denied/);
  t.strictSame(prompts(), ['consent'], 'a person who says no is not asked again');
});

t.test('authorizeParams adds to the page, replaces ours, and leaves one out', async (t) => {
  const { issuer, open } = await world(t, OFFLINE);
  await open({
    scopes: ['read'],
    authorizeParams: { access_type: 'offline', login_hint: 'a&b=c', prompt: '', scope: 'other' },
  });
  t.hasStrict(pagesAt(issuer)[0], { access_type: 'offline', login_hint: 'a&b=c', prompt: undefined, scope: 'other' });
  t.notMatch(issuer.at('/authorize')[0].search, 'prompt');
});

t.test("an explicit issuer settles a trailing slash in discovery, and never in the redirect's iss", async (t) => {
  for (const [named, own] of [
    ['/', ''],
    ['', '/'],
  ]) {
    for (const given of [named, own]) {
      const { issuer, site, open, fails } = await world(t);
      const bare = issuer.url;
      site.metadata.authorization_servers = [bare + named];
      issuer.metadata.issuer = bare + own;
      await fails(open(), /Only a trailing slash differs.*issuer option \(--issuer\)/);
      issuer.url = bare + named;
      await fails(open({ issuer: bare + given }), /its "iss" names another issuer/);
      issuer.url = bare + own;
      await open({ issuer: bare + given });

      issuer.accessTokens.clear();
      await open({ interactive: false });
      t.equal(issuer.grants('refresh_token').length, 1, 'the saved login settles it from then on');
      await fails(open({ issuer: `${bare}/other` }), /credentials are for/);
    }
  }
});

t.test('a challenge that names resource metadata is one in any 3xx or 4xx, under any scheme or name', async (t) => {
  const portal = await serve(t, () => ({ body: 'Sign in' }));
  const cases = [
    [302, 'www-authenticate', 'Gateway-Access'],
    [307, 'www-authenticate', 'Bearer'],
    [400, 'www-authenticate', 'Basic realm="a", Other'],
    [403, 'x-amzn-remapped-www-authenticate', 'Bearer'],
    [401, 'x-amzn-remapped-www-authenticate', ''],
    [404, 'www-authenticate', 'Bearer'],
  ];
  for (const [status, name, scheme] of cases) {
    const { issuer, site, open } = await world(t);
    site.routes['/stage/metadata'] = (request) => site.answer({ ...request, path: new URL(site.metadataUrl).pathname });
    const header = `${scheme} resource_metadata="${site.origin}/stage/metadata", scope="read"`;
    site.routes['/mcp'] = ({ headers }) =>
      issuer.accessTokens.has(headers.authorization?.slice(7))
        ? undefined
        : { status, headers: { [name]: header, location: portal.origin } };
    const mcp = await open();
    issuer.accessTokens.clear();
    await mcp.callTool('echo');
    t.strictSame([issuer.scopesAsked(), issuer.grants('refresh_token').length], [['read'], 1], `${status} ${scheme}`);
  }
  t.strictSame(portal.requests, []);
});

t.test(
  'a client registers its scopes, registers again for more, and leaves them out if they are refused',
  async (t) => {
    const { issuer, open, fails } = await world(t, OFFLINE);
    const registered = () => issuer.at('/register').map(({ body }) => JSON.parse(body).scope);
    refusePage(issuer, ({ scope }) => (scope !== registered().at(-1) || /admin/.test(scope)) && ['invalid_scope']);
    const mcp = await open({ scopes: ['read'] });
    await mcp.callTool('needs:write');
    t.strictSame(registered(), ['read offline_access', 'read write offline_access']);
    await fails(mcp.callTool('needs:admin'), /invalid_scope/);
    t.equal(registered().length, 3);

    const other = await world(t);
    other.issuer.routes['/register'] = ({ body }) => JSON.parse(body).scope && refuse('invalid_client_metadata');
    await other.open({ scopes: ['read'] });
    t.strictSame(other.issuer.scopesAsked(), ['read']);
  },
);

t.test('Basic works at an issuer that needs client_id in the body, and at one that refuses it there', async (t) => {
  const rules = [
    ({ client_id }) => !client_id && { status: 401, json: { error: 'unauthorized_client' } },
    ({ client_id }) => client_id && refuse('invalid_request', 'Cannot supply multiple client credentials'),
  ];
  for (const rule of rules) {
    for (const client of [{}, { clientId: 'app', clientSecret: 'its-secret' }]) {
      const { issuer, open } = await world(t, {
        metadata: { token_endpoint_auth_methods_supported: ['client_secret_basic'] },
      });
      issuer.routes['/register'] = () => ({ status: 201, json: { client_id: 'app', client_secret: 'its-secret' } });
      issuer.routes['/token'] = ({ params }) => rule(params) || undefined;
      const mcp = await open(client);
      advance(t, 3_590_000);
      await mcp.callTool('echo');
      t.equal(issuer.accessTokens.size, 2);
      t.ok(issuer.at('/token').every(({ headers }) => headers.authorization === `Basic ${btoa('app:its-secret')}`));
    }
  }
});

t.test('login has a flag for each opt-in, and the other commands then need none', async (t) => {
  const { issuer, site } = await world(t, {
    metadata: { ...OFFLINE.metadata, code_challenge_methods_supported: undefined },
  });
  const env = { MCPWIRE_TOKEN_FILE: join(t.testdir(), 'tokens.json') };
  site.scope = 'read';
  site.metadata.authorization_servers = [`${issuer.url}/`];
  issuer.needsResource = false;
  const flags = [
    '--issuer',
    issuer.url,
    '--assume-pkce',
    '--no-resource',
    '--authorize-param',
    'prompt=',
    '--authorize-param',
    'hd=a=b',
  ];
  const { child, ended, until } = start(['login', site.url, '--no-browser', ...flags], env);
  let printed = '';
  child.stderr.on('data', (text) => (printed += text));
  await until('S256', 'stderr');
  await consent(/^http\S+$/m.exec(printed)[0]);
  t.hasStrict(await ended, { code: 0 });
  t.hasStrict(pagesAt(issuer), [{ hd: 'a=b', prompt: undefined, resource: undefined }]);

  issuer.accessTokens.clear();
  t.hasStrict(await run(['call', site.url, 'echo'], { env }), { code: 0, stdout: 'done\n' });
  t.match(await run(['login', site.url, '--authorize-param', 'prompt'], { env }), { code: 2, stderr: /NAME=VALUE/ });
});
