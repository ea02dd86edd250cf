/** `mcpwire token`: adds, revokes and lists the agents whose tokens a bridge accepts. */
import { agentAction } from '../agent-actions.ts';
import { defineCommand, EXIT, UsageError } from '../command.ts';

export const command = defineCommand({
  summary: 'Make and revoke the tokens of a bridge',
  usage: ['add NAME --agents DIR', 'revoke NAME --agents DIR', 'list --agents DIR'],
  details:
    'add makes an agent and prints its bearer token, which cannot be shown again. revoke ends that token within a ' +
    'second. Both work while a bridge with the same --agents is running.',
  examples: ['token add planner --agents ./agents', 'token revoke planner --agents ./agents'],
  operands: [1, 2],
  flags: {
    agents: { type: 'string', value: 'DIR', help: 'The folder that holds the agents, and the hashes of their tokens' },
    json: { type: 'boolean', help: 'Print the result as JSON' },
  },

  async run(call) {
    const act = agentAction(call, (action) => `mcpwire token ${action} --agents DIR`);
    if (!act) throw new UsageError('After token comes add NAME, revoke NAME or list.');
    if (!call.flags.agents) throw new UsageError('Give the folder of the agents: --agents DIR');
    const { folderAgentStore } = await import('../../auth/index.ts');
    await act(folderAgentStore(call.flags.agents));
    return EXIT.ok;
  },
});
