import fc from 'fast-check';
import t from 'tap';
import { describeCommand, Secrets } from '../../build/wire/redaction.js';

const inJson = (text) => JSON.stringify(text).slice(1, -1);
const everyUnit = (text, escape) => text.replace(/[^]/g, (unit) => escape(unit.charCodeAt(0)));
const FORMS = {
  plain: (text) => text,
  JSON: inJson,
  'JSON with escaped slashes': (text) => inJson(text).replaceAll('/', '\\/'),
  'JSON in ASCII': (text) => everyUnit(text, (code) => `\\u${code.toString(16).padStart(4, '0')}`),
  'JSON in JSON': (text) => inJson(inJson(text)),
  URL: encodeURIComponent,
  'URL in lower case': (text) => encodeURIComponent(text).replace(/%../g, (escape) => escape.toLowerCase()),
  'URL in a URL in JSON': (text) => inJson(encodeURIComponent(encodeURI(text))),
  form: (text) => new URLSearchParams({ a: text }).toString().slice(2),
  HTML: (text) => text.replaceAll('&', '&amp;').replaceAll('"', '&quot;').replaceAll('/', '&#x2F;'),
};

function ofCommand(args, env) {
  const secrets = new Secrets();
  secrets.addCommand(args, env);
  return secrets;
}

t.test('a secret is hidden in each form that a peer may give it, and the text around it stays', async (t) => {
  const pieces = fc.constantFrom('/', '+', '=', '"', '\\', ' ', '\n', '&', 'é', '😀', '%', 'k', '7');
  const secret = fc.array(pieces, { minLength: 4, maxLength: 12 }).map((parts) => `S${parts.join('')}Z`);
  for (const [name, form] of Object.entries(FORMS)) {
    const hidden = (value) =>
      ofCommand([], { KEY: value }).redact(`a\\n%20${form(value)} &amp; ${form(value)}\\"`) ===
      'a\\n%20[redacted] &amp; [redacted]\\"';
    t.doesNotThrow(() => fc.assert(fc.property(secret, hidden), { seed: 2026, numRuns: 300 }), name);
  }
});

t.test('each line of a secret is hidden by itself', async (t) => {
  const secrets = ofCommand([], { KEY: '-----BEGIN KEY-----\r\n  MIIEvQIBADAN\r\n-----END KEY-----\r\n' });
  t.equal(secrets.redact('bad line: MIIEvQIBADAN'), 'bad line: [redacted]');
});

t.test('header, query and env values are hidden, whatever they look like', async (t) => {
  const secrets = ofCommand([], { A: 'plainword', B: '/some/path', C: 'db://user:p%40ssword@host/name' });
  secrets.addUrl(new URL('http://host/?a=queryword&b=two+words'));
  secrets.addHeaders({ Authorization: 'ApiKey headerword', Cookie: 'a=first-cookie; b=second-cookie' });
  for (const value of [
    'plainword',
    '/some/path',
    'p@ssword',
    'queryword',
    'two words',
    'headerword',
    'second-cookie',
  ]) {
    t.equal(secrets.redact(`(${value})`), '([redacted])', value);
  }
});

t.test('flags, paths and plain words among the arguments are spared', async (t) => {
  for (const args of [
    ['server'],
    ['--transport', 'streamable-http'],
    ['--mode=server'],
    ['--no-auth', '--verbose'],
    ['--token-file', '/run/token'],
    ['--key', './tls/server.key'],
    ['/srv/données', '~/notes', 'data/notes', 'config.json', 'C:\\Program Files (x86)\\a'],
    ['-y', '@scope/some-server'],
  ]) {
    const text = `server/discover ${args.join(' ')}`;
    t.equal(ofCommand(args).redact(text), text);
  }
});

t.test('every other argument is hidden, and so is a plain word after a flag that is named like a secret', async (t) => {
  for (const [args, value = args.at(-1)] of [
    [['sk-1234567']],
    [['ab/Cdef12gh']],
    [['c2VjcmV0cw==']],
    [['--api-key', 'plainword']],
    [['--password=plainword'], 'plainword'],
    [['--token', '-Ab3_xyz9']],
    [['--token', '/Ab3xyz9']],
    [['--secret', 'looks-like-mcp']],
    [['--name=Abc12345'], 'Abc12345'],
    [['-e', 'ANY=plainword'], 'plainword'],
    [['--header', 'Authorization: Bearer plainword'], 'plainword'],
    [['https://host/hooks/Abc123/mcp']],
    [['https://host/mcp?key=plainword'], 'plainword'],
  ]) {
    t.equal(ofCommand(args).redact(`(${value})`), '([redacted])', args.join(' '));
  }
  t.equal(describeCommand('run', ['--secret', 'looks-like-mcp']), 'run …');
});

t.test("rotating tokens do not push out a target's own secrets, and overlapping secrets leave nothing", async (t) => {
  const secrets = ofCommand([], { A: 'abcdefgh', B: 'efghijkl' });
  for (let turn = 0; turn < 1000; turn++) secrets.add(`token-${turn}-x`);
  t.equal(secrets.redact('abcdefghijkl token-999-x token-0-x'), '[redacted] [redacted] token-0-x');
});
