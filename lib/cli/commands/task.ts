/** `mcpwire task`: waits for a task that `call --detach` started, or cancels it. */
import { defineCommand, EXIT } from '../command.ts';
import { withClient } from '../connection.ts';
import { printOutcome } from '../outcome.ts';
import { TARGET_FLAGS } from '../target.ts';

export const command = defineCommand({
  summary: 'Wait for a task, or cancel it',
  usage: ['<target> <id>'],
  details:
    'It waits for as long as the task takes, unless --timeout bounds the time with no news. ' +
    'Ctrl-C stops the wait and leaves the task running.',
  examples: ['task https://example.com/mcp "$(mcpwire call https://example.com/mcp report --detach)"'],
  operands: [2, 2],
  flags: { cancel: { type: 'boolean', help: 'Cancel the task' }, ...TARGET_FLAGS },

  run: (invocation) =>
    withClient(invocation, async (client, { options }) => {
      const { operands, flags, terminal, signal } = invocation;
      const task = client.task(operands[1]!);
      if (!flags.cancel) {
        terminal.status('Waiting for the task');
        const { timeoutMs = Infinity } = options;
        return printOutcome(invocation, task, undefined, { timeoutMs, maxTotalMs: Infinity });
      }

      await task.cancel({ signal });
      // A server may forget a task as soon as it is cancelled.
      const { status } = await task.status({ signal }).catch(() => ({ status: 'cancelled' }));
      if (flags.json) terminal.out.json({ taskId: task.id, status });
      else if (status === 'completed' || status === 'failed') terminal.out.text(`The task had already ${status}.`);
      else terminal.out.text(status === 'cancelled' ? 'The task is cancelled.' : 'The server was asked to cancel it.');
      return EXIT.ok;
    }),
});
