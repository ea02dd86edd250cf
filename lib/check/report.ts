/** The outcome of a run, as `check` returns it and `--json` prints it. */
import type { TransportName } from '../client/detect.ts';

export type Level = 'MUST' | 'SHOULD';

/** Only `pass` is a pass. */
export type Verdict = 'pass' | 'fail' | 'warn' | 'not-applicable' | 'inconclusive';

export interface TranscriptLine {
  direction: 'sent' | 'received' | 'note';
  text: string;
}

export interface CheckResult {
  id: string;
  revision: string;
  level: Level;
  verdict: Verdict;
  /** The rule. */
  title: string;
  /** A link to the rule's section. */
  spec: string;
  expected?: string;
  /** What happened instead, or why the check could not be judged. */
  actual?: string;
  transcript?: TranscriptLine[];
}

export interface Report {
  target: string;
  transport: TransportName;
  /** Those that the server agreed to, oldest first. */
  revisions: string[];
  results: CheckResult[];
  /** Present when the run could not be finished. Such a server has not passed, even if nothing failed. */
  incomplete?: { cause: 'credentials' | 'handshake' | 'died' | 'unknown-tool'; detail: string };
}
