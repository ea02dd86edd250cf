import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { agentTokens, folderAgentStore } from 'mcpwire/auth';
import t from 'tap';
import { memoryAgentStore } from '../../build/auth/verifiers/agent-store.js';

function open(t, store) {
  const agents = agentTokens({ store });
  // The folder's watcher holds no process open, and here nothing else does.
  const alive = setInterval(() => {}, 1000);
  t.teardown(() => (agents.close(), clearInterval(alive)));
  return agents;
}

async function elsewhere(...args) {
  const { stdout } = await promisify(execFile)(process.execPath, ['fixtures/authorization/agents.js', ...args]);
  return JSON.parse(stdout);
}

const aborted = (signal) => signal.aborted || once(signal, 'abort');

/** Returns the function that moves the clock. Timers still run, but find nothing old enough to read again. */
function stopClock(t) {
  let now = performance.now();
  t.capture(performance, 'now', () => now);
  return (ms) => (now += ms);
}

const filesIn = (folder) => readdirSync(folder).map((name) => join(folder, name));

t.test('an agent can be issued, listed and revoked alone, in memory and in a folder', async (t) => {
  for (const store of [undefined, folderAgentStore(join(t.testdir(), 'new', 'agents'))]) {
    const agents = open(t, store);
    t.strictSame(await agents.list(), []);
    const bob = await agents.issue('bob');
    const ann = await agents.issue('ann_1.x', { scopes: ['read'] });
    t.strictSame(await agents.list(), ['ann_1.x', 'bob']);
    t.strictSame(Object.keys(await agents.get('ann_1.x')), ['name', 'scopes', 'issuedAt']);
    const [annAs, bobAs] = [await agents.verify(ann), await agents.verify(bob)];
    t.hasStrict(annAs, { id: 'ann_1.x', scopes: ['read'] });

    t.equal(await agents.revoke('ann_1.x'), true);
    t.strictSame([annAs.revoked.aborted, bobAs.revoked.aborted], [true, false]);
    await t.rejects(agents.verify(ann), { code: 'UNAUTHORIZED', message: /revoked.*new one/ });
    t.equal((await agents.verify(bob)).id, 'bob');
    t.strictSame([await agents.revoke('ann_1.x'), await agents.get('ann_1.x')], [false, undefined]);

    const again = await agents.issue('ann_1.x');
    t.equal((await agents.verify(again)).revoked.aborted, false);
    await t.rejects(agents.verify(ann), { code: 'UNAUTHORIZED' });
  }
});

t.test('a forged, borrowed or expired agent token is refused with the cause', async (t) => {
  const agents = open(t, undefined);
  const ann = await agents.issue('ann');
  await agents.issue('bob');
  await t.rejects(agents.verify(ann.replace('ann', 'bob')), { code: 'UNAUTHORIZED', message: /never issued/ });
  await t.rejects(agents.verify(`mcpwire_ann_${'0'.repeat(64)}`), { message: /never issued/ });
  await t.rejects(agents.verify('something else'), { message: /not an agent token/ });

  const expiresAt = Date.now() + 60_000;
  const brief = await agents.issue('brief', { expiresAt });
  t.equal((await agents.verify(brief)).expiresAt, expiresAt);
  t.capture(Date, 'now', () => expiresAt);
  await t.rejects(agents.verify(brief), { code: 'UNAUTHORIZED', message: /expired/ });
});

t.test('a name that is taken or unfit is refused, and the first token stands', async (t) => {
  const agents = open(t, folderAgentStore(t.testdir()));
  const first = await agents.issue('ann');
  await t.rejects(agents.issue('ann'), { code: 'INVALID_ARGUMENT', message: /exists.*revoke/ });
  for (const name of ['', '../ann', 'two words', 'x'.repeat(65), 'ann\n']) {
    await t.rejects(agents.issue(name), { message: /1 to 64/ });
    t.equal(await agents.get(name), undefined);
  }
  await t.rejects(agents.issue('bob', { expiresAt: Date.now() / 1000 + 60 }), { message: /milliseconds/ });
  await t.rejects(agents.issue('bob', { scopes: ['a b'] }), { message: /scopes/ });
  await agents.issue('Ann');
  t.equal((await agents.verify(first)).id, 'ann');
});

t.test('the folder holds only hashes, and only its owner can read them', async (t) => {
  const folder = join(t.testdir(), 'agents');
  const token = await open(t, folderAgentStore(folder)).issue('ann');
  const [file, ...others] = filesIn(join(folder, 'active'));
  t.strictSame(others, []);
  t.notMatch(readFileSync(file, 'utf8'), token.slice(-32));
  t.strictSame([statSync(folder).mode & 0o777, statSync(file).mode & 0o777], [0o700, 0o600]);
});

t.test('of several processes that issue one name at once, one gets a token', async (t) => {
  const folder = t.testdir();
  const names = Array.from({ length: 20 }, (_, index) => `agent-${index}`);
  const runs = await Promise.all([1, 2, 3].map(() => elsewhere(folder, 'issue', ...names)));
  const agents = open(t, folderAgentStore(folder));
  const principals = await Promise.all(runs.flat().filter(Boolean).map(agents.verify));
  t.strictSame(principals.map(({ id }) => id).sort(), names.toSorted());
});

t.test('a revocation by another process reaches every verifier on the folder, and no other agent', async (t) => {
  const folder = t.testdir();
  const replicas = [open(t, folderAgentStore(folder)), open(t, folderAgentStore(folder))];
  const [ann, bob] = await elsewhere(folder, 'issue', 'ann', 'bob');
  const anns = await Promise.all(replicas.map((replica) => replica.verify(ann)));
  const bobs = await Promise.all(replicas.map((replica) => replica.verify(bob)));

  t.strictSame(await elsewhere(folder, 'revoke', 'ann'), [true]);
  await Promise.all(anns.map(({ revoked }) => aborted(revoked)));
  for (const replica of replicas) await t.rejects(replica.verify(ann), { code: 'UNAUTHORIZED' });
  t.notOk(bobs.some(({ revoked }) => revoked.aborted));

  // The watchers are still at it.
  await elsewhere(folder, 'revoke', 'bob');
  await Promise.all(bobs.map(({ revoked }) => aborted(revoked)));
});

t.test('a token that replaces another works at once, and ends the old one', async (t) => {
  const store = { ...memoryAgentStore(), watch: () => () => {} };
  const [server, operator] = [open(t, store), open(t, store)];
  const old = await server.verify(await operator.issue('ann'));
  await operator.revoke('ann');
  t.equal((await server.verify(await operator.issue('ann'))).id, 'ann');
  t.ok(old.revoked.aborted);
});

t.test('verifying an agent that was just confirmed does not touch the store', async (t) => {
  stopClock(t);
  const store = memoryAgentStore();
  const reads = t.capture(store, 'get', store.get);
  const agents = open(t, store);
  const token = await agents.issue('ann');
  await Promise.all([agents.verify(token), agents.verify(token)]);
  for (let count = 0; count < 100; count++) await agents.verify(token);
  t.equal(reads().length, 1);
});

t.test('a token is refused a second after the store lost its record, though the store reported nothing', async (t) => {
  const advance = stopClock(t);
  const store = { ...memoryAgentStore(), watch: () => () => {} };
  const [server, operator] = [open(t, store), open(t, store)];
  const [ann, bob] = [await operator.issue('ann'), await operator.issue('bob')];
  await Promise.all([ann, bob].map(server.verify));
  await Promise.all(['ann', 'bob'].map(store.remove));
  await operator.issue('bob');
  advance(1000);
  t.equal(await server.get('ann'), undefined);
  for (const token of [ann, bob]) await t.rejects(server.verify(token), { code: 'UNAUTHORIZED' });
});

t.test('a read that hangs confirms no token, for a request that comes more than a second into it', async (t) => {
  const advance = stopClock(t);
  const store = memoryAgentStore();
  let release;
  const held = new Promise((resolve) => (release = resolve));
  let begin;
  const begun = new Promise((resolve) => (begin = resolve));
  const get = (name) => store.get(name).then((record) => (begin(), held.then(() => record)));
  const agents = open(t, { ...store, get, watch: () => () => {} });
  const token = await agents.issue('ann');
  const early = agents.verify(token);
  await begun;
  await store.remove('ann');
  advance(1000);
  const late = agents.verify(token);
  await new Promise(setImmediate);
  release();
  t.equal((await early).id, 'ann');
  await t.rejects(late, { code: 'UNAUTHORIZED' });
});

t.test('the streams of an agent end when its file, or the whole folder, is deleted by hand', async (t) => {
  const folder = join(t.testdir(), 'agents');
  const agents = open(t, folderAgentStore(folder));
  const ann = await agents.verify(await agents.issue('ann'));
  const [file] = filesIn(join(folder, 'active'));
  const bob = await agents.verify(await agents.issue('bob'));
  rmSync(file);
  await aborted(ann.revoked);
  t.notOk(bob.revoked.aborted);
  rmSync(folder, { recursive: true });
  await aborted(bob.revoked);
});

t.test('when a store has lost thousands of agents, all their streams end in one turn of the timer', async (t) => {
  let store = memoryAgentStore();
  const agents = open(t, { ...store, get: (name) => store.get(name) });
  const principals = [];
  for (let count = 0; count < 3000; count++) principals.push(await agents.verify(await agents.issue(`a${count}`)));
  const advance = stopClock(t);
  store = memoryAgentStore();
  advance(1000);
  await Promise.race(principals.map(({ revoked }) => aborted(revoked)));
  await new Promise(setImmediate);
  t.equal(principals.filter(({ revoked }) => !revoked.aborted).length, 0);
});

t.test('a store whose watch rejects, or fails to stop, does not crash the process', async (t) => {
  const failing = () => Promise.reject(new Error('down'));
  for (const watch of [failing, () => failing]) {
    const agents = agentTokens({ store: { ...memoryAgentStore(), watch } });
    t.equal((await agents.verify(await agents.issue('ann'))).id, 'ann');
    agents.close();
    await new Promise(setImmediate);
  }
});

t.test('a revocation that overtakes the first read of an agent is not lost', async (t) => {
  const store = memoryAgentStore();
  const get = async (name) => {
    const record = await store.get(name);
    await store.remove(name);
    return record;
  };
  const agents = open(t, { ...store, get });
  await t.rejects(agents.verify(await agents.issue('ann')), { code: 'UNAUTHORIZED' });
});

t.test('while the store is down no token passes, and what was revoked meanwhile ends when it is back', async (t) => {
  const store = memoryAgentStore();
  let down = false;
  let missed;
  const agents = open(t, {
    ...store,
    get: (name) => (down ? Promise.reject(new Error('down')) : store.get(name)),
    watch: (onRemoved) => ((missed = onRemoved), () => {}),
  });
  const [ann, bob] = [await agents.issue('ann'), await agents.issue('bob')];
  const [annAs, bobAs] = [await agents.verify(ann), await agents.verify(bob)];

  down = true;
  missed();
  await t.rejects(agents.verify(bob), { message: 'down' });
  await store.remove('ann');
  down = false;
  missed();
  await aborted(annAs.revoked);
  t.equal(await agents.verify(bob), bobAs);
  t.notOk(bobAs.revoked.aborted);
});

t.test("a damaged agent's file fails that agent alone, and can be revoked", async (t) => {
  const folder = t.testdir();
  const agents = open(t, folderAgentStore(folder));
  const ann = await agents.issue('ann');
  const [file] = filesIn(join(folder, 'active'));
  const bob = await agents.issue('bob');
  writeFileSync(join(folder, 'active', '.left-by-a-crash.draft'), '{"ver');

  writeFileSync(file, '{"version":2}');
  await t.rejects(agents.verify(ann), { code: 'STORE_FAILED', message: /version 2.*Upgrade/ });
  writeFileSync(file, '{"version":1,"name":"ann"}');
  await t.rejects(agents.verify(ann), { code: 'STORE_FAILED', message: /is damaged.*Revoke "ann"/ });
  t.equal((await agents.verify(bob)).id, 'bob');
  t.equal(await agents.revoke('ann'), true);
  t.strictSame(await agents.list(), ['bob']);
});

t.test('version 1 of the agents folder opens, and its old notices are cleared away', async (t) => {
  const folder = t.testdir();
  cpSync('fixtures/samples/agents-v1', folder, { recursive: true });
  const tokens = JSON.parse(readFileSync('fixtures/samples/agents-v1.tokens.json', 'utf8'));
  const agents = open(t, folderAgentStore(folder));
  t.strictSame(await agents.list(), ['Night-shift.2', 'planner']);
  t.hasStrict(await agents.verify(tokens.planner), {
    scopes: ['mail:read', 'mail:send'],
    expiresAt: Date.UTC(2200, 0),
  });
  t.equal((await agents.verify(tokens['Night-shift.2'])).id, 'Night-shift.2');
  await t.rejects(agents.verify(tokens.retired), { code: 'UNAUTHORIZED' });

  const [notice] = filesIn(join(folder, 'revoked'));
  t.capture(Date, 'now', () => Date.UTC(2100, 0));
  while (existsSync(notice)) await sleep(50);
  t.equal((await agents.verify(tokens.planner)).revoked.aborted, false);
});
