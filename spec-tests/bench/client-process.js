// One client in a process of its own, doing one job: client-process.js JSON. It reports over IPC.
import { echo, keepCalling, measure, usage } from './load.js';

const { subject, wire, target, job, ...settings } = JSON.parse(process.argv[2]);

async function open() {
  if (subject === 'floor') return (await import('./floor-client.js')).open(wire, target);
  if (subject !== 'mcpwire')
    return (await import('../../fixtures/peers/bench-clients.js')).clients[subject](wire, target);
  const mcp = await (await import('mcpwire')).connect(target);
  return { list: () => mcp.listTools(), call: (name, args) => mcp.callTool(name, args), close: () => mcp.close() };
}

const JOBS = {
  echo: (client) => measure(client, usage, settings),

  async start(client) {
    await echo(client);
    return { value: performance.now() };
  },

  async big(client) {
    await client.list();
    const start = performance.now();
    const { content } = await client.call('big', { bytes: settings.bytes });
    const value = performance.now() - start;
    if (content[0].text.length !== settings.bytes) throw new Error('The result was cut short.');
    return { value };
  },

  /** One tenth of a long run each time that it is asked, with the heap after it. */
  async soak(client) {
    for (let part = 0; part < 10; part++) {
      let left = settings.calls / 10;
      await keepCalling(client, () => left-- > 0);
      if (part === 9) return usage(true);
      process.send(usage(true));
      await new Promise((resolve) => process.once('message', resolve));
    }
  },
};

const client = await open();
process.send(await JOBS[job](client));
await client.close();
process.exit();
