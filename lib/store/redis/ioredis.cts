/**
 * Loads ioredis, on first use. This file is CommonJS because Node remembers a failed `import()` for good, and tries a
 * failed `require` again. Bundlers see the name, and the `try` tells them that it may be absent.
 */
const { closeSync, openSync } = require('node:fs') as typeof import('node:fs');
const { devNull } = require('node:os') as typeof import('node:os');

let ioredis: typeof import('ioredis') | undefined;

/** Undefined if it is not installed. */
function loadIoredis(): typeof ioredis {
  try {
    // Node also remembers a `package.json` that it could not open, so we first see that a file can be opened.
    if (!ioredis) closeSync(openSync(devNull, 'r'));
  } catch (error) {
    if (['EMFILE', 'ENFILE'].includes((error as NodeJS.ErrnoException).code!)) throw error;
  }
  try {
    return (ioredis ??= require('ioredis') as typeof import('ioredis'));
  } catch (error) {
    if (/['"]ioredis['"]/.test((error as Error).message)) return undefined;
    throw error;
  }
}

// @ts-expect-error: CommonJS has no typed export that is erasable.
export = loadIoredis;
