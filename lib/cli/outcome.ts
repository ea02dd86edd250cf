/** Waits for a tool's result, shows how the work goes meanwhile, and prints what came of it. */
import { readResult } from '../agent/result.ts';
import type { Progress, RequestOptions, Task } from '../index.ts';
import { EXIT } from './command.ts';
import { printResult } from './content.ts';
import type { TargetInvocation } from './target.ts';
import { oneLine } from './terminal.ts';

const BAR_WIDTH = 20;

/** `name` is the tool's, if it is known. Gives the exit code. */
export async function printOutcome(
  { flags, terminal, signal }: TargetInvocation,
  task: Task,
  name: string | undefined,
  options?: RequestOptions,
): Promise<number> {
  let lastMessage: string | undefined;
  function onProgress(progress: Progress): void {
    const { message } = progress;
    terminal.status(progressLine(name ?? 'Task', progress));
    // A log of a long job should show its steps, though a pipe has no line to redraw.
    if (!terminal.err.isTerminal && message && message !== lastMessage) terminal.err.text(oneLine(message), 'dim');
    lastMessage = message;
  }

  const result = await task.result({ ...options, signal, onProgress });
  terminal.status('');
  if (flags.json) terminal.out.json(result);
  else printResult(terminal.out, result);
  if (!readResult(result).isError) return EXIT.ok;
  terminal.error(`The tool ${name === undefined ? '' : `${name} `}failed.`);
  return EXIT.failed;
}

export function progressLine(name: string, { progress, total, message = '' }: Progress): string {
  if (!total || !(total > 0)) return `${name}  ${progress}  ${message}`;
  const done = Math.min(1, Math.max(0, progress / total)) || 0;
  const bar = '█'.repeat(Math.round(done * BAR_WIDTH)).padEnd(BAR_WIDTH, '░');
  return `${name}  ${bar} ${String(Math.floor(done * 100)).padStart(3)}%  ${message}`;
}
