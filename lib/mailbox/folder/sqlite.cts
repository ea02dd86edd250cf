/** Loads SQLite. This file is CommonJS because Node remembers a failed `import()` for good, and not a failed `require`. */

// @ts-expect-error: CommonJS has no typed export that is erasable.
export = () => require('node-sqlite3-wasm') as typeof import('node-sqlite3-wasm');
