/** A caller's options, checked and with their defaults filled in. */
import { McpwireError } from '../jsonrpc/errors.ts';
import { DEFAULT_DELAYS, type Delays } from '../protocol/backoff.ts';
import { findRevision, VERSIONS, type Revision } from '../protocol/revisions.ts';
import { MCPWIRE } from '../version.ts';
import type { ConnectOptions } from './options.ts';

type Defaulted = 'timeoutMs' | 'maxTotalMs' | 'connectTimeoutMs' | 'heartbeatMs' | 'maxMessageBytes' | 'clientInfo';

export interface Settings extends Omit<ConnectOptions, Defaulted>, Required<Pick<ConnectOptions, Defaulted>> {
  pinnedRevision: Revision | undefined;
  /** Undefined when the client must not reconnect. */
  backoff: (Delays & { maxAttempts: number | undefined }) | undefined;
}

export function settingsFrom(options: ConnectOptions): Settings {
  const { protocolVersion, reconnect = true } = options;
  const pinnedRevision = findRevision(protocolVersion);
  if (protocolVersion !== undefined && !pinnedRevision) {
    throw new McpwireError('INVALID_ARGUMENT', `protocolVersion must be one of ${VERSIONS.join(', ')}.`);
  }
  const backoff = typeof reconnect === 'object' ? reconnect : {};
  return {
    ...options,
    pinnedRevision,
    clientInfo: options.clientInfo ?? MCPWIRE,
    timeoutMs: positive('timeoutMs', options.timeoutMs) ?? 60_000,
    maxTotalMs: positive('maxTotalMs', options.maxTotalMs) ?? 3_600_000,
    connectTimeoutMs: positive('connectTimeoutMs', options.connectTimeoutMs) ?? 60_000,
    heartbeatMs: positive('heartbeatMs', options.heartbeatMs) ?? 15_000,
    maxMessageBytes: positive('maxMessageBytes', options.maxMessageBytes) ?? 64 * 1024 * 1024,
    backoff: reconnect
      ? {
          initialDelayMs: positive('initialDelayMs', backoff.initialDelayMs) ?? DEFAULT_DELAYS.initialDelayMs,
          maxDelayMs: positive('maxDelayMs', backoff.maxDelayMs) ?? DEFAULT_DELAYS.maxDelayMs,
          maxAttempts: positive('maxAttempts', backoff.maxAttempts),
        }
      : undefined,
  };
}

export function positive(name: string, value: number | undefined): number | undefined {
  if (value === undefined || (typeof value === 'number' && value > 0)) return value;
  throw new McpwireError('INVALID_ARGUMENT', `${name} must be a number above 0, or Infinity; it is ${String(value)}.`);
}
