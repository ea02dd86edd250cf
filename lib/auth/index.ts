/** `mcpwire/auth`: how a client gets its tokens, and how a server checks them. */
export { oauth, type OAuthOptions } from './client/oauth.ts';
export { clientCredentials, type ClientCredentialsOptions } from './client/client-credentials.ts';
export { logout } from './client/logout.ts';
export { memoryTokenStore, type Login, type TokenStore } from './stores/token-store.ts';
export { fileTokenStore } from './stores/token-file.ts';

export { jwtVerifier, type JwtVerifierOptions } from './verifiers/jwt.ts';
export { agentTokens, type AgentTokens } from './verifiers/agent-tokens.ts';
export type { Agent, AgentRecord, AgentStore } from './verifiers/agent-store.ts';
export { folderAgentStore } from './verifiers/agent-folder.ts';
