/** `mcpwire resources`: what `read` can be given. A table has the templates too; JSON has one kind or the other. */
import type { Resource, ResourceTemplate } from '../../index.ts';
import { defineCommand } from '../command.ts';
import { withClient } from '../connection.ts';
import { printList, summaryOf } from '../content.ts';
import { TARGET_FLAGS } from '../target.ts';

export const command = defineCommand({
  summary: 'List the resources and their templates',
  usage: ['<target>'],
  details: 'With --json the result is the list of resources, or with --templates that of the templates.',
  operands: [1, 1],
  flags: { templates: { type: 'boolean', help: 'List only the templates' }, ...TARGET_FLAGS },

  run: (invocation) =>
    withClient(invocation, async (client) => {
      const { flags, signal } = invocation;
      const [resources, templates] = await Promise.all([
        flags.templates ? [] : client.listResources({ signal }),
        flags.json && !flags.templates ? [] : client.listResourceTemplates({ signal }),
      ]);
      const what = flags.templates ? 'resource templates' : 'resources';
      return printList(invocation, what, [...resources, ...templates], row, ['cyan', 'dim']);
    }),
});

function row(item: Resource | ResourceTemplate): string[] {
  return [String(item.uriTemplate ?? item.uri), item.mimeType ?? '', summaryOf(item) || item.name];
}
