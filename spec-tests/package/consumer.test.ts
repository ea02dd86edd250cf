// A program written against a release compiles and runs unchanged. PACKAGE=<folder> tries it on another build.
import { execFile } from 'node:child_process';
import { copyFileSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import t from 'tap';
import ts from 'typescript';
import { temporaryFolder } from '../../fixtures/scripted/index.js';

const project = temporaryFolder(t);
mkdirSync(join(project, 'node_modules'));
writeFileSync(join(project, 'package.json'), '{ "type": "module" }');
symlinkSync(resolve(process.env.PACKAGE ?? '.'), join(project, 'node_modules/mcpwire'));
for (const name of ['zod', '@types']) symlinkSync(resolve('node_modules', name), join(project, 'node_modules', name));

/** Writes the JavaScript beside each file, and returns the compiler's complaints. */
function compile(...files) {
  const program = ts.createProgram(files, {
    module: ts.ModuleKind.NodeNext,
    target: ts.ScriptTarget.ES2023,
    lib: ['lib.es2023.d.ts', 'lib.esnext.disposable.d.ts'],
    types: ['node'],
    strict: true,
    noUncheckedIndexedAccess: true,
    skipLibCheck: true,
  });
  program.emit();
  return ts.getPreEmitDiagnostics(program).map((diagnostic) =>
    ts.formatDiagnostic(diagnostic, {
      getCurrentDirectory: () => project,
      getCanonicalFileName: String,
      getNewLine: () => '\n',
    }),
  );
}

for (const name of readdirSync('fixtures/consumer')) {
  t.test(`the program ${name} compiles under strict TypeScript, and runs`, async (t) => {
    copyFileSync(join('fixtures/consumer', name), join(project, name));
    t.strictSame(compile(join(project, name)), []);
    const { stdout } = await promisify(execFile)(process.execPath, [name.replace(/ts$/, 'js')], { cwd: project });
    t.equal(stdout, 'done\n');
  });
}

t.test('it would not compile if a released type gained a required member', async (t) => {
  const grown = {
    mcpwire: ['ConnectOptions', 'Transport'],
    'mcpwire/server': ['HandlerContext', 'ListenOptions'],
    'mcpwire/auth': ['TokenStore'],
  };
  const declarations = Object.entries(grown).map(
    ([entry, names]) =>
      `import '${entry}'; declare module '${entry}' { ${names.map((name) => `interface ${name} { added${name}: 1 }`).join(' ')} }`,
  );
  writeFileSync(join(project, 'grown.ts'), declarations.join('\n'));
  copyFileSync('fixtures/consumer/0.1.0.ts', join(project, '0.1.0.ts'));
  const complaints = compile(join(project, '0.1.0.ts'), join(project, 'grown.ts')).join('');
  for (const name of Object.values(grown).flat()) t.match(complaints, new RegExp(`0\\.1\\.0\\.ts.*added${name}`, 's'));
});

t.test("a server's author gets the types of arguments, results, variables and answers", async (t) => {
  copyFileSync('fixtures/types/server.ts', join(project, 'types.ts'));
  t.strictSame(compile(join(project, 'types.ts')), []);
});
