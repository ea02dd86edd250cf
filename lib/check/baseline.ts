/**
 * The file of known failures, which a project keeps beside its code.
 *
 *   { "version": 1, "known": [{ "id": "http/origin", "revision": "2025-11-25", "reason": "…" }] }
 *
 * An entry with no revision stands for all. Fields of the user's own, such as `reason`, are kept when it is rewritten.
 */
import { McpwireError, messageOf } from '../jsonrpc/errors.ts';
import { CHECKS } from './checks.ts';
import { at } from './json.ts';
import type { Report } from './report.ts';
import { covers, summarize } from './summary.ts';
import type { KnownFailure } from './summary.ts';

const VERSION = 1;

export function parseBaseline(bytes: Uint8Array, path: string): KnownFailure[] {
  const invalid = (cause: string): McpwireError => new McpwireError('INVALID_CONFIG', `The baseline ${path} ${cause}`);
  if (bytes.includes(0)) throw invalid('is not UTF-8. Save it in that encoding.');
  let file: unknown;
  try {
    file = JSON.parse(new TextDecoder().decode(bytes));
  } catch (error) {
    throw invalid(`is not JSON: ${messageOf(error)}`);
  }
  const [version, known] = [at(file, 'version'), at(file, 'known')];
  if (typeof version === 'number' && version > VERSION)
    throw invalid(`has version ${version}, which needs a later mcpwire.`);
  if (version !== VERSION || !Array.isArray(known))
    throw invalid('must be { "version": 1, "known": [{ "id": "…" }] }.');
  const bad = known.findIndex(
    (entry) => typeof at(entry, 'id') !== 'string' || typeof (at(entry, 'revision') ?? '') !== 'string',
  );
  if (bad !== -1) throw invalid(`needs a string for the id, and for any revision, in known[${bad}].`);
  return (known as KnownFailure[]).map((entry) => ({ ...entry, revision: entry.revision ?? undefined }));
}

export function unknownIds(known: readonly KnownFailure[]): string[] {
  return known.map(({ id }) => id).filter((id) => !CHECKS.some((check) => check.id === id));
}

/** The entries whose check now passes. One that this run did not judge is not among them. */
export function nowPassing(known: readonly KnownFailure[], { results }: Report): KnownFailure[] {
  return known.filter((entry) => {
    const verdicts = results.filter((result) => covers(entry, result)).map(({ verdict }) => verdict);
    return verdicts.includes('pass') && verdicts.every((verdict) => verdict === 'pass' || verdict === 'not-applicable');
  });
}

/** Adds what fails now, and drops what has been mended. */
export function updateBaseline(known: readonly KnownFailure[], report: Report, strict: boolean): KnownFailure[] {
  const dropped = nowPassing(known, report);
  const added = summarize(report, { strict, baseline: known }).failures.map(({ id, revision }) => ({ id, revision }));
  return [...known.filter((entry) => !dropped.includes(entry)), ...added];
}

export function formatBaseline(known: readonly KnownFailure[]): string {
  return `${JSON.stringify({ version: VERSION, known }, null, 2)}\n`;
}
