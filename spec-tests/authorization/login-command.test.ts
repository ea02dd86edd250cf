import { chmodSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { startIssuer, startResource } from '../../fixtures/authorization/issuer.js';
import { onTerminal, run, withoutTerminal } from '../../fixtures/cli/run.js';

// A browser that notes its arguments, and whose user agrees at once.
const BROWSER = `#!${process.execPath}
const [url, ...more] = process.argv.slice(2);
import('node:fs').then((fs) => fs.writeFileSync(process.argv[1] + '.json', JSON.stringify([url, ...more]))).then(() => fetch(url));`;

async function world(t, issuerOptions) {
  const home = t.testdir({ 'a browser': BROWSER });
  const env = { HOME: home, BROWSER: join(home, 'a browser') };
  chmodSync(env.BROWSER, 0o700);
  const issuer = await startIssuer(t, issuerOptions);
  const site = await startResource(t, issuer);
  const file = join(home, '.config', 'mcpwire', 'tokens.json');
  return { home, env, issuer, site, file, mcpwire: (...args) => run(args, { env }) };
}

t.test('login opens the browser without a shell, prints the URL too, and later commands use the token', async (t) => {
  const { home, env, issuer, site, file, mcpwire } = await world(t);
  const planted = join(home, 'planted');
  issuer.metadata.authorization_endpoint += `#$(touch\${IFS}${planted});'&`;

  t.match(await mcpwire('tools', site.url), { code: 4, stderr: `Run: mcpwire login ${site.url}\n` });
  t.strictSame([issuer.requests, existsSync(file)], [[], false], 'only login talks to the issuer');
  const login = await mcpwire('login', site.url);
  t.match(login, { code: 0, stdout: file });
  const [opened, ...more] = JSON.parse(readFileSync(`${env.BROWSER}.json`, 'utf8'));
  t.match(login.stderr, `\n${opened}\n`);
  t.strictSame([opened.endsWith(`${planted});'&`), more, existsSync(planted)], [true, [], false]);

  t.hasStrict(await mcpwire('call', site.url, 'echo'), { code: 0, stdout: 'done\n' });
  t.match(await mcpwire('tools', site.url, '-H', 'Authorization: Bearer my-own'), { code: 4 }, 'a header goes first');
  const hostile = await mcpwire('call', site.url, "needs:$(id);'");
  t.matchStrict(hostile, { code: 4, stderr: `--scope '$(id);'\\'''` }, 'a scope is quoted in the command to run');

  site.close();
  const logout = await mcpwire('logout', site.url, '--json');
  t.strictSame(JSON.parse(logout.stdout), [{ issuer: issuer.url, resource: site.url, revoked: true }]);
  t.strictSame([issuer.refreshTokens.size, JSON.parse(readFileSync(file, 'utf8')).logins], [0, []]);
  t.match(await mcpwire('logout', site.url), { code: 0, stdout: /no login/ });
});

t.test('a new login keeps the scopes and client of the last, and one that fails changes nothing', async (t) => {
  const { home, issuer, site, file, mcpwire } = await world(t);
  const config = join(home, 'my servers.json');
  writeFileSync(config, JSON.stringify({ mcpServers: { notes: { url: site.url } } }));
  const notes = ['notes', '--config', config];

  t.match(await mcpwire('tools', ...notes), { code: 4, stderr: `Run: mcpwire login notes --config '${config}'` });
  await mcpwire('login', ...notes, '--client-id', 'mine', '--client-secret', 'its-secret', '--scope', 'a b');
  const second = await mcpwire('login', ...notes, '--scope', 'c', '--json');
  t.strictSame(JSON.parse(second.stdout), {
    loggedIn: true,
    issuer: issuer.url,
    resource: site.url,
    scopes: ['a', 'b', 'c'],
  });
  t.strictSame(
    [issuer.at('/register'), issuer.at('/token')[1].headers.authorization],
    [[], `Basic ${btoa('mine:its-secret')}`],
  );

  const saved = readFileSync(file, 'utf8');
  issuer.redirect = (answer) => ({ ...answer, state: 'stale' });
  t.match(await mcpwire('login', ...notes), { code: 4, stderr: /"state" is not the one/ });
  t.equal(readFileSync(file, 'utf8'), saved);

  writeFileSync(file, saved.slice(0, -20));
  for (const command of ['login', 'logout', 'tools']) {
    t.match(await mcpwire(command, ...notes), { stderr: `${file} is damaged` }, command);
  }
  t.strictSame([readFileSync(file, 'utf8'), issuer.scopesAsked().length], [saved.slice(0, -20), 3]);
});

t.test('login works where only some calls are challenged, and says so where none is', async (t) => {
  const { issuer, site, mcpwire } = await world(t);
  issuer.accessTokens.set('anyone', { scopes: [] });
  site.routes['/mcp'] = (request) => site.answer({ ...request, headers: { authorization: 'anyone' } });
  t.match(await mcpwire('login', site.url), { code: 0, stdout: /^Logged in/ });

  site.routes['/.well-known/oauth-protected-resource/mcp'] = () => ({ status: 404 });
  t.match(await mcpwire('login', site.url), { code: 0, stdout: /does not ask for a login/ });
  t.match(await mcpwire('login', 'node server.js'), { code: 2, stderr: /Only a server at a URL/ });
});

t.test('with no browser at hand, the redirect can be pasted', { skip: withoutTerminal }, async (t) => {
  const { env, issuer, site } = await world(t);
  const { child, reply, until, ended } = onTerminal(['login', site.url], {
    ...env,
    BROWSER: `${env.BROWSER} that is absent`,
    NO_COLOR: '1',
  });
  let printed = '';
  child.stdout.on('data', (text) => (printed += text));
  await until('No browser opened');
  const redirect = await fetch(/^http\S+/m.exec(printed)[0], { redirect: 'manual' });
  await reply('', `${redirect.headers.get('location')}\r`);
  const { code, stdout } = await ended;
  t.match({ code, stdout }, { code: 0, stdout: /Paste its address.*Logged in/s });
  t.strictSame(
    issuer.secrets.filter((secret) => stdout.includes(secret)),
    [],
  );
});
