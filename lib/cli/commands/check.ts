/** `mcpwire check`: which rules of the specification a server breaks, with the proof. */
import { access, constants, readFile, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { ToolCall } from '../../check/options.ts';
import type { Report } from '../../check/report.ts';
import type { KnownFailure, Policy } from '../../check/summary.ts';
import { McpwireError, messageOf } from '../../jsonrpc/errors.ts';
import { CommandError, defineCommand, EXIT, UsageError, type Invocation } from '../command.ts';
import type { FlagTable } from '../flags.ts';
import { wrap } from '../layout.ts';
import { resolveTarget, TARGET_FLAGS, type ResolvedTarget } from '../target.ts';

const FLAGS = {
  call: { type: 'pairs', value: 'TOOL JSON', help: 'Allow calls of this tool with these arguments; may be repeated' },
  only: { type: 'strings', value: 'ID,…', help: 'Only these checks or sections, such as http/origin or jsonrpc' },
  skip: { type: 'strings', value: 'ID,…', help: 'Not these checks or sections' },
  strict: { type: 'boolean', help: 'Warnings fail too, and so does a run that judged nothing' },
  baseline: { type: 'string', value: 'FILE', help: 'Put up with the known failures in this file' },
  'update-baseline': { type: 'boolean', help: "Write this run's failures to the baseline" },
  html: { type: 'string', value: 'FILE', help: 'Write a page with the transcripts; - is stdout' },
  junit: { type: 'string', value: 'FILE', help: 'Write JUnit XML; - is stdout' },
  tap: { type: 'string', value: 'FILE', help: 'Write TAP; - is stdout' },
  list: { type: 'boolean', help: 'List the checks, and connect to nothing' },
  ...TARGET_FLAGS,
} as const satisfies FlagTable;

type CheckInvocation = Invocation<typeof FLAGS>;

const FORMATS = ['html', 'junit', 'tap'] as const;
const STDOUT = '-';

export const command = defineCommand({
  summary: 'Report which rules of the specification a server breaks',
  usage: ['<target>', '--list'],
  details:
    'Checks every revision that the server accepts. It calls no tool unless --call names it, and then several times. ' +
    'The last probes send malformed input, which can crash a fragile server.',
  examples: [
    'check http://127.0.0.1:3000/mcp --html report.html',
    `check "node server.js" --call echo '{"message":"hi"}'`,
    'check "node server.js" --baseline known.json --junit check.xml',
  ],
  operands: [0, 1],
  flags: FLAGS,

  async run(invocation) {
    const { flags, terminal } = invocation;
    const selection = { only: namesIn(flags.only), skip: namesIn(flags.skip) };
    if (flags.list) return list(invocation, selection);

    // Every mistake in the command line is reported before the server is touched.
    const calls = flags.call.map(parseCall);
    await checkDestinations(invocation);
    const known = await readBaseline(invocation);
    const target = await resolveTarget(invocation);
    const { label, server, options } = target;
    const auth = await savedToken(invocation, target);

    const { check, summarize } = await import('../../check/index.ts');
    terminal.status('Connecting…');
    let steps = 0;
    const onProgress = ({ revision, name }: { revision: string; name: string }): void =>
      terminal.status(`${String(++steps).padStart(3)}  ${revision}  ${name}`);
    const checked = await check(server, { ...options, ...selection, auth, calls, onProgress }).catch(unreachable);
    terminal.status('');

    const report = { ...checked, target: flags.config === undefined ? checked.target : label };
    const policy = { strict: flags.strict, baseline: await reviseBaseline(invocation, known, report) };
    await print(invocation, report, policy);

    const { failures, passed } = summarize(report, policy);
    if (failures.length > 0) return EXIT.failed;
    if (report.incomplete?.cause === 'unknown-tool') return EXIT.usage;
    if (report.incomplete?.cause === 'handshake') return EXIT.unreachable;
    if (report.incomplete?.cause !== 'credentials') return flags.strict && !passed ? EXIT.failed : EXIT.ok;
    terminal.warn("To check the rest, run mcpwire login, or give a token with -H 'Authorization: Bearer TOKEN'.");
    return EXIT.unauthorized;
  },
});

function namesIn(values: string[]): string[] {
  return values.flatMap((value) => value.split(',')).map((name) => name.trim());
}

function parseCall([name, json]: [string, string]): ToolCall {
  const mistake = (cause: string): UsageError =>
    new UsageError(`The arguments of --call ${name} ${cause} For none, give '{}'.`);
  let parsed: unknown;
  try {
    parsed = JSON.parse(json);
  } catch {
    throw mistake(`are not JSON. Quote them for the shell, as in '{"message":"hi"}'.`);
  }
  if (typeof parsed !== 'object' || parsed === null || Array.isArray(parsed)) throw mistake('must be a JSON object.');
  return { name, arguments: parsed as Record<string, unknown> };
}

/** The token that `mcpwire login` saved. With none, or one that cannot be renewed, the challenge is still checked. */
async function savedToken(invocation: CheckInvocation, target: ResolvedTarget): Promise<string | undefined> {
  if (!target.url) return undefined;
  const { auth } = await (await import('../connection.ts')).loginOptions(invocation, target);
  if (typeof auth !== 'object') return auth;
  try {
    return await auth.authorizer({ url: target.url, tls: undefined, signal: invocation.signal }).token();
  } catch (error) {
    invocation.terminal.warn(`The saved login was not used: ${messageOf(error)}`);
    return undefined;
  }
}

/** Like every other command, this one cannot connect to a server that lacks the pinned revision. */
function unreachable(error: unknown): never {
  const lacksRevision = error instanceof McpwireError && error.code === 'UNSUPPORTED';
  throw lacksRevision ? new CommandError(EXIT.unreachable, error.message) : error;
}

async function list(
  { flags, terminal }: CheckInvocation,
  selection: { only: string[]; skip: string[] },
): Promise<number> {
  const { describeChecks } = await import('../../check/checks.ts');
  const version = flags['protocol-version'];
  const checks = describeChecks(selection).filter(
    ({ revisions }) => version === undefined || revisions.includes(version),
  );
  if (flags.json) terminal.out.json(checks);
  else
    terminal.out.table(
      checks.map(({ id, level, title }) => [id, level, title]),
      ['cyan', 'dim'],
    );
  return EXIT.ok;
}

async function checkDestinations({ flags }: CheckInvocation): Promise<void> {
  const paths = FORMATS.flatMap((format) => flags[format] ?? []);
  if (paths.filter((path) => path === STDOUT).length + Number(flags.json) > 1) {
    throw new UsageError('Only one report can go to stdout. Give the others a file.');
  }
  const files = [...paths.filter((path) => path !== STDOUT), ...(flags.baseline === undefined ? [] : [flags.baseline])];
  const repeated = files.find((path, index) => files.indexOf(path) !== index);
  if (repeated !== undefined) throw new UsageError(`${repeated} is named twice. Give each report a file of its own.`);
  for (const path of files.filter((each) => each !== flags.baseline || flags['update-baseline'])) {
    await access(dirname(path), constants.W_OK).catch(() => {
      throw new UsageError(`Cannot write ${path}: its folder does not exist or is not writable.`);
    });
  }
}

async function readBaseline({ flags }: CheckInvocation): Promise<KnownFailure[]> {
  const { baseline: path, 'update-baseline': updating } = flags;
  if (path === undefined && updating) throw new UsageError('--update-baseline needs --baseline FILE.');
  if (path === undefined) return [];
  const bytes = await readFile(path).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'ENOENT') throw new UsageError(`Cannot read the baseline ${path}: ${messageOf(error)}`);
    if (!updating) throw new UsageError(`The baseline ${path} does not exist. Add --update-baseline to write it.`);
  });
  return bytes ? (await import('../../check/baseline.ts')).parseBaseline(bytes, path) : [];
}

async function reviseBaseline(
  { flags, terminal }: CheckInvocation,
  known: KnownFailure[],
  report: Report,
): Promise<KnownFailure[]> {
  if (flags.baseline === undefined) return known;
  const { formatBaseline, nowPassing, unknownIds, updateBaseline } = await import('../../check/baseline.ts');
  for (const id of unknownIds(known)) terminal.warn(`The baseline has ${id}, which is not a check. See --list.`);
  if (flags['update-baseline']) {
    const updated = updateBaseline(known, report, flags.strict);
    await writeFile(flags.baseline, formatBaseline(updated));
    return updated;
  }
  const ids = [...new Set(nowPassing(known, report).map(({ id }) => id))];
  if (ids.length > 0)
    terminal.warn(`The baseline has checks that no longer fail: ${ids.join(', ')}. --update-baseline drops them.`);
  return known;
}

async function print({ flags, terminal: { out } }: CheckInvocation, report: Report, policy: Policy): Promise<void> {
  const { htmlReport: html, junitReport: junit, tapReport: tap } = await import('../../check/index.ts');
  const render = (format: (typeof FORMATS)[number]): string => ({ html, junit, tap })[format](report, policy);
  const onStdout = FORMATS.find((format) => flags[format] === STDOUT);
  if (onStdout) out.line(render(onStdout).trimEnd());
  else if (flags.json) out.json(report);
  else {
    const { renderText } = await import('../../check/reporters/text.ts');
    const { width } = out;
    const text = renderText(report, policy, {
      paint: (tone, words) => out.paint(tone, words),
      wrap: (words, margin) => wrap(words, Math.max(width - margin, 20)),
      width,
    });
    out.line(text.trimEnd());
  }
  for (const format of FORMATS) {
    const path = flags[format];
    if (path !== undefined && path !== STDOUT) await writeFile(path, render(format));
  }
}
