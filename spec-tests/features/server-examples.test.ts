import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import t from 'tap';
import { connect } from 'mcpwire';
import { Inbox } from '../../fixtures/server/raw.js';

async function keepsNotes(t, target) {
  await using mcp = await connect(target, { onElicit: () => ({ action: 'accept', content: {} }) });
  const uri = 'notes://note/caf%C3%A9';
  await mcp.callTool('add_note', { title: 'café', text: 'At ten' });
  t.match(await mcp.readResource(uri), { contents: [{ text: 'At ten' }] }, mcp.transport);
  t.match(await mcp.callTool('delete_note', { title: 'café' }), { content: [{ text: 'Deleted café.' }] });
  await t.rejects(mcp.readResource(uri), /not found/);
}

t.test('the notes example serves stdio when it is run', (t) =>
  keepsNotes(t, { command: process.execPath, args: ['docs/examples/notes-server.js'] }),
);

t.test('the HTTP example serves each URL that it prints, and exits 0 on SIGTERM', async (t) => {
  const child = spawn(process.execPath, ['docs/examples/notes-http.js'], { stdio: ['ignore', 'pipe', 'inherit'] });
  t.teardown(() => child.kill());
  const lines = new Inbox();
  createInterface(child.stdout).on('line', lines.push);
  for (let count = 0; count < 3; count++) await keepsNotes(t, (await lines.next()).split(' ').at(-1));
  child.kill('SIGTERM');
  t.strictSame(await once(child, 'exit'), [0, null]);
});
