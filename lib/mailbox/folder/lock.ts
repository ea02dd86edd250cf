/**
 * Locks a folder for one server, in a way that needs no cleaning up after `kill -9`.
 *
 * A process id cannot say whether the last server is still running: ids are reused, and each container has its own. A
 * socket can, because the kernel closes it when its process dies. So a server listens on a socket of its own in the
 * folder, and then tries every other one there. If none accepts a connection, it has the lock.
 *
 * Each listens before it looks, so two that start together cannot both miss the other. If both see the other, both
 * release their sockets and try again.
 */
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { readdir, realpath, rm } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import type { Server } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

const SOCKET = /^server\.(\d+)\.[0-9a-f]+\.sock$/;
const ATTEMPTS = 6;
/** Longer addresses are silently cut short: at 104 bytes on macOS, and 108 on Linux. */
const MAX_ADDRESS_BYTES = 100;

export type Release = () => Promise<void>;

export async function lockFolder(folder: string): Promise<Release> {
  if (process.platform === 'win32') return lockByPipe(folder);
  for (let attempt = 1; ; attempt++) {
    const name = `server.${process.pid}.${randomBytes(4).toString('hex')}.sock`;
    const socket = await atAddress(folder, name, listenAt);
    const release = (): Promise<void> => {
      socket.close();
      return rm(join(folder, name), { force: true });
    };
    const otherPid = await findOtherServer(folder, name);
    // A server that tried our socket between our bind and our listen has removed it as stale, so check that it exists.
    if (!otherPid && existsSync(join(folder, name))) return release;
    await release();
    if (attempt === ATTEMPTS) throw inUse(folder, otherPid);
    await sleep(Math.random() * 100);
  }
}

/** Returns the process id of another running server, and removes the sockets of servers that have stopped. */
async function findOtherServer(folder: string, ours: string): Promise<string | undefined> {
  for (const name of await readdir(folder)) {
    const pid = SOCKET.exec(name)?.[1];
    if (pid === undefined || name === ours) continue;
    if (await atAddress(folder, name, isListening)) return pid;
    await rm(join(folder, name), { force: true });
  }
  return undefined;
}

async function listenAt(address: string): Promise<Server> {
  const socket = createServer((caller) => caller.destroy());
  await once(socket.listen(address).unref(), 'listening');
  return socket;
}

/** Any other error counts as listening: a server that is paused, or is another user's, still has the database open. */
async function isListening(address: string): Promise<boolean> {
  const probe = connect(address);
  try {
    await once(probe, 'connect');
    return true;
  } catch (error) {
    return !['ECONNREFUSED', 'ENOENT', 'ENOTSOCK'].includes((error as NodeJS.ErrnoException).code ?? '');
  } finally {
    probe.destroy();
  }
}

/** A socket whose path is too long is reached by a relative path. Node binds and connects before `use` first awaits. */
function atAddress<T>(folder: string, name: string, use: (address: string) => T): T {
  const address = join(folder, name);
  if (Buffer.byteLength(address) <= MAX_ADDRESS_BYTES) return use(address);
  const before = process.cwd();
  process.chdir(folder);
  try {
    return use(name);
  } finally {
    process.chdir(before);
  }
}

/** On Windows a pipe is not a file, has one owner, and goes when that process does. */
async function lockByPipe(folder: string): Promise<Release> {
  const path = (await realpath(folder)).toLowerCase();
  const name = createHash('sha256').update(path).digest('hex');
  const pipe = await listenAt(`\\\\.\\pipe\\mcpwire-mailbox-${name}`).catch((error: NodeJS.ErrnoException) => {
    throw error.code === 'EADDRINUSE' ? inUse(folder, undefined) : error;
  });
  return async () => void pipe.close();
}

function inUse(folder: string, pid: string | undefined): Error {
  return new Error(
    `${folder} is in use: another mailbox server${pid ? ` (process ${pid})` : ''} is already running on it. ` +
      'Stop that one, or use another --data folder. Replicas share their mail through --redis.',
  );
}
