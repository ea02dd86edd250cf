/** From a host's config file to a model's tools. Built on the public client alone, as a user could have built it. */
export { loadConfig, type ConfigInput, type LoadConfigOptions } from './config/load.ts';
export type { ServerStatus } from './member.ts';
export type { NamedTool } from './names.ts';
export { connectAll, type ConnectAllOptions, type Toolset } from './toolset.ts';
