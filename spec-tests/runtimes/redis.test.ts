// `mcpwire/redis` in a bundle that runs with no node_modules: with ioredis inside it, and from a project that has none.
import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { redisMissing, startRedis } from '../../fixtures/redis.js';
import { BUNDLERS, run } from '../../fixtures/runtimes/project.js';
import { temporaryFolder } from '../../fixtures/scripted/index.js';

const MAIN = `
import { redisStore } from 'mcpwire/redis';
try {
  const store = redisStore({ url: process.argv[2] });
  const release = store.use();
  store.sealingKey().then(({ length }) => console.log(length)).finally(release);
} catch (error) {
  console.log(error.message);
}`;

for (const [command, file] of BUNDLERS.filter(([command]) => command.startsWith('esbuild'))) {
  t.test(file, { skip: redisMissing }, async (t) => {
    const redis = await startRedis();
    t.teardown(redis.close);
    const project = temporaryFolder(t);
    for (const part of ['package.json', 'dist']) {
      cpSync(part, join(project, 'node_modules/mcpwire', part), { recursive: true });
    }
    writeFileSync(join(project, 'main.js'), MAIN);
    async function bundleAndRun(NODE_PATH) {
      await run(project, ['sh', '-c', command], { NODE_PATH });
      return run(project, [process.execPath, file, redis.url], { NODE_PATH: '' });
    }
    t.match(await bundleAndRun(''), 'npm install ioredis');
    t.equal(await bundleAndRun(join(process.cwd(), 'node_modules')), '32\n');
  });
}
