/**
 * What each host's file means to that host, as one table. docs/agents.md gives each row's source.
 *
 * A file's host is the first row that fits its path and finds servers in it. If there is none, its keys decide.
 */

export interface Host {
  name: string;
  /** The end of the path of a project's file. What comes before it is the workspace, where servers start. */
  projectFile?: RegExp;
  /** The path of a user's own file, with `~` for the home folder. Its workspace is the current folder. */
  userFile?: RegExp;
  /** The end of the path of a plugin's file. What comes before it is the plugin's folder, by default the file's own. */
  pluginFile?: RegExp;
  /** The path counts only if the file's text also matches this. */
  marker?: RegExp;
  /** The row also applies at any other path, if the file has servers where it looks. */
  anyPath?: boolean;
  /** Where the objects of servers are. */
  servers: Location[];
  /** Its own names for the keys of an entry. No two hosts use one name differently, so all are read in every file. */
  keys?: Partial<Record<Field, string>>;
  variables: VariableSyntax;
  /** The file is a plugin's, and this variable is the plugin's folder. Its workspace is the current folder. */
  pluginVariable?: string;
  /** Where the plugin's name and settings are, from its folder. */
  manifest?: string;
  /** The first of these files that exists supplies variables that the environment lacks. */
  envFiles?: string[];
  switches?: Switch[];
  /** A `headersHelper` came with someone else's code, so it does not get the user's credentials. */
  hidesCredentials?: boolean;
}

/** A path of keys. `WORKSPACE` stands for the key of the current project. */
export type Location = string[];
export const WORKSPACE = '<workspace>';

export type Field =
  | 'url'
  | 'httpUrl' // A URL that is known to be Streamable HTTP.
  | 'headers'
  | 'headersFromEnv' // Each value is the name of a variable.
  | 'headersHelper'
  | 'token'
  | 'tokenFromEnv'
  | 'env'
  | 'passedEnv'; // The names of variables that the program inherits.

export type VariableSyntax =
  | 'braces' // ${NAME}, ${env:NAME}, ${input:id}, …
  | 'braces-and-bare' // The same, and $NAME.
  | 'env-and-workspace' // Only ${env:NAME} and ${workspaceFolder}.
  | 'no-dollar' // {env:NAME} and {file:path}.
  | 'none';

/** A place outside a server's entry that switches it off. */
export interface Switch {
  /** Paths from the workspace, from `~` or from a `$VARIABLE`. `THIS_FILE` is the config file itself. */
  files: string[];
  at: Location;
  /** A list of the names that are off, a list of the only names that are on, or `{ name: { enabled } }`. */
  holds: 'off' | 'on' | 'enabled';
  ignoresCase?: boolean;
}
export const THIS_FILE = '<this file>';

const USUAL_LOCATIONS: Location[] = [['mcpServers'], ['servers'], ['mcp.servers'], ['mcp', 'servers']];
export const PROJECT_LOCATION: Location = ['projects', WORKSPACE, 'mcpServers'];

const USUAL = { servers: USUAL_LOCATIONS, variables: 'braces' } satisfies Partial<Host>;

const CLAUDE_STATE = ['~/.claude.json', '$CLAUDE_CONFIG_DIR/.claude.json'];
const CLAUDE_SETTINGS = ['.claude/settings.json', '.claude/settings.local.json', '~/.claude/settings.json'];
const offForProject = (files: string[], list: string): Switch => ({
  files,
  at: ['projects', WORKSPACE, list],
  holds: 'off',
});

const CLAUDE_PLUGIN = {
  name: 'a Claude Code plugin',
  servers: [['mcpServers'], []],
  variables: 'braces',
  pluginVariable: 'CLAUDE_PLUGIN_ROOT',
  manifest: '.claude-plugin/plugin.json',
  switches: [offForProject(CLAUDE_STATE, 'disabledMcpServers')],
  hidesCredentials: true,
} satisfies Host;

const GEMINI_SETTINGS = [THIS_FILE, '~/.gemini/settings.json'];
const GEMINI_SWITCHES: Switch[] = [
  { files: GEMINI_SETTINGS, at: ['mcp', 'excluded'], holds: 'off', ignoresCase: true },
  { files: GEMINI_SETTINGS, at: ['mcp', 'allowed'], holds: 'on', ignoresCase: true },
  { files: ['~/.gemini/mcp-server-enablement.json'], at: [], holds: 'enabled', ignoresCase: true },
];

export const HOSTS: Host[] = [
  { ...CLAUDE_PLUGIN, pluginFile: /\/\.claude-plugin\/plugin\.json$/, servers: [['mcpServers']] },
  { ...CLAUDE_PLUGIN, pluginFile: /\/\.mcp\.json$/, marker: /\$\{(CLAUDE_PLUGIN_(ROOT|DATA)\}|user_config\.)/ },
  {
    ...USUAL,
    name: 'Claude Code',
    projectFile: /\/\.mcp\.json$/,
    keys: { headersHelper: 'headersHelper' },
    switches: [
      offForProject(CLAUDE_STATE, 'disabledMcpServers'),
      offForProject(CLAUDE_STATE, 'disabledMcpjsonServers'),
      { files: CLAUDE_SETTINGS, at: ['disabledMcpjsonServers'], holds: 'off' },
    ],
    hidesCredentials: true,
  },
  { ...USUAL, name: 'Cursor', projectFile: /\/\.cursor\/[^/]+$/, userFile: /^~\/\.cursor\/[^/]+$/ },
  { ...USUAL, name: 'Windsurf', userFile: /^~\/\.codeium\/windsurf\/[^/]+$/, keys: { url: 'serverUrl' } },
  { ...USUAL, name: 'VS Code', projectFile: /\/\.vscode\/[^/]+$/, userFile: /\/User(\/profiles\/[^/]+)?\/[^/]+$/ },
  { ...USUAL, name: 'Kiro', projectFile: /\/\.kiro\/(settings|agents)\/[^/]+$/, userFile: /^~\/\.kiro\// },
  {
    name: 'Roo Code',
    projectFile: /\/\.roo\/[^/]+$/,
    userFile: /\.roo-(cline|code)[^/]*\/settings\/[^/]+$/,
    servers: [['mcpServers']],
    variables: 'env-and-workspace',
  },
  {
    name: 'Gemini CLI',
    projectFile: /\/\.gemini\/[^/]+$/,
    userFile: /^~\/\.gemini\/[^/]+$/,
    servers: [['mcpServers']],
    keys: { httpUrl: 'httpUrl' },
    variables: 'braces-and-bare',
    envFiles: ['.gemini/.env', '.env', '~/.gemini/.env', '~/.env'],
    switches: GEMINI_SWITCHES,
  },
  {
    name: 'a Gemini CLI extension',
    pluginFile: /\/gemini-extension\.json$/,
    servers: [['mcpServers']],
    variables: 'braces-and-bare',
    pluginVariable: 'extensionPath',
    switches: GEMINI_SWITCHES,
  },
  {
    // Claude Desktop's file, Claude Code's ~/.claude.json, and any other in the usual form.
    name: 'any host',
    userFile: /^~\/[^/]+$/,
    anyPath: true,
    servers: [...USUAL_LOCATIONS, PROJECT_LOCATION],
    variables: 'braces',
    switches: [offForProject([THIS_FILE], 'disabledMcpServers')],
  },
  {
    name: 'Codex',
    projectFile: /\/\.codex\/[^/]+$/,
    userFile: /^~\/\.codex\/[^/]+$/,
    anyPath: true,
    servers: [['mcp_servers']],
    keys: {
      headers: 'http_headers',
      headersFromEnv: 'env_http_headers',
      token: 'bearer_token',
      tokenFromEnv: 'bearer_token_env_var',
      passedEnv: 'env_vars',
    },
    variables: 'none',
  },
  {
    name: 'Zed',
    projectFile: /\/\.zed\/[^/]+$/,
    userFile: /\/(\.config\/zed|Zed)\/[^/]+$/,
    anyPath: true,
    servers: [['context_servers']],
    variables: 'none',
  },
  {
    name: 'OpenCode',
    projectFile: /(\/\.opencode)?\/opencode\.jsonc?$/,
    userFile: /^~\/(\.config\/|\.)opencode\/[^/]+$/,
    anyPath: true,
    servers: [['mcp'], ['mcp', 'servers']],
    keys: { env: 'environment' },
    variables: 'no-dollar',
  },
  // A plugin's file may have any name, and no key around its servers.
  { ...CLAUDE_PLUGIN, anyPath: true },
];

const USUAL_KEYS: Partial<Record<Field, string>> = { url: 'url', headers: 'headers', env: 'env' };

/** Every host's name for a field, the usual one first. */
export function keysFor(field: Field): string[] {
  return [USUAL_KEYS, ...HOSTS.map(({ keys }) => keys)].flatMap((keys) => keys?.[field] ?? []);
}
