/** Raw stdio: a process of its own for each connection. */
import { processStarter } from '../../transports/stdio/process.ts';
import type { Command } from '../../transports/stdio/process.ts';
import type { Driver } from './driver.ts';
import type { Recorder } from './recorder.ts';
import { StdoutReader } from './stdout-reader.ts';

const STDERR_TAIL = 2000;

export async function openStdio(command: Command, recorder: Recorder): Promise<Driver> {
  const startProcess = await processStarter();
  const child = startProcess(command);
  const reader = new StdoutReader(recorder);
  let stderr = '';
  child.stdout.on('data', (chunk: Buffer) => reader.feed(chunk));
  child.stderr.setEncoding('utf8').on('data', (text: string) => {
    stderr += text;
    // Cut at a line, since half a secret would not be recognised.
    if (stderr.length > STDERR_TAIL) stderr = stderr.slice(-STDERR_TAIL).replace(/^.*/, '');
  });
  child.exited.then(
    ({ code, signal }) => {
      reader.end();
      const recentOutput = stderr.trim() === '' ? '' : `. Its stderr ended with: ${stderr.trim()}`;
      recorder.end(`the process exited ${signal ? `on ${signal}` : `with code ${code}`}${recentOutput}`);
    },
    (error: Error) => recorder.end(error.message),
  );

  return {
    stdin: { write: (bytes) => void child.stdin.write(bytes), end: () => void child.stdin.end() },
    send(exchange, text) {
      recorder.log({ type: 'send', text }, exchange);
      child.stdin.write(`${text}\n`);
    },
    close: () => child.stop(),
  };
}
