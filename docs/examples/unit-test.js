// A server's unit test, with no socket and no child process.
//
//   node --test docs/examples/unit-test.js
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { connect } from 'mcpwire';
import { inMemory } from 'mcpwire/server';
import { createReportServer } from './tenant-plans.js';

test('reports are deleted only with consent', async (t) => {
  const reports = new Map([['May', 'Sales grew.']]);
  const server = createReportServer(new Map([['acme', { plan: 'pro', reports }]]));
  const actions = ['decline', 'accept'];
  const mcp = await connect(inMemory(server, { principal: { id: 'acme', scopes: [] } }), {
    onElicit: () => ({ action: actions.shift(), content: {} }),
  });
  t.after(() => mcp.close());

  await mcp.callTool('delete_reports');
  assert.equal(reports.size, 1);
  await mcp.callTool('delete_reports');
  assert.equal(reports.size, 0);
});
