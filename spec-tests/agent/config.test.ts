import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { loadConfig } from 'mcpwire/agent';
import t from 'tap';
import { entry } from '../../fixtures/cli/run.js';

// The user's own files can switch a project's server off.
process.env.HOME = join(tmpdir(), 'mcpwire-no-home');

const HOSTS = resolve('fixtures/agent/hosts');
const env = { API_KEY: 'key-1', EMPTY: '' };
const folder = t.testdir({ 'token.txt': 'from-file\n', 'vars.env': '\ufeffA=1\r\nURL="https://example.com/mcp"\r\n' });
let count = 0;

function save(content) {
  const path = join(folder, `config-${++count}.json`);
  writeFileSync(path, typeof content === 'string' || Buffer.isBuffer(content) ? content : JSON.stringify(content));
  return path;
}

const loadOne = async (server, options = {}) =>
  (await loadConfig(save({ mcpServers: { server } }), { env, ...options })).server;

t.test("Claude Desktop's file loads, with a bridge's header taken from the entry's own env", async (t) => {
  t.strictSame(await loadConfig(`${HOSTS}/claude-desktop/claude_desktop_config.json`, { env }), {
    files: { command: 'npx', args: ['-y', '@modelcontextprotocol/server-filesystem', 'C:\\Users\\Zoë\\My Documents'] },
    bridge: {
      command: 'npx',
      args: ['mcp-remote', 'https://example.com/sse', '--header', 'Authorization:Bearer sample'],
      env: { AUTH_HEADER: 'Bearer sample' },
    },
  });
});

t.test("Claude Code's file loads, and its servers start in the project's folder", async (t) => {
  t.strictSame(await loadConfig(pathToFileURL(`${HOSTS}/claude-code/.mcp.json`), { env }), {
    api: { type: 'streamable-http', url: 'https://example.com/mcp', headers: { Authorization: 'Bearer key-1' } },
    local: { command: 'node', args: ['tools/server.js', '--port', '8080'], cwd: `${HOSTS}/claude-code` },
  });
});

t.test("Claude Code's user file gives its own servers and those of this project alone", async (t) => {
  const projects = {
    '/work/a': { mcpServers: { shared: { command: 'local' }, mine: { command: 'a' } } },
    '/work/b': { mcpServers: { theirs: { command: 'b' } } },
  };
  const path = save({ numStartups: 4, mcpServers: { shared: { command: 'user' }, all: { command: 'c' } }, projects });
  const servers = await loadConfig(path, { workspaceFolder: '/work/a' });
  t.strictSame(
    Object.entries(servers).map(([name, { command }]) => `${name} ${command}`),
    ['shared local', 'all c', 'mine a'],
  );
});

t.test("Cursor's file loads, with a whole command line as a command", async (t) => {
  const cwd = `${HOSTS}/cursor`;
  t.strictSame(await loadConfig(`${cwd}/.cursor/mcp.json`, { env }), {
    python: { command: 'python', args: [`${cwd}/server.py`, 'cursor'], env: { API_KEY: 'key-1', DEBUG: 'true' }, cwd },
    line: { command: 'npx', args: ['-y', 'some-server'], cwd },
    remote: { url: 'http://localhost:3000/mcp' },
  });
});

t.test("VS Code's file loads, and each input is asked for once", async (t) => {
  const asked = [];
  const inputs = (input) => (asked.push(input), input.password ? 'tok' : undefined);
  t.strictSame(await loadConfig(`${HOSTS}/vscode/.vscode/mcp.json`, { env, inputs }), {
    search: {
      command: 'uvx',
      args: ['search-server', '--stage=dev'],
      env: { REGION: 'eu west', RETRIES: '3', TOKEN: 'tok' },
      cwd: `${HOSTS}/vscode`,
    },
    events: { type: 'sse', url: 'https://example.com/events', headers: { 'X-Key': 'tok' } },
  });
  t.strictSame(asked, [
    { id: 'token', server: 'search', password: true, description: 'Access token' },
    { id: 'stage', server: 'search', password: false, description: 'Stage', default: 'dev', options: ['dev', 'prod'] },
  ]);
});

t.test("Windsurf's file loads, without its disabled server", async (t) => {
  t.strictSame(await loadConfig(`${HOSTS}/windsurf/mcp_config.json`, { env }), {
    design: { url: 'https://example.com/mcp', headers: { API_KEY: 'key-1' } },
    time: { command: 'uvx', args: ['mcp-server-time'] },
  });
});

t.test('any root key, comments, trailing commas, a BOM and CRLF give the same result', async (t) => {
  const list = '{\n"a": { "url": "http://h//p/*x*/" }\n}';
  for (const text of [
    `{ "mcpServers": ${list} }`,
    `{ "servers": ${list} }`,
    `{ "editor.tabSize": 2, "mcp": { "servers": ${list} } }`,
    `{ "mcpServers": ${list}, "mcpServers": {}, "servers": ${list} }`,
    `\ufeff// mine\n{ /* all */ "servers": ${list.replace('}\n', '}, // last\n')}, }\n`.replaceAll('\n', '\r\n'),
  ]) {
    t.strictSame(await loadConfig(save(text)), { a: { url: 'http://h//p/*x*/' } });
  }
});

t.test('every spelling of a type is accepted, and none is needed', async (t) => {
  const url = 'https://example.com/x';
  for (const type of ['http', 'HTTP', 'streamable-http', 'streamableHttp', 'streamable_http']) {
    t.strictSame(await loadOne({ type, url }), { type: 'streamable-http', url });
  }
  t.equal((await loadOne({ type: 'sse', url })).type, 'sse');
  t.equal((await loadOne({ type: 'ws', url: 'wss://example.com' })).type, 'websocket');
  t.strictSame(await loadOne({ url, command: '' }), { url });
  t.strictSame(await loadOne({ type: 'stdio', command: 'x', url }), { command: 'x' });
});

t.test('variables are expanded alike in command, args, env, url and headers', async (t) => {
  const forms = {
    '${API_KEY}': 'key-1',
    '${env:API_KEY}': 'key-1',
    '${UNSET:-a:-b}': 'a:-b',
    '${EMPTY:-other}': 'other',
    '${UNSET:-${API_KEY}}': 'key-1',
    'x${EMPTY}${UNSET:-}': 'x',
    '${workspaceFolder}': folder,
    '${userHome}': homedir(),
    '${input:id}': '${API_KEY}$&',
    '${file:token.txt}': 'from-file',
    '${A}': '1',
    $API_KEY: '$API_KEY',
  };
  const options = { inputs: { id: '${API_KEY}$&' } };
  for (const [form, value] of Object.entries(forms)) {
    const local = await loadOne({ command: form, args: [form], env: { V: form }, envFile: 'vars.env' }, options);
    const remote = await loadOne({ url: `http://h/${form}`, headers: { V: form }, envFile: 'vars.env' }, options);
    const values = [local.command, local.args[0], local.env.V, remote.url.slice('http://h/'.length), remote.headers.V];
    t.strictSame(values, Array(5).fill(value), form);
  }
});

t.test('a number or boolean is taken as the text that was written', async (t) => {
  const path = save(
    '{"servers": {"a": {"command": "x", "args": [3.10, 12345678901234567890, false], "env": {"N": 0}}}}',
  );
  t.strictSame((await loadConfig(path)).a, {
    command: 'x',
    args: ['3.10', '12345678901234567890', 'false'],
    env: { N: '0' },
  });
});

t.test('a no-break space in a header is a space, and null unsets what an envFile sets', async (t) => {
  t.strictSame((await loadOne({ url: 'http://h', headers: { A: 'Bearer\u00a0e\u0301 ' } })).headers, { A: 'Bearer é' });
  const { env } = await loadOne({ command: 'x', envFile: 'vars.env', env: { A: null } });
  t.strictSame(env, { URL: 'https://example.com/mcp' });
});

t.test('a path with spaces stays one word', async (t) => {
  for (const command of ['/opt/my tools/server', 'C:\\Program Files\\node.exe']) {
    t.strictSame(await loadOne({ command }), { command });
  }
  t.strictSame(await loadOne({ command: '"C:\\Program Files\\node.exe" a.js', args: ['b c'] }), {
    command: 'C:\\Program Files\\node.exe',
    args: ['a.js', 'b c'],
  });
});

t.test('a bad entry is reported by name with its cause, and the others load', async (t) => {
  const bad = [
    [{ command: 'x', args: ['${MISSING}'] }, /MISSING is not set/],
    [{ url: 'https://h', headers: { A: 'Bearer ${env:MISSING}' } }, /MISSING is not set/],
    [{ command: '${constructor}' }, /constructor is not set/],
    [{ command: '${input:token}' }, /no value was given for \$\{input:token\}/],
    [{ command: '${command:pick}' }, /only its host/],
    [{ command: 'x', env: { A: '${API_KEY' } }, /not closed/],
    [{ command: 'npx "a' }, /quote/],
    [{ command: 'x', envFile: 'absent.env' }, /absent\.env: there is no such file/],
    [{ command: 'x', args: '-y a' }, /"args" must be a list/],
    [{ command: 'x', args: [null] }, /"args\[0\]" must be text/],
    [{ command: 'x', env: ['A=1'] }, /"env" must be an object/],
    [{ command: 'npx a\0' }, /"command" has a NUL/],
    [{ url: 'http://h', headers: { Key: 'a\nb' } }, /header Key has a character/],
    [{ command: 'x', disabled: 'maybe' }, /true or false/],
    [{ command: 'x', url: 'http://h' }, /both/],
    [{ type: 'grpc', url: 'http://h' }, /"grpc" is not one of/],
    [{ type: 'sse', command: 'x' }, /no "url"/],
    [{ url: 'localhost:3000/?key=${API_KEY}' }, /^its "url" is not an http:[^=]*$/],
    [{}, /no "command" and no "url"/],
    [null, /must be an object/],
  ];
  for (const [broken, cause] of bad) {
    const path = save({ mcpServers: { broken, good: { command: 'x' } } });
    const warnings = [];
    const servers = await loadConfig(path, { env, onWarning: (...warning) => warnings.push(warning) });
    t.strictSame(servers, { good: { command: 'x' } });
    t.match(warnings, [['broken', cause]]);
    await t.rejects(loadConfig(path, { env }), { code: 'INVALID_CONFIG', message: /Server "broken" in .*config-/ });
  }
});

t.test('a name that is used for two different servers is refused with both lines', async (t) => {
  const path = save('{ "servers": {\n"a": { "command": "x" },\r\n\r\n"a": { "command": "y" } } }');
  await t.rejects(loadConfig(path), { code: 'INVALID_CONFIG', message: /"a".*more than once, at lines 2 and 4/ });
});

t.test('a disabled server needs none of its variables', async (t) => {
  t.equal(await loadOne({ command: '${MISSING}', disabled: true }, { inputs: () => t.fail('asked') }), undefined);
});

t.test('a server named __proto__ is a server like any other', async (t) => {
  t.strictSame(Object.keys(await loadConfig(save('{"servers": {"__proto__": {"command": "x"}}}'))), ['__proto__']);
});

t.test('a syntax error gives its line and column, even with onWarning', async (t) => {
  const faults = {
    '{\r\n "servers": {\r\n  "a": {} "b": {} } }': /line 3, column 11: comma expected/,
    '{ "servers": { "a": {\n"command": "C:\\Tools\\x" } } }': /line 2, column 12: a backslash must be doubled/,
    '\ufeff{ “servers”: {} }': /line 1, column 3: .*straight double quotes/,
    '{ "servers": { "a": { "command": "x\n} } }': /line 1, column 34: a string is not closed/,
    '{ "servers": { "a": {} }': /line 1, column 25: the file ends too soon/,
    '{ "servers": { "a": {},, } }': /line 1, column 24: this "," is out of place/,
    '"mcpServers": {}': /line 1, column 13: .*outer \{/,
  };
  for (const [text, message] of Object.entries(faults)) {
    await t.rejects(loadConfig(save(text), { onWarning() {} }), { code: 'INVALID_CONFIG', message });
  }
});

t.test('a file with no servers says which keys were looked for', async (t) => {
  for (const text of ['', '{}', '[]', '{"mcpservers": {"a": {}}}', '{"servers": [{}]}', '{"mcpServers": {}}']) {
    await t.rejects(loadConfig(save(text)), {
      code: 'INVALID_CONFIG',
      message: /lists no servers.*"mcpServers", "servers"/,
    });
  }
});

t.test('a file that cannot be read is refused with the cause', async (t) => {
  await t.rejects(loadConfig(join(folder, 'absent.json')), {
    code: 'INVALID_CONFIG',
    message: /absent\.json: there is no such file/,
  });
  await t.rejects(loadConfig(folder), { code: 'INVALID_CONFIG', message: /it is a folder/ });
  await t.rejects(loadConfig(save(Buffer.from('\ufeff{}', 'utf16le'))), {
    code: 'INVALID_CONFIG',
    message: /not UTF-8/,
  });
  await t.rejects(loadConfig(save('['.repeat(100_000))), { code: 'INVALID_CONFIG', message: /nested too deeply/ });
});

t.test('loading starts nothing and leaves the file as it is', async (t) => {
  const RECORD = join(folder, 'record');
  const text = JSON.stringify({ mcpServers: { a: entry({ RECORD }) } });
  const path = save(text);
  await loadConfig(path);
  t.notOk(process.getActiveResourcesInfo().includes('ProcessWrap'));
  t.notOk(existsSync(RECORD));
  t.equal(readFileSync(path, 'utf8'), text);
});
