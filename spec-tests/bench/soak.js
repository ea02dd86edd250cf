// Good callers beside badly behaved ones, under 256 MB heaps. Exits 1 if a process dies, if its memory does not level
// off, or if a good caller has a failure.
//   node spec-tests/bench/soak.js [seconds, 300] [seed, 1]
import { soak } from '../../fixtures/soak/run.js';

const [seconds = 300, seed = 1] = process.argv.slice(2).map(Number);
const ROUNDS = 5;
const REST_MS = 4000;
/** Level: the last round leaves no more than either of the two before it, give or take this. */
const LEVEL = { share: 1.05, MB: 3 };

setTimeout(() => (console.error('The soak did not end by itself.'), process.exit(1)), seconds * 2000 + 300_000).unref();
const roundMs = (seconds * 1000) / ROUNDS - REST_MS;
const outcomes = await soak({ seed, rounds: ROUNDS, roundMs, restMs: REST_MS, scale: 1, timeoutMs: 60_000 });

let failed = false;
for (const { name, acts, failures, complaints, ...figures } of outcomes) {
  const { died, atRestMB } = figures;
  const level = atRestMB.at(-1) <= Math.max(...atRestMB.slice(-3, -1)) * LEVEL.share + LEVEL.MB;
  const badActs = Object.values(acts).reduce((sum, count) => sum + count, 0);
  console.log(`${name}:`, JSON.stringify({ ...figures, level, badActs, failures: failures.length }));
  for (const line of [...new Set(failures), ...complaints].slice(0, 20)) console.log(`  ${line}`);
  failed ||= died || !level || failures.length > 0;
}
process.exit(failed ? 1 : 0);
