// The server as a protected resource, with a verifier that is only a table.
import { getEventListeners } from 'node:events';
import t from 'tap';
import * as raw from '../../fixtures/server/raw.js';

const {
  call,
  everywhere,
  get,
  http,
  MODERN,
  NETWORK,
  openRaw,
  post,
  postModern,
  request,
  startSession,
  textOf,
  urlFor,
} = raw;
const bearer = (token) => ({ authorization: `Bearer ${token}` });
const ISSUER = 'https://issuer.example';

/** A token is "id" or "id+scope+scope". */
async function serve(t, options) {
  const agents = { ada: new AbortController(), bea: new AbortController() };
  const state = { expiresAt: undefined, resources: [], errors: [] };
  function verifyToken(token, { resource }) {
    state.resources.push(resource);
    if (token === 'outage') throw new Error('redis://secret is down');
    if (token === 'stale')
      throw Object.assign(new Error('The token "stale" is from\r\nlast week.'), { code: 'UNAUTHORIZED' });
    const [id, ...scopes] = token.split('+');
    return (
      agents[id] && { id, scopes, revoked: agents[id].signal, expiresAt: id === 'ada' ? state.expiresAt : undefined }
    );
  }
  const served = await raw.serve(t, { verifyToken, onError: (error) => state.errors.push(error), ...options });
  return { ...served, agents, state };
}

t.test('every request and upgrade needs a token, and a refusal says why in its challenge', async (t) => {
  const { url, state } = await serve(t);
  for (const transport of NETWORK) {
    for (const [headers, status, challenge] of [
      [{}, 401, 'Bearer realm="mcp"'],
      [{ authorization: 'Basic YWRhOg==' }, 401, 'Bearer realm="mcp"'],
      [bearer('eve'), 401, 'Bearer error="invalid_token", error_description="The token is not valid."'],
      [
        bearer('stale'),
        401,
        `Bearer error="invalid_token", error_description="The token '[token]' is from''last week."`,
      ],
      [bearer('outage'), 503, undefined],
    ]) {
      const refused = await openRaw(t, transport, { url, headers }).catch((error) => error);
      t.strictSame(
        [refused.status, refused.headers['www-authenticate'], refused.message.includes('secret')],
        [status, challenge, false],
      );
    }
  }
  t.match(state.errors[0], { message: 'is down' });
  const session = { ...(await startSession(url, { headers: bearer('ada') })), authorization: undefined };
  const { endpoint } = await openRaw(t, 'sse', { url, headers: bearer('ada') });
  for (const answer of [
    await post(url, request(1, 'ping'), session),
    await get(url, session),
    await http(url, { method: 'DELETE', headers: session }),
    await post(endpoint, request(1, 'ping')),
    await postModern(`${url}?access_token=ada`, request(1, 'server/discover')),
  ]) {
    t.equal(answer.status, 401);
  }
});

t.test('a handler is given the principal', (t) =>
  everywhere(t, NETWORK, async (t, transport, version) => {
    const peer = await openRaw(t, transport, {
      ...(await serve(t)),
      version,
      headers: { authorization: 'bearer  ada' },
    });
    t.equal(textOf(await peer.ask(call(1, 'whoami'))), 'ada');
  }),
);

t.test('the challenge leads to resource metadata that names the URL that was called', async (t) => {
  for (const prefix of ['', '/tenant/one']) {
    const { url, state } = await serve(t, { prefix, authorizationServers: [ISSUER], scopes: ['mcp'] });
    for (const resource of [url, urlFor(url, 'sse')]) {
      const challenge = (await get(resource)).headers['www-authenticate'];
      const [, named] = /^Bearer scope="mcp", resource_metadata="(.*)"$/.exec(challenge);
      const expected = {
        resource,
        authorization_servers: [ISSUER],
        scopes_supported: ['mcp'],
        bearer_methods_supported: ['header'],
      };
      for (const metadata of [
        named,
        new URL(`/.well-known/oauth-protected-resource${new URL(resource).pathname}`, url),
      ]) {
        t.strictSame(await (await http(metadata)).json(), expected);
      }
      await get(resource, { ...bearer('ada+mcp'), host: '127.0.0.1:1' });
      t.equal(state.resources.at(-1), resource, 'the verifier is given the same, whatever port Host names');
    }
    t.equal((await (await http(new URL('/.well-known/oauth-protected-resource', url))).json()).resource, url);
  }
});

t.test('behind a proxy the resource option is the audience, byte for byte', async (t) => {
  for (const [resource, metadata] of [
    ['https://mcp.example', 'https://mcp.example/.well-known/oauth-protected-resource/mcp'],
    ['https://mcp.example/api/mcp', 'https://mcp.example/api/.well-known/oauth-protected-resource/mcp'],
  ]) {
    const { url, state } = await serve(t, { resource, authorizationServers: [ISSUER] });
    t.match((await get(url, bearer('eve'))).headers['www-authenticate'], `resource_metadata="${metadata}"`);
    t.strictSame(state.resources, [resource]);
  }
  const { url } = await serve(t);
  t.equal(
    (await http(new URL('/.well-known/oauth-protected-resource', url))).status,
    404,
    'with no issuer there is no metadata',
  );
  await t.rejects(raw.serve(t, { scopes: ['mcp'] }), /without verifyToken/);
});

t.test('a token that lacks a scope gets 403 insufficient_scope, naming all that the request needs', async (t) => {
  const { url, server } = await serve(t, { scopes: ['mcp'] });
  server.resource('test://vault', { scopes: ['vault'] }, () => 'Gold');
  for (const transport of NETWORK) {
    t.match(await openRaw(t, transport, { url, headers: bearer('ada') }).catch((error) => error), {
      status: 403,
      headers: { 'www-authenticate': /^Bearer error="insufficient_scope", .*scope="mcp"$/ },
    });
  }
  await everywhere(t, NETWORK, async (t, transport, version) => {
    const peer = await openRaw(t, transport, { url, version, headers: bearer('ada+mcp') });
    for (const message of [call(1, 'secret'), request(1, 'resources/read', { uri: 'test://vault' })]) {
      const answer = await peer.start(message);
      t.match((await peer.response(1)).error.message, /scope.*vault/);
      if (answer)
        t.match(answer, { status: 403, headers: { 'www-authenticate': /insufficient_scope.*scope="mcp vault"/ } });
    }
    if (transport === 'websocket') return;
    await peer.send(version === MODERN ? raw.modern(call(2, 'secret')) : call(2, 'secret'), bearer('ada+mcp+vault'));
    t.equal(textOf(await peer.response(2)), 'The vault is open.', 'a better token works in the same session');
  });
  const session = await startSession(url, { version: '2025-03-26', headers: bearer('ada+mcp') });
  t.equal((await post(url, [request(1, 'ping'), call(2, 'secret')], session)).status, 403, 'a batch hides nothing');
});

t.test("to another principal a session, its replay and its stream's endpoint do not exist", async (t) => {
  const { url } = await serve(t);
  const session = await startSession(url, { headers: bearer('ada') });
  const { id } = await (await post(url, call(1, 'count', { to: 1 }, { progressToken: 1 }), session)).events.next();
  const { endpoint } = await openRaw(t, 'sse', { url, headers: bearer('ada') });
  const borrowed = { ...session, ...bearer('bea') };
  for (const answer of [
    await post(url, request(2, 'ping'), borrowed),
    await get(url, { ...borrowed, 'last-event-id': id }),
    await http(url, { method: 'DELETE', headers: borrowed }),
    await post(endpoint, request(2, 'ping'), bearer('bea')),
  ]) {
    t.equal(answer.status, 404);
  }
  t.equal((await post(url, request(2, 'ping'), { ...session, ...bearer('ada+newer') })).status, 200);
});

t.test('a borrowed requestState is refused', async (t) => {
  const { url } = await serve(t);
  const ask = async (token, more) =>
    (
      await postModern(
        url,
        raw.modern(request(1, 'tools/call', { name: 'ask', ...more }), { elicitation: {} }),
        bearer(token),
      )
    ).json();
  const retry = {
    requestState: (await ask('ada')).result.requestState,
    inputResponses: { name: { action: 'decline' } },
  };
  t.match(await ask('bea', retry), { error: { code: -32602, message: /requestState/ } });
  t.equal((await ask('ada', retry)).result.resultType, 'complete');
});

t.test("a change to one principal's resource reaches that principal alone", (t) =>
  everywhere(t, NETWORK, async (t, transport, version) => {
    const { url, server } = await serve(t);
    const peers = [];
    for (const id of ['ada', 'bea']) {
      const peer = await openRaw(t, transport, { url, version, headers: bearer(id) });
      await peer.subscribe('test://inbox', 'test://text');
      t.equal(
        (await peer.ask(request(1, 'resources/read', { uri: 'test://inbox' }))).result.contents[0].text,
        `Mail for ${id}`,
      );
      peers.push(peer);
    }
    await server.resourceUpdated('test://inbox', { principal: 'ada' });
    await server.resourceUpdated('test://text');
    const heard = async (peer) => (await peer.notified('resources/updated')).params.uri;
    t.strictSame(
      [await heard(peers[0]), await heard(peers[0]), await heard(peers[1])],
      ['test://inbox', 'test://text', 'test://text'],
    );
    t.throws(() => server.resourceUpdated('test://inbox', { principal: undefined }), /principal/);
  }),
);

t.test("revoking one agent closes its streams and sockets and refuses its next request, and touches no other's", (t) =>
  everywhere(t, NETWORK, async (t, transport, version) => {
    const { url, server, agents } = await serve(t);
    const [ada, bea] = await Promise.all(
      ['ada', 'bea'].map((id) => openRaw(t, transport, { url, version, headers: bearer(id) })),
    );
    const [{ stream }] = await Promise.all([ada, bea].map((peer) => peer.subscribe('test://text')));
    t.equal(getEventListeners(agents.ada.signal, 'abort').length, 0);
    agents.ada.abort();
    const ending = await (ada.closed ?? stream.text);
    if (ada.socket) t.strictSame(ending, { code: 1008 });
    else t.equal((await ada.start(call(1, 'whoami'))).status, 401);
    await server.resourceUpdated('test://text');
    await bea.notified('resources/updated');
    t.equal(textOf(await bea.ask(call(1, 'whoami'))), 'bea');
  }),
);

t.test('a call that is still silent when its agent is revoked never gets its result', async (t) => {
  const { url, gates, agents } = await serve(t);
  const waiting = postModern(url, call(1, 'wait', { key: 'k' }), bearer('ada'));
  await gates.opened('k:started');
  agents.ada.abort();
  await t.rejects(waiting, { code: 'ECONNRESET' });
  await gates.opened('k:aborted');
});

t.test("a token's expiry ends its streams and sockets, and a new token resumes the session", async (t) => {
  const { url, server, state } = await serve(t);
  state.expiresAt = Date.now() + 1500;
  const ways = NETWORK.flatMap((transport) => [raw.LEGACY, MODERN].map((version) => ({ transport, version })));
  const ended = await Promise.all(
    ways.map(async ({ transport, version }) => {
      const peer = await openRaw(t, transport, { url, version, headers: bearer('ada') });
      const { stream } = await peer.subscribe('test://text');
      return { peer, ending: await (peer.closed ?? stream.text), at: Date.now() };
    }),
  );
  t.ok(ended.every(({ at }) => at >= state.expiresAt));
  const [{ peer, ending }] = ended;
  t.equal((await get(url, peer.session)).status, 401);
  await server.resourceUpdated('test://text');
  state.expiresAt = undefined;
  const resumed = await get(url, { ...peer.session, 'last-event-id': /^id: (.*)$/m.exec(ending)[1] });
  t.match((await resumed.events.next()).data, 'test://text');
});
