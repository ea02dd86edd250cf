// Preloaded into a program that is not ours to change: it gives its usage over IPC when asked.
import { usage } from './load.js';

process.on('message', (collect) => process.send(usage(collect)));
process.channel.unref();
