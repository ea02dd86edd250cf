// The device flow (RFC 8628). real-issuer.test.ts has it against oidc-provider.
import t from 'tap';
import { refuse } from '../../fixtures/authorization/issuer.js';
import { world } from '../../fixtures/authorization/world.js';

const GRANT = 'urn:ietf:params:oauth:grant-type:device_code';
const pending = refuse('authorization_pending');

/** The issuer answers the polls with `answers` in turn, and then with a token. */
async function deviceWorld(t, answers, response = {}) {
  const made = await world(t, { metadata: { code_challenge_methods_supported: undefined } });
  const { issuer } = made;
  issuer.metadata.device_authorization_endpoint = `${issuer.url}/device`;
  issuer.routes['/device'] = () => ({
    json: {
      device_code: issuer.secret('device'),
      user_code: 'WDJB-MJHT',
      verification_uri: `${issuer.url}/enter`,
      expires_in: 600,
      interval: 0,
      ...response,
    },
  });
  issuer.routes['/token'] = ({ params, hangUp }) => {
    const answer = params.grant_type === GRANT ? answers.shift() : undefined;
    return typeof answer === 'function' ? answer({ params, hangUp }) : answer;
  };
  const shown = [];
  const onAuthorize = (url, context) => void shown.push({ url: url.href, ...context });
  return { ...made, shown, open: (options, more) => made.open({ device: true, onAuthorize, ...options }, more) };
}

t.test('the device flow shows its code once, polls through waits and outages, and saves the login', async (t) => {
  const { issuer, site, shown, open } = await deviceWorld(t, [pending, { status: 503 }, ({ hangUp }) => hangUp()]);
  const mcp = await open({ scopes: ['read'], authorizeParams: { audience: 'api' } });
  t.hasStrict(shown, [{ url: `${issuer.url}/enter`, userCode: 'WDJB-MJHT', signal: { aborted: true } }]);
  t.hasStrict(JSON.parse(issuer.at('/register')[0].body), { grant_types: [GRANT, 'refresh_token'], scope: 'read' });
  t.hasStrict(issuer.at('/device')[0].params, { scope: 'read', resource: site.url, audience: 'api' });
  t.equal(issuer.grants(GRANT).length, 4);
  issuer.accessTokens.clear();
  await mcp.callTool('echo');
  t.strictSame([issuer.grants('refresh_token').length, shown.length], [1, 1]);
});

t.test('the client waits 5 s between polls unless it is told otherwise, and 5 s more after slow_down', async (t) => {
  const { open } = await deviceWorld(t, [pending, refuse('slow_down'), pending], { interval: undefined });
  const waits = [];
  const { setTimeout: real } = globalThis;
  t.capture(globalThis, 'setTimeout', (callback, ms, ...rest) => {
    const isPoll = /at sleep .*\n +at poll /.test(new Error().stack);
    return isPoll ? (waits.push(ms), real(callback, 0)) : real(callback, ms, ...rest);
  });
  await open();
  t.strictSame(waits, [5000, 5000, 10_000, 10_000]);
});

t.test('a device login that is denied, expires, or is not offered names the cause', async (t) => {
  const echoing = ({ params }) => refuse('invalid_grant', `${params.device_code} is unknown`);
  const cases = [
    [[refuse('access_denied')], {}, /Consent was denied/],
    [[refuse('expired_token')], {}, /The code WDJB-MJHT expired/],
    [[pending, pending], { expires_in: '0.05' }, /The code WDJB-MJHT expired/],
    [[echoing], {}, /invalid_grant \(\[redacted\] is unknown\)/],
    [[], { user_code: undefined }, /no device_code and user_code/],
    [[], { verification_uri: 'javascript:alert(1)' }, /verification URI .* must be HTTPS/],
  ];
  for (const [answers, response, message] of cases) {
    const { open, fails } = await deviceWorld(t, answers, response);
    await fails(open(), message);
  }
  const { open, fails } = await world(t);
  await fails(open({ device: true }), /does not offer the device flow/);
});

t.test('a timeout, an abort or a failing callback ends the polling, and a code is shown as plain text', async (t) => {
  const { issuer, shown, open, fails } = await deviceWorld(t, [], { interval: 500, user_code: 'A\u001b[2J' });
  await fails(open({ timeoutMs: 20 }), /Nobody finished logging in/);
  t.equal(shown[0].userCode, 'A\\u001b[2J');
  await fails(open({ onAuthorize: () => Promise.reject(Object.create(null)) }), /./);
  const stop = new AbortController();
  await t.rejects(open({ onAuthorize: () => stop.abort() }, { signal: stop.signal }), { code: 'ABORTED' });
  t.strictSame(issuer.at('/token'), []);
});

t.test('with no onAuthorize the code is printed on stderr', async (t) => {
  const { issuer, open } = await deviceWorld(t, [], {
    verification_uri: undefined,
    verification_url: 'https://login.example/d',
  });
  const written = t.capture(process.stderr, 'write');
  await open({ onAuthorize: undefined });
  t.strictSame(written.args(), [
    ['To log in, open https://login.example/d on any device, and enter the code WDJB-MJHT\n'],
  ]);
  t.equal(issuer.grants(GRANT).length, 1);
});
