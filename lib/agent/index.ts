/** From a host's config file to a model's tools. */
export { loadConfig, type ConfigInput, type LoadConfigOptions } from './config/load.ts';
