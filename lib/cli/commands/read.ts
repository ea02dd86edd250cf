/** `mcpwire read`: a resource's text on stdout, or its exact bytes in a file. */
import { writeFile } from 'node:fs/promises';
import type { ResourceContents } from '../../index.ts';
import { CommandError, defineCommand, EXIT } from '../command.ts';
import { withClient } from '../connection.ts';
import { formatBytes, printResource } from '../content.ts';
import { TARGET_FLAGS } from '../target.ts';

export const command = defineCommand({
  summary: 'Read a resource',
  usage: ['<target> <uri>'],
  examples: ['read https://example.com/mcp file:///notes.md', 'read https://example.com/mcp logo://main -o logo.png'],
  operands: [2, 2],
  flags: {
    output: { type: 'string', short: 'o', value: 'FILE', help: 'Save the exact bytes in a file' },
    ...TARGET_FLAGS,
  },

  run: (invocation) =>
    withClient(invocation, async (client) => {
      const { operands, flags, terminal, signal } = invocation;
      const result = await client.readResource(operands[1]!, { signal });
      const { contents } = result;
      if (flags.output !== undefined) {
        terminal.err.text(`Saved ${formatBytes(await save(contents, flags.output))} in ${flags.output}.`, 'dim');
      }
      if (flags.json) terminal.out.json(result);
      if (flags.json || flags.output !== undefined) return EXIT.ok;

      for (const part of contents) {
        if (contents.length > 1 && part.text !== undefined) terminal.out.text(`[${part.uri}]`, 'dim');
        printResource(terminal.out, part);
      }
      if (contents.some((part) => part.text === undefined)) {
        terminal.err.text('To get binary content, use --output FILE or --json.', 'dim');
      }
      return EXIT.ok;
    }),
});

async function save(contents: ResourceContents[], path: string): Promise<number> {
  const [part] = contents;
  if (!part || contents.length > 1) {
    throw new CommandError(EXIT.failed, `The resource has ${contents.length} parts and a file holds one. Use --json.`);
  }
  const bytes = part.text === undefined ? Buffer.from(part.blob ?? '', 'base64') : Buffer.from(part.text);
  await writeFile(path, bytes);
  return bytes.length;
}
