// A mistake is answered with the advice that fits it.
import t from 'tap';
import { z } from 'zod';
import { createServer, listen } from 'mcpwire/server';
import { run } from '../../fixtures/cli/run.js';

const server = createServer({ name: 'subject', version: '1' });
const form = z.object({ name: z.string() });
const asking =
  (requestedSchema) =>
  (_, { input }) =>
    input.elicit('who', { message: 'Who?', requestedSchema }) ? 'done' : input.required();
const node = {
  type: 'object',
  properties: { children: { type: 'array', items: { $ref: '#/$defs/node' } } },
  required: ['children'],
};
server.tool('ask', {}, asking(z.toJSONSchema(form)));
server.tool('ask-with-zod', {}, asking(form));
server.tool(
  'plant',
  { inputSchema: { type: 'object', properties: { tree: { $ref: '#/$defs/node' } }, $defs: { node } } },
  () => '',
);
const { url, close } = await listen(server);
t.teardown(close);

t.test('quoting is advised only for a target that may be part of a command', async (t) => {
  t.match(await run(['call', url, 'ask', '--a', '2']), { code: 2, stderr: /no flag --a\. .*key=value/ });
  for (const args of [
    ['call', url, 'ask', '2'],
    ['prompts', url, 'more'],
    ['prompts', 'node server.js', 'more'],
  ]) {
    const { code, stderr } = await run(args);
    t.strictSame([code, /quotes/.test(stderr)], [2, false], args.join(' '));
  }
});

t.test('a config file as the target, and a WebSocket to a bare host, say what was meant', async (t) => {
  t.match(await run(['info', '.vscode/mcp.json']), { code: 2, stderr: /--config \.vscode\/mcp\.json/ });
  t.match(await run(['info', `ws://${new URL(url).host}`]), { code: 3, stderr: /404.*commonly \/mcp/ });
});

t.test('a tool that asks a question needs a terminal, in both eras', async (t) => {
  for (const version of ['2025-11-25', '2026-07-28']) {
    t.match(await run(['call', url, 'ask', '--protocol-version', version]), { code: 1, stderr: /in a terminal/ });
  }
});

t.test('a form that is given as a zod schema is a question like any other', async (t) => {
  t.match(await run(['call', url, 'ask-with-zod']), { code: 1, stderr: /Run the command in a terminal/ });
});

t.test("a tool's nested fields are shown, to a bound where the schema holds itself", async (t) => {
  const { stdout } = await run(['tools', url, 'plant']);
  t.match(stdout, /^ {2}tree +object\n {4}children +object\[\] +required\n {6}children/m);
  t.equal(stdout.match(/children/g).length, 3);
});
