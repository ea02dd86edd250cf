// The example of docs/transports/custom.md, against a stdio server behind a loopback socket.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import t from 'tap';
import { connect, McpwireError } from 'mcpwire';
import { socketTransport } from '../../docs/examples/socket-transport.js';
import { answer, open } from '../../fixtures/scripted/index.js';
import { SUBJECT } from '../../fixtures/server/subject.js';

async function behindSocket(t, onSocket) {
  const server = createServer((socket) => onSocket(socket.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => void server.close());
  const address = { host: '127.0.0.1', port: server.address().port };
  return { server, target: () => socketTransport(address) };
}

for (const protocolVersion of ['2025-11-25', '2026-07-28']) {
  t.test(
    `a custom transport carries calls, questions and cancellations, and is reconnected: ${protocolVersion}`,
    async (t) => {
      const sockets = [];
      const { target } = await behindSocket(t, (socket) => {
        const child = spawn(process.execPath, [SUBJECT], { stdio: ['pipe', 'pipe', 'inherit'] });
        socket.on('close', () => child.kill()).pipe(child.stdin.on('error', () => {}));
        sockets.push(child.stdout.pipe(socket));
      });
      const onElicit = () => ({ action: 'accept', content: { answer: 'Ada' } });
      const mcp = await open(t, target, { protocolVersion, onElicit });
      t.strictSame([mcp.transport, await mcp.echo('one\ntwo')], ['custom', 'one\ntwo']);
      t.match(await mcp.callTool('ask'), { content: [{ text: 'Hello, Ada' }] });

      const controller = new AbortController();
      const options = { signal: controller.signal, onProgress: () => controller.abort() };
      await t.rejects(mcp.callTool('wait', { key: 'k', announce: true }, options), { code: 'ABORTED' });
      await t.resolves(mcp.callTool('wait', { key: 'k:aborted' }), 'the server heard of it');

      const cut = mcp.callTool('wait', { key: 'never', announce: true }, { onProgress: () => sockets[0].destroy() });
      await t.rejects(cut, { code: 'CONNECTION_LOST', outcome: 'unknown' });
      t.strictSame([await mcp.echo(), sockets.length], ['hi', 2]);
    },
  );
}

t.test("a custom transport's own failure is the cause that connect gives", async (t) => {
  const { server, target } = await behindSocket(t, (socket) => socket.resume().write('220 mail ready\n'));
  await t.rejects(connect(target), { message: /JSON/ });
  await once(server.close(), 'close');
  await t.rejects(connect(target), { message: /ECONNREFUSED/ });
});

t.test('a request that a custom transport fails alone is sent again only if it was unsent', async (t) => {
  for (const [outcome, expected] of [
    ['unsent', 'hi'],
    ['unknown', 'unknown'],
  ]) {
    let calls = 0;
    const mcp = await open(t, () => {
      let receive, end;
      const transport = {
        run: (given) => new Promise((resolve) => ([receive, end] = [given, resolve])),
        call(request, exchange) {
          const fails = request.method === 'tools/call' && ++calls === 1;
          if (fails) exchange.fail(new McpwireError('CONNECTION_LOST', 'The queue is down.', { outcome }));
          else receive(answer(request), { route: transport });
          return () => {};
        },
        notify: async () => {},
        close: async () => end(),
      };
      return transport;
    });
    t.strictSame([await mcp.echo().catch((error) => error.outcome), await mcp.echo()], [expected, 'hi']);
  }
});
