import { connect } from 'mcpwire';
import { logout, memoryTokenStore, oauth } from 'mcpwire/auth';
import t from 'tap';
import { consent } from '../../fixtures/authorization/issuer.js';
import { startPythonIssuer, withoutPython } from '../../fixtures/peers/launch.js';

for (const defaults of ['default', 'none']) {
  t.test(
    `the Python SDK's authorization server logs us in, refreshes and revokes: ${defaults}`,
    { skip: withoutPython },
    async (t) => {
      const { url, stop } = await startPythonIssuer(defaults);
      t.teardown(stop);
      const store = memoryTokenStore();
      const saved = async () => (await store.list())[0];
      let pages = 0;
      async function call(tool, options) {
        const auth = oauth({ store, onAuthorize: (page) => (pages++, consent(page)), ...options });
        const mcp = await connect(url, { auth });
        return (await mcp.callTool(tool).finally(() => mcp.close())).content[0].text;
      }

      t.equal(await call('scopes'), 'read');
      const first = await saved();
      await call('expire');
      t.strictSame([await call('scopes'), pages], ['read', 1]);
      t.not((await saved()).tokens.refresh, first.tokens.refresh);

      t.equal(await call('scopes', { scopes: ['write'] }), 'read write', 'a scope that the client had not registered');
      const { client, tokens } = await saved();
      t.not(client.id, first.client.id);

      // A client that was registered beforehand, and for which the metadata does not say how it authenticates.
      const registered = { clientId: client.id, clientSecret: client.secret, redirectUri: client.redirectUri };
      t.equal(await call('scopes', { ...registered, store: memoryTokenStore() }), 'read');

      t.hasStrict(await logout(url, { store }), [{ revoked: true, failure: undefined }]);
      await t.rejects(connect(url, { auth: tokens.access }), { code: 'UNAUTHORIZED', status: 401 });
    },
  );
}
