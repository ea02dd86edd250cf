// Keeps echo calls in flight, and measures what they cost the process under test.
const IN_FLIGHT = 32;
const MESSAGE = 'The quick brown fox jumps over the lazy dog.';

export async function echo(client) {
  const result = await client.call('echo', { message: MESSAGE });
  if (result?.content[0].text !== MESSAGE) throw new Error(`Not an echo: ${JSON.stringify(result)}`);
}

export function keepCalling(client, more, onLatency) {
  async function caller() {
    for (let turn = 0; more(); turn++) {
      // Only some calls are timed, since reading the clock is itself a cost at these speeds.
      const start = onLatency && turn % 8 === 0 && performance.now();
      await echo(client);
      if (start) onLatency(performance.now() - start);
    }
  }
  return Promise.all(Array.from({ length: IN_FLIGHT }, caller));
}

/** This process's CPU time and memory. With `collect`, after a full garbage collection. */
export function usage(collect) {
  const { user, system } = process.cpuUsage();
  if (collect) globalThis.gc();
  const { rss, heapUsed, external } = process.memoryUsage();
  return { cpuUs: user + system, rss, heap: heapUsed + external };
}

/** `usageOfSubject` reports on whichever process is being measured. */
export async function measure(client, usageOfSubject, { warmUpMs, measureMs }) {
  const latencies = [];
  let [calls, running] = [0, true];
  const calling = keepCalling(
    client,
    () => running && ++calls,
    (ms) => latencies.push(ms),
  );
  const sampleAfter = async (ms) => {
    await Promise.race([calling, new Promise((resolve) => setTimeout(resolve, ms))]);
    return { ...(await usageOfSubject()), calls, timed: latencies.length, at: performance.now() };
  };
  const start = await sampleAfter(warmUpMs);
  const end = await sampleAfter(measureMs);
  running = false;
  await calling;

  const sorted = latencies.slice(start.timed, end.timed).sort((a, b) => a - b);
  const made = end.calls - start.calls;
  return {
    value: (end.cpuUs - start.cpuUs) / made,
    perSecond: (made / (end.at - start.at)) * 1000,
    p50Ms: sorted[Math.floor(sorted.length * 0.5)],
    p99Ms: sorted[Math.floor(sorted.length * 0.99)],
    rssMb: end.rss / 2 ** 20,
  };
}
