// undici has types for its main entry alone. Its version is pinned, because this path is not part of its API.

declare module 'undici/lib/dispatcher/pool.js' {
  export { Pool as default } from 'undici';
}
