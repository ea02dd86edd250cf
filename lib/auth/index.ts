/** `mcpwire/auth`: how a client gets its tokens, and how a server checks them. */

export { agentTokens, type AgentTokens } from './verifiers/agent-tokens.ts';
export type { Agent, AgentRecord, AgentStore } from './verifiers/agent-store.ts';
export { folderAgentStore } from './verifiers/agent-folder.ts';
