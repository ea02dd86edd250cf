// 10,000 messages across repeated kill -9, in a folder and on two replicas over Redis. Exits 1 on any fault.
//   node spec-tests/bench/mailbox-kill.js
import { killRun } from '../../fixtures/mailbox/kill-run.js';
import { scratchFolder } from '../../fixtures/mailbox/run.js';
import { DURABLE, redisMissing, startRedis } from '../../fixtures/redis.js';

async function report(label, where, replicas) {
  const { faults, ...figures } = await killRun(where, { replicas, messages: 10_000, kills: 25 });
  console.log(label, JSON.stringify({ ...figures, faults: faults.length }));
  for (const fault of faults.slice(0, 20)) console.log(`  ${fault}`);
  if (faults.length > 0) process.exitCode = 1;
}

await report('SQLite:', ['--data', scratchFolder()], 1);
if (redisMissing) throw new Error(redisMissing);
const redis = await startRedis(DURABLE);
await report('Two replicas over Redis:', ['--redis', redis.url], 2).finally(redis.close);
