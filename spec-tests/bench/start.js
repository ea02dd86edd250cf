// A stdio server, from its start to its first result.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { open } from './floor-client.js';
import { echo } from './load.js';

export async function startToFirstResult({ subject, tools }) {
  const file = subject.startsWith('SDK') ? '../../fixtures/peers/bench-start.js' : `start/${subject}.js`;
  const args = [fileURLToPath(new URL(file, import.meta.url)), tools, subject];
  const start = performance.now();
  const child = spawn(process.execPath, args, { stdio: ['pipe', 'pipe', 'inherit'] });
  await echo(await open('stdio', child));
  const value = performance.now() - start;
  child.kill();
  await once(child, 'exit');
  return { value };
}
