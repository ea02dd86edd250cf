// The manual stays true: its examples compile, its links lead somewhere, and it names every error code.
import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import t from 'tap';

const pages = [
  'README.md',
  ...readdirSync('docs', { recursive: true })
    .filter((file) => file.endsWith('.md'))
    .map((file) => join('docs', file)),
];
const read = (file) => readFileSync(file, 'utf8');

t.test('every TypeScript example in the docs type-checks against the built package', async (t) => {
  // Inside the checkout, where 'mcpwire' resolves to itself.
  mkdirSync('.tap', { recursive: true });
  const folder = mkdtempSync('.tap/examples-');
  t.teardown(() => rmSync(folder, { recursive: true }));
  const examples = pages.flatMap((page) =>
    [...read(page).matchAll(/^```ts\n(.*?)^```/gms)].map(([, code], index) => [
      `${page.replaceAll('/', '_')}.${index}.ts`,
      code,
    ]),
  );
  for (const [name, code] of examples) writeFileSync(join(folder, name), `${code}\nexport {};\n`);
  const paths = Object.fromEntries(
    ['express', 'fastify', 'openai', 'ai', '@anthropic-ai/sdk'].map((name) => [
      name,
      [`../../fixtures/peers/node_modules/${name}`],
    ]),
  );
  const compilerOptions = {
    customConditions: [],
    noEmit: true,
    noUnusedLocals: false,
    noUncheckedIndexedAccess: false,
    rootDir: '../..',
    paths,
  };
  writeFileSync(
    join(folder, 'tsconfig.json'),
    JSON.stringify({ extends: '../../tsconfig.json', compilerOptions, include: ['.'] }),
  );

  t.ok(examples.length > 20);
  const errors = await new Promise((resolve) =>
    execFile('node_modules/.bin/tsc', ['-p', folder], (error, output) => resolve(output || error)),
  );
  t.equal(errors, null);
});

t.test('every link between the pages leads to a file and a heading that exist', async (t) => {
  const slug = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w\- ]/g, '')
      .replaceAll(' ', '-');
  const anchors = (file) => [...read(file).matchAll(/^#+ (.*)/gm)].map(([, heading]) => slug(heading));
  const broken = pages.flatMap((page) =>
    [
      ...read(page)
        .replace(/```.*?```/gs, '')
        .matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g),
    ]
      .filter(([, path, anchor]) => {
        const file = path ? join(dirname(page), path) : page;
        return !existsSync(file) || (anchor && !anchors(file).includes(anchor));
      })
      .map(([link]) => `${page} ${link}`),
  );
  t.strictSame(broken, []);
});

t.test('each error code has its remedy', async (t) => {
  const codes = /type McpwireErrorCode =([^;]*)/.exec(read('lib/jsonrpc/errors.ts'))[1].match(/[A-Z_]+/g);
  t.strictSame(
    [...read('docs/errors.md').matchAll(/^\| `([A-Z_]+)` \|/gm)].map(([, code]) => code).sort(),
    codes.sort(),
  );
});
