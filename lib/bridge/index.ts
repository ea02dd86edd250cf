/** `mcpwire/bridge`: serve any server, or several as one, on any transport and to clients of either era. */
export { createBridge, type Bridge } from './bridge.ts';
export type { BridgeOptions } from './options.ts';
