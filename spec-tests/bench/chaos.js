// The full chaos run: node spec-tests/bench/chaos.js [seed]. Exits 1 if any promise of the client was broken.
import { NETWORK_CASES, overNetwork, overStdio } from '../../fixtures/chaos/run.js';

const [CALLS, CUTS, KILLS] = [100_000, 1000, 100];
const seed = Number(process.argv[2] ?? 1);
const share = { calls: Math.ceil(CALLS / NETWORK_CASES.length), cuts: Math.ceil(CUTS / NETWORK_CASES.length) };

const rows = await Promise.all([
  ...NETWORK_CASES.map(async (where, index) => ({
    ...where,
    ...(await overNetwork(where, { ...share, seed: seed + index })),
  })),
  ...['2025-11-25', '2026-07-28'].map(async (revision) => ({
    transport: 'stdio',
    revision,
    ...(await overStdio({ revision }, { kills: KILLS / 2, seed })),
  })),
]);

console.table(rows.map((row) => ({ ...row, faults: row.faults.length })));
const faults = rows.flatMap(({ transport, revision, faults }) =>
  faults.map((fault) => `${transport} ${revision}: ${fault}`),
);
for (const fault of faults.slice(0, 20)) console.error(fault);
process.exitCode = faults.length === 0 ? 0 : 1;
