/** What is true of each request that a client can send, one row per method. */
import type { Revision } from './revisions.ts';

export interface Method {
  /** The one era that has it; absent when both do. */
  readonly era?: Revision['era'];
  /** The server capability that it belongs to. */
  readonly capability?: 'tools' | 'resources' | 'prompts' | 'completions' | 'logging';
  /** Running it twice does no harm. */
  readonly repeatable?: true;
  /** It opens a connection, and is never cancelled. */
  readonly opening?: true;
  /** Its modern result carries `ttlMs` and `cacheScope`. */
  readonly cacheable?: true;
  /** The parameter that `Mcp-Name` repeats. With `name` or `uri`, the result may be `input_required`. */
  readonly named?: 'name' | 'uri' | 'taskId';
}

export const METHODS: ReadonlyMap<string, Method> = new Map<string, Method>([
  ['initialize', { era: 'legacy', opening: true }],
  ['ping', { era: 'legacy', repeatable: true }],
  ['logging/setLevel', { era: 'legacy', capability: 'logging', repeatable: true }],
  ['resources/subscribe', { era: 'legacy', capability: 'resources', repeatable: true }],
  ['resources/unsubscribe', { era: 'legacy', capability: 'resources', repeatable: true }],
  ['server/discover', { era: 'modern', opening: true, repeatable: true, cacheable: true }],
  ['subscriptions/listen', { era: 'modern', repeatable: true }],
  ['tools/list', { capability: 'tools', repeatable: true, cacheable: true }],
  ['tools/call', { capability: 'tools', named: 'name' }],
  ['resources/list', { capability: 'resources', repeatable: true, cacheable: true }],
  ['resources/templates/list', { capability: 'resources', repeatable: true, cacheable: true }],
  ['resources/read', { capability: 'resources', repeatable: true, cacheable: true, named: 'uri' }],
  ['prompts/list', { capability: 'prompts', repeatable: true, cacheable: true }],
  ['prompts/get', { capability: 'prompts', repeatable: true, named: 'name' }],
  ['completion/complete', { capability: 'completions', repeatable: true }],
  ['tasks/get', { repeatable: true, named: 'taskId' }],
  ['tasks/cancel', { repeatable: true, named: 'taskId' }],
  ['tasks/update', { era: 'modern', repeatable: true, named: 'taskId' }],
  ['tasks/result', { era: 'legacy', repeatable: true }],
  ['tasks/list', { era: 'legacy', repeatable: true }],
]);
