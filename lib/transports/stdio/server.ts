/**
 * Server end of stdio (Transports, "stdio").
 *
 *   stdin    <-  {a request}\n
 *   stdout   ->  {its response}\n      and nothing but messages
 *   stderr   ->  logs, in any form
 *
 * Messages are delimited by newlines: lines.ts has the framing. A client shuts the server down by closing stdin, and
 * the requests under way are then finished first. If stdout breaks, the server stops at once.
 */
import { Outbox } from '../../platform/node-outbox.ts';
import type { Principal } from '../../protocol/principal.ts';
import { Backlog } from '../server-backlog.ts';
import { ChannelSession, whileBusy } from '../server-channel.ts';
import { tooLarge } from '../server-frames.ts';
import type { ServerState } from '../server-state.ts';
import { LineReader } from './lines.ts';

export async function serveStandardStreams(server: ServerState, principal: Principal | undefined): Promise<void> {
  const { stdin, stdout, stderr } = process;
  const { maxMessageBytes, maxUnsentBytes, shutdownMs } = server.limits;
  const write = claimStdout();

  let open = true;
  let markEnded = (): void => {};
  const ended = new Promise<void>((resolve) => (markEnded = resolve));
  function end(): void {
    open = false;
    stdin.destroy();
    markEnded();
  }
  const outbox = new Outbox(stdout);
  const output = {
    get unsent() {
      return stdout.writableLength;
    },
    destroy() {
      stderr.write(`The client has left more than ${maxUnsentBytes} bytes unread (maxUnsentBytes). Stopping.\n`);
      end();
    },
  };
  const backlog = new Backlog(output, maxUnsentBytes);
  stdout.on('error', end);

  async function finish(): Promise<void> {
    session.closeInput();
    for (const listener of server.onDrain) listener();
    await whileBusy(() => open && (session.busy || stdout.writableLength > 0), shutdownMs);
    end();
  }

  const session: ChannelSession = new ChannelSession(server, {
    principal,
    run(onLine) {
      const onOverflow = (start: string): void => session.refuse(tooLarge(maxMessageBytes, start));
      const lines = new LineReader(maxMessageBytes, { onLine, onOverflow });
      stdin.on('data', (chunk: Buffer) => lines.feed(chunk));
      stdin.on('error', () => void finish());
      stdin.on('end', () => {
        lines.end();
        void finish();
      });
      return ended;
    },
    send(frame) {
      if (!open) return;
      const { unsent } = output;
      outbox.join();
      write(`${frame}\n`);
      backlog.afterWrite(unsent);
    },
    room: () => (open ? outbox.room() : undefined),
    pause: () => stdin.pause(),
    resume: () => stdin.resume(),
    close: async () => end(),
  });
  await session.run();
}

/**
 * Nothing but messages may be written to stdout. So this sends all that the process prints to stderr, `console.log`
 * included, and returns the only function that still writes to stdout.
 */
function claimStdout(): (text: string) => void {
  const { stdout, stderr } = process;
  const write = stdout.write.bind(stdout);
  stdout.write = stderr.write.bind(stderr);
  // A client may close stderr as well, and a log line is no reason to crash.
  stderr.on('error', () => {});
  return write;
}
