// One table of behaviours, run with our client and our server over every transport and revision.
import t from 'tap';
import { connect, RpcError } from 'mcpwire';
import { Inbox, serve, TRANSPORTS, urlFor } from '../../fixtures/server/raw.js';
import { SUBJECT } from '../../fixtures/server/subject.js';

const REVISIONS = ['2024-11-05', '2025-03-26', '2025-06-18', '2025-11-25', '2026-07-28'];
const since = (revision, first) => REVISIONS.indexOf(revision) >= REVISIONS.indexOf(first);
const said = async (mcp, ...args) => (await mcp.callTool(...args)).content[0].text;

const BEHAVIOURS = {
  async 'the server says who it is, and its capabilities follow from what is registered'(t, mcp) {
    t.match(mcp, { serverInfo: { name: 'subject', version: '1.2.3' }, instructions: 'For tests.' });
    t.strictSame(Object.keys(mcp.capabilities).sort(), ['completions', 'logging', 'prompts', 'resources', 'tools']);
  },

  async 'a list comes whole, over several pages, in the order of registration'(t, mcp) {
    const names = (await mcp.listTools()).map(({ name }) => name);
    t.strictSame([names.length, new Set(names).size, names[0], names.at(-1)], [18, 18, 'echo', 'touch']);
  },

  async 'text of any kind makes the round trip'(t, mcp) {
    const message = 'Grüße, 世界 🌍\n\r\u2028"data: x"\n\n';
    t.equal(await said(mcp, 'echo', { message }), message);
    t.equal(await said(mcp, 'region', { region: ' Zürich ', shard: 7 }), ' Zürich ');
    t.equal((await said(mcp, 'big', { size: 300_000 })).length, 300_000);
  },

  async 'calls made together each get their own answer'(t, mcp) {
    const messages = Array.from({ length: 20 }, (_, index) => `message ${index}`);
    t.strictSame(await Promise.all(messages.map((message) => said(mcp, 'echo', { message }))), messages);
  },

  async 'a structured result also comes as text'(t, mcp) {
    t.match(await mcp.callTool('add', { a: 1, b: 2 }), {
      structuredContent: { sum: 3 },
      content: [{ text: '{"sum":3}' }],
    });
  },

  async 'bad arguments name their field, as a result from 2025-11-25 and as -32602 before'(t, mcp, revision) {
    const calling = mcp.callTool('add', { a: 1, b: 'two' });
    if (since(revision, '2025-11-25'))
      t.match(await calling, { isError: true, content: [{ text: /b must be number/ }] });
    else await t.rejects(calling, { code: -32602, message: /b must be number/ });
  },

  async 'a handler that throws fails only its own request, and sends no stack'(t, mcp) {
    t.hasStrict(await mcp.callTool('fail'), { isError: true, content: [{ text: 'The disk is on fire.' }] });
    const error = await mcp.readResource('test://broken').catch((error) => error);
    t.ok(error instanceof RpcError);
    t.strictSame([error.code, error.message.endsWith(' The shelf fell.'), error.data], [-32603, true, undefined]);
  },

  async 'what does not exist gets the code that the revision prescribes'(t, mcp, revision) {
    const code = revision === '2026-07-28' ? -32602 : -32002;
    await t.rejects(mcp.request('no/such'), { code: -32601 });
    await t.rejects(mcp.callTool('nope'), { code: -32602, message: /Unknown tool: nope/ });
    await t.rejects(mcp.getPrompt('nope'), { code: -32602, message: /Unknown prompt: nope/ });
    await t.rejects(mcp.getPrompt('greet'), { code: -32602, message: /arguments\.who/ });
    await t.rejects(mcp.readResource('test://nope'), { code, data: { uri: 'test://nope' } });
    await t.rejects(mcp.readResource('test://users/nobody'), { code });
    await t.rejects(mcp.request('tools/list', { cursor: 'made-up' }), { code: -32602, message: /cursor/ });
  },

  async 'content that a revision lacks becomes text'(t, mcp, revision) {
    t.strictSame(
      (await mcp.callTool('media')).content.map(({ type }) => type),
      [since(revision, '2025-03-26') ? 'audio' : 'text', since(revision, '2025-06-18') ? 'resource_link' : 'text'],
    );
  },

  async 'resources and templates are listed and read'(t, mcp) {
    t.match((await mcp.listResources())[0], { uri: 'test://text', name: 'text', mimeType: 'text/plain' });
    t.strictSame(await mcp.listResourceTemplates(), [{ uriTemplate: 'test://users/{user}', name: 'user' }]);
    t.match(await mcp.readResource('test://bytes'), { contents: [{ uri: 'test://bytes', blob: 'AAH/' }] });
    t.match(await mcp.readResource('test://users/Ada%20L'), { contents: [{ text: 'User Ada L' }] });
  },

  async 'prompts are listed, filled in and completed'(t, mcp) {
    t.strictSame((await mcp.listPrompts())[0], { name: 'greet', arguments: [{ name: 'who', required: true }] });
    t.match(await mcp.getPrompt('greet', { who: 'Ada' }), {
      messages: [{ role: 'user', content: { text: 'Greet Ada' } }],
    });
    const ref = { type: 'ref/resource', uri: 'test://users/{user}' };
    t.match(await mcp.request('completion/complete', { ref, argument: { name: 'user', value: 'al' } }), {
      completion: { values: ['alan'], total: 1, hasMore: false },
    });
  },

  async 'all progress arrives in order, before the result'(t, mcp) {
    const seen = [];
    await mcp.callTool('count', { to: 5 }, { onProgress: ({ progress }) => seen.push(progress) });
    t.strictSame(seen, [1, 2, 3, 4, 5]);
  },

  async 'logs come at the level that was set, and above'(t, mcp) {
    const levels = [];
    const hear = ({ method, params }) => method === 'notifications/message' && levels.push(params.level);
    mcp.on('notification', hear);
    for (const level of ['error', 'debug']) {
      await mcp.setLogLevel(level);
      await mcp.callTool('chatter');
    }
    mcp.off('notification', hear);
    t.strictSame(levels, ['error', 'debug', 'info', 'error']);
  },

  async "cancelling a call aborts its handler's signal"(t, mcp) {
    const controller = new AbortController();
    const waiting = mcp.callTool('wait', { key: 'a' }, { signal: controller.signal });
    await mcp.callTool('wait', { key: 'a:started' });
    controller.abort();
    await t.rejects(waiting, { code: 'ABORTED' });
    t.equal(await said(mcp, 'wait', { key: 'a:aborted' }), 'a:aborted opened');
  },

  async 'a tool asks over several rounds, and a prompt and a resource ask too'(t, mcp, revision) {
    t.match(await mcp.getPrompt('asking'), { messages: [{ content: { text: 'file:///work' } }] });
    t.match(await mcp.readResource('test://asking'), { contents: [{ text: 'file:///work' }] });
    if (since(revision, '2025-06-18')) t.equal(await said(mcp, 'interview'), 'Ada|A poem for Ada!|file:///work');
    else await t.rejects(mcp.callTool('interview'), { message: /capabilities.*elicitation/ });
  },

  async 'a subscriber hears of updates to its resource, and of no other'(t, mcp) {
    const updates = new Inbox();
    const unsubscribe = await mcp.subscribe('test://text', updates.push);
    const all = [];
    const hear = ({ method, params }) => method === 'notifications/resources/updated' && all.push(params.uri);
    mcp.on('notification', hear);
    await mcp.subscribe('test://users/bea');
    for (const uri of ['test://bytes', 'test://text']) await mcp.callTool('touch', { uri });
    t.equal(await updates.next(), 'test://text');
    t.notOk(all.includes('test://bytes'));
    mcp.off('notification', hear);
    await unsubscribe();
  },

  async 'adding and removing a tool are both announced'(t, mcp) {
    const lists = new Inbox();
    mcp.on('toolsChanged', (tools) => lists.push(tools.some(({ name }) => name === 'extra')));
    // Once this is acknowledged, a modern client is listening for the list as well.
    await mcp.subscribe('test://inbox');
    for (const expected of [true, false]) {
      await mcp.callTool('toggle');
      t.equal(await lists.next(), expected);
    }
  },
};

for (const transport of TRANSPORTS) {
  for (const revision of REVISIONS) {
    t.test(`${transport} at ${revision}`, async (t) => {
      const target =
        transport === 'stdio'
          ? { command: process.execPath, args: [SUBJECT] }
          : urlFor((await serve(t)).url, transport);
      const mcp = await connect(target, {
        protocolVersion: revision,
        roots: [{ uri: 'file:///work' }],
        onElicit: () => ({ action: 'accept', content: { answer: 'Ada' } }),
        onSample: ({ messages }) => ({
          role: 'assistant',
          model: 'm',
          content: { type: 'text', text: `${messages[0].content.text}!` },
        }),
      });
      t.teardown(() => mcp.close());
      const warnings = [];
      mcp.on('warning', (warning) => warnings.push(warning));
      t.strictSame([mcp.transport, mcp.protocolVersion], [transport, revision]);
      for (const [name, behaviour] of Object.entries(BEHAVIOURS))
        await t.test(name, (t) => behaviour(t, mcp, revision));
      t.strictSame(warnings, [], 'the client had nothing to forgive');
    });
  }
}
