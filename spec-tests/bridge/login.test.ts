// A bridge on stdio, in front of a server that needs a login.
import { chmodSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { startIssuer, startResource } from '../../fixtures/authorization/issuer.js';
import { caller, eventually, startCommand, startOnStdio } from '../../fixtures/bridge/setup.js';
import { LEGACY, request, textOf } from '../../fixtures/server/raw.js';

/** The browser only notes each page. The test is the person, who visits it when they like. */
async function world(t) {
  const home = t.testdir({ browser: '#!/bin/sh\necho "$1" >> "$0.pages"\n' });
  const env = { HOME: home, BROWSER: join(home, 'browser') };
  chmodSync(env.BROWSER, 0o700);
  const issuer = await startIssuer(t);
  const site = await startResource(t, issuer);
  const file = `${env.BROWSER}.pages`;
  const pages = () => (existsSync(file) ? readFileSync(file, 'utf8').split('\n').slice(0, -1) : []);
  const visit = async (index = 0) => (await fetch(await eventually(() => pages()[index]))).text();
  return { env, issuer, site, pages, visit, start: () => startOnStdio(t, [site.url], env) };
}

t.test('the browser opens once for all copies, and no handshake waits for it', async (t) => {
  const { env, site, pages, visit, start } = await world(t);
  const hosts = [start(), start(), start()];
  for (const answered of await Promise.all(hosts.map((host) => host.shakeHands()))) {
    t.hasStrict(answered, { serverInfo: { name: 'mcpwire-bridge' }, capabilities: { tools: { listChanged: true } } });
  }
  const lists = hosts.map((host) => host.ask(request(1, 'tools/list')));
  await visit();
  for (const { result } of await Promise.all(lists)) t.ok(result.tools.length > 0);
  for (const host of hosts) {
    await host.notified('tools/list_changed');
    t.equal(textOf(await host.tool('echo')), 'done');
  }

  const later = start();
  t.not(
    (await later.shakeHands()).serverInfo.name,
    'mcpwire-bridge',
    'with the saved login, the server speaks for itself',
  );
  const onPort = await caller(t, (await startCommand(t, [site.url], env)).url, 'websocket', LEGACY);
  t.equal(textOf(await onPort.tool('echo')), 'done');
  t.equal(pages().length, 1);
});

t.test('a token is refreshed in the background, but the browser is never opened there', async (t) => {
  const { issuer, pages, visit, start } = await world(t);
  const first = start();
  await Promise.all([first.shakeHands(), visit()]);
  await first.tool('echo');
  const second = start();
  await second.shakeHands();
  await second.tool('echo');

  issuer.accessTokens.clear();
  for (const host of [first, second]) t.equal(textOf(await host.tool('echo')), 'done');
  issuer.accessTokens.clear();
  issuer.refreshTokens.clear();
  for (const host of [first, second, first])
    t.match((await host.tool('echo')).error.message, /needs a login.*mcpwire login/);
  t.equal(pages().length, 1);

  await Promise.all([start().shakeHands(), visit(1)]);
  await eventually(async () => textOf(await first.tool('echo')) === 'done');
});

t.test('a login that the person refuses is not asked for again by the copies that waited', async (t) => {
  const { issuer, pages, visit, start } = await world(t);
  issuer.redirect = ({ state, iss }) => ({ error: 'access_denied', state, iss });
  const hosts = [start(), start()];
  await Promise.all(hosts.map((host) => host.shakeHands()));
  await visit();
  for (const host of [...hosts, ...hosts]) t.match((await host.tool('echo')).error.message, /needs a login/);
  t.equal(pages().length, 1);
});

t.test('when the host ends the copy whose page is open, another takes over', async (t) => {
  const { pages, visit, start } = await world(t);
  const first = start();
  await first.shakeHands();
  await eventually(() => pages().length === 1);
  const second = start();
  await second.shakeHands();
  first.child.stdin.end();
  t.equal((await first.ended).code, 0);
  await visit(1);
  t.equal(textOf(await second.tool('echo')), 'done');
});

t.test('on a port, where nobody is at the machine, no browser is opened', async (t) => {
  const { env, site, pages } = await world(t);
  const { url, until } = await startCommand(t, [site.url], env);
  t.match((await caller(t, url, 'websocket', LEGACY)).initialized.error.message, /needs a login/);
  await until(`mcpwire login ${site.url}`, 'stderr');
  t.strictSame(pages(), []);
});
