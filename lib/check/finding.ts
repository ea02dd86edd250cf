/**
 * What a check found. A check says only whether its rule held; whether a broken rule fails or warns follows from its
 * level in the revision that was agreed.
 */
import type { Exchange } from './drivers/exchange.ts';
import type { Proof } from './transcript.ts';

export interface Finding {
  /** `doubtful` is broken on one reading of the text and not on another. It never fails. */
  state: 'held' | 'broken' | 'doubtful' | 'not-applicable' | 'inconclusive';
  actual?: string;
  proof: Proof[];
}

export function held(...proof: Proof[]): Finding {
  return { state: 'held', proof };
}

export function broken(actual: string, ...proof: Proof[]): Finding {
  return { state: 'broken', actual, proof };
}

export function doubtful(actual: string, ...proof: Proof[]): Finding {
  return { state: 'doubtful', actual, proof };
}

/** Ends a check that cannot come to a verdict, from however deep in its probe. */
export class Unjudged extends Error {
  readonly finding: Finding;

  constructor(finding: Finding) {
    super(finding.actual);
    this.finding = finding;
  }
}

export function notApplicable(reason: string): never {
  throw new Unjudged({ state: 'not-applicable', actual: reason, proof: [] });
}

export function inconclusive(reason: string, ...proof: Proof[]): never {
  throw new Unjudged({ state: 'inconclusive', actual: reason, proof });
}

/** Lets through an exchange that the server dealt with, in whatever way. */
export function requireReply(exchange: Exchange): Exchange {
  const ignored = exchange.blocked || (!exchange.response && exchange.status === undefined);
  return ignored ? inconclusive(`${exchange.method} got ${exchange.outcome}`, exchange) : exchange;
}

/** The verdict on one exchange. `what` names it in the finding. */
export function expect(holds: boolean, what: string, exchange: Exchange): Finding {
  return holds ? held(exchange) : broken(`${what} got ${exchange.outcome}`, exchange);
}

export function expectCode(code: number, what: string, exchange: Exchange): Finding {
  if (requireReply(exchange).error !== undefined && exchange.code === undefined) {
    inconclusive('The error has no code to judge.', exchange);
  }
  return expect(exchange.code === code, what, exchange);
}

/** The gravest of several findings on one rule. */
export function worst(findings: Finding[]): Finding {
  const faults = findings.filter(({ state }) => state === 'broken');
  const first = faults[0] ?? findings.find(({ state }) => state === 'doubtful');
  if (!first) return findings[0] ?? held();
  return faults.length > 1 ? { ...first, actual: `The first of ${faults.length}: ${first.actual}` } : first;
}

/**
 * Judges a rule on each thing that it is about. `fault` gives nothing where the rule holds, and a string where it is
 * broken. With nothing to judge, the check is not applicable, for the reason `none`.
 */
export function every<Item extends Proof | { proof: Proof }>(
  items: readonly Item[],
  none: string,
  fault: (item: Item) => string | Finding | false | undefined,
): Finding {
  if (items.length === 0) notApplicable(none);
  const findings = items.flatMap((item) => {
    const found = fault(item);
    if (typeof found !== 'string') return found ? [found] : [];
    return [broken(found, item && 'proof' in item ? item.proof : (item as Proof))];
  });
  return worst(findings);
}
