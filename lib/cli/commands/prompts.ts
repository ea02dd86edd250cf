/** `mcpwire prompts`: each prompt with its arguments, the optional ones in brackets. */
import type { Prompt } from '../../index.ts';
import { defineCommand } from '../command.ts';
import { withClient } from '../connection.ts';
import { printList, summaryOf } from '../content.ts';
import { TARGET_FLAGS } from '../target.ts';

export const command = defineCommand({
  summary: 'List the prompts',
  usage: ['<target>'],
  operands: [1, 1],
  flags: TARGET_FLAGS,

  run: (invocation) =>
    withClient(invocation, async (client) => {
      const prompts = await client.listPrompts({ signal: invocation.signal });
      return printList(invocation, 'prompts', prompts, row, ['cyan', 'dim']);
    }),
});

function row(prompt: Prompt): string[] {
  const names = (prompt.arguments ?? []).map(({ name, required }) => (required ? name : `[${name}]`));
  return [prompt.name, names.join(' '), summaryOf(prompt)];
}
