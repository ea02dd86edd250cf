/**
 * A mailbox in a folder, for one server.
 *
 *   agents/                  any process may change these
 *   mail.sqlite, and -wal    only the server that has locked the folder opens these
 */
import { mkdir } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { folderAgentStore } from '../../auth/index.ts';
import { memoryStore } from '../../store/memory.ts';
import type { Storage } from '../storage.ts';
import { lockFolder } from './lock.ts';
import { FolderMail } from './mail.ts';

export function defaultFolder(): string {
  const { XDG_DATA_HOME, LOCALAPPDATA } = process.env;
  const usual = process.platform === 'darwin' ? ['Library', 'Application Support'] : ['.local', 'share'];
  const data = XDG_DATA_HOME || (process.platform === 'win32' && LOCALAPPDATA) || join(homedir(), ...usual);
  return join(data, 'mcpwire', 'mailbox');
}

export function folderStorage(given: string): Storage {
  const folder = resolve(given);
  return {
    agents: folderAgentStore(join(folder, 'agents')),
    store: memoryStore(),

    async openMail(warn) {
      await mkdir(folder, { recursive: true, mode: 0o700 });
      const release = await lockFolder(folder);
      try {
        return new FolderMail(join(folder, 'mail.sqlite'), release, warn);
      } catch (error) {
        await release();
        throw error;
      }
    },

    async close() {},
  };
}
