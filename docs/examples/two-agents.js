// Two agents in conversation through a mailbox. One gives sums to work out; the other answers in its own time.
//   export PLANNER_TOKEN=$(mcpwire mailbox add planner) SOLVER_TOKEN=$(mcpwire mailbox add solver)
//   mcpwire mailbox &
//   node two-agents.js http://127.0.0.1:8725/mcp
// They share a process only to keep the example in one file.
import { randomUUID } from 'node:crypto';
import { connect } from 'mcpwire';

const [url] = process.argv.slice(2);
const { PLANNER_TOKEN, SOLVER_TOKEN } = process.env;
if (!url || !PLANNER_TOKEN || !SOLVER_TOKEN) throw new Error("Set both tokens, and give the mailbox's URL.");

async function plan(mcp) {
  let total = 1;
  for (const next of [2, 3, 4]) {
    const body = `${total} + ${next}`;
    const { id } = await call(mcp, 'send_message', { to: 'solver', body, key: randomUUID() });
    console.log(`planner: ${body}`);
    for await (const message of inbox(mcp)) {
      await call(mcp, 'ack_messages', { ids: [message.id] });
      if (message.replyTo !== id) continue;
      console.log(`${message.from}: ${message.body}`);
      total = Number(message.body);
      break;
    }
  }
  await call(mcp, 'send_message', { to: 'solver', body: 'done', key: randomUUID() });
}

async function solve(mcp) {
  for await (const { id, from, body } of inbox(mcp)) {
    if (body !== 'done') {
      const sum = body.split('+').reduce((total, term) => total + Number(term), 0);
      // Reply first, acknowledge last. After a crash in between, the question comes again, and the key, made from its
      // id, keeps the second reply from being delivered.
      await call(mcp, 'send_message', { to: from, body: String(sum), replyTo: id, key: `reply-to-${id}` });
    }
    await call(mcp, 'ack_messages', { ids: [id] });
    if (body === 'done') return;
  }
}

/** An agent's messages, oldest first, waiting whenever there are none. */
async function* inbox(mcp) {
  for (;;) yield* (await call(mcp, 'fetch_messages', { waitMs: 30_000 })).messages;
}

/** Every send here has a key, so every call is safe to repeat if the connection breaks under it. */
async function call(mcp, tool, args) {
  const result = await mcp.callTool(tool, args, { idempotent: true });
  if (result.isError) throw new Error(result.content[0].text);
  return result.structuredContent;
}

const planner = await connect(url, { auth: PLANNER_TOKEN });
const solver = await connect(url, { auth: SOLVER_TOKEN });
try {
  await Promise.all([plan(planner), solve(solver)]);
} finally {
  await Promise.all([planner.close(), solver.close()]);
}
