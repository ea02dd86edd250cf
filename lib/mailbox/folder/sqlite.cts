/** Gives SQLite, which is loaded on first use. */
const { lazily } = require('../../platform/node-lazily.cjs') as typeof import('../../platform/node-lazily.cts');

// @ts-expect-error: CommonJS has no typed export that is erasable.
export = lazily(() => require('node-sqlite3-wasm') as typeof import('node-sqlite3-wasm'));
