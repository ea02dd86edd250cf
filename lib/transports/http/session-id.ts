/** uuid is loaded through this file, so that a bundler keeps only the one function. */
export { v4 } from 'uuid';
