/** Overview, "General fields" and "Statelessness": `_meta`, and that a modern request stands by itself. */
import type { Exchange } from '../drivers/exchange.ts';
import { broken, doubtful, every, expect, expectCode, requireReply, held, inconclusive, worst } from '../finding.ts';
import type { Finding } from '../finding.ts';
import { at, isObject, objectsIn, show } from '../json.ts';
import { META, MODERN, since } from '../revisions.ts';
import { section, STREAMABLE } from '../rule.ts';
import { implementation } from '../schema.ts';
import type { Part, Traffic } from '../traffic.ts';
import { LISTS } from '../server-at-revision.ts';
import type { ServerAtRevision } from '../server-at-revision.ts';

const LABEL = /^[a-z]([a-z\d-]*[a-z\d])?$/i;
const NAME = /^([a-z\d]([\w.-]*[a-z\d])?)?$/i;
const TRACE_PARENT = /^(?!ff)[\da-f]{2}-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2}(-|$)/;

export function isMetaKey(key: string): boolean {
  const slash = key.indexOf('/');
  const labels = slash === -1 ? [] : key.slice(0, slash).split('.');
  return labels.every((label) => LABEL.test(label)) && NAME.test(key.slice(slash + 1));
}

export const meta = section({ spec: 'basic#_meta', revisions: MODERN }, [
  {
    id: 'meta/key-names',
    level: 'MUST',
    revisions: since('2025-06-18'),
    title: '`_meta` is an object whose keys are a name, after an optional prefix of dotted labels',
    expected: 'Keys such as com.example/trace-id, which begin and end with a letter or digit',
    fix: 'Name keys as com.example/name, with only letters, digits, "-", "_" and "." in the name.',
    judge: (traffic) =>
      every(metaObjects(traffic), 'The server sent no _meta.', ({ value: { _meta } }) => {
        if (!isObject(_meta)) return `_meta is not an object: ${show(_meta)}`;
        const key = Object.keys(_meta).find((each) => !isMetaKey(each));
        return key !== undefined && `_meta has the key ${show(key)}`;
      }),
  },
  {
    id: 'meta/trace-context',
    level: 'MUST',
    title: 'A `traceparent` in `_meta` has the form that W3C Trace Context gives it',
    expected: 'version-traceid-parentid-flags, in lower-case hexadecimal',
    fix: 'Let an OpenTelemetry propagator write traceparent, or use a key of your own.',
    judge: (traffic) =>
      every(
        metaObjects(traffic).filter(({ value }) => at(value, '_meta', 'traceparent') !== undefined),
        'The server sent no trace context.',
        ({ value }) => {
          const parent = at(value, '_meta', 'traceparent');
          return !(typeof parent === 'string' && TRACE_PARENT.test(parent)) && `traceparent is ${show(parent)}`;
        },
      ),
  },
  {
    id: 'meta/server-info',
    level: 'SHOULD',
    title: 'Every result names the server in its `_meta`',
    expected: `A name and a version in _meta["${META.serverInfo}"]`,
    fix: `Add _meta["${META.serverInfo}"] to each result.`,
    judge: (traffic) =>
      every(traffic.completed(), 'The server sent no result.', ({ value, proof }) => {
        const absent = at(value, '_meta', META.serverInfo) === undefined;
        return absent && `The result of ${proof.exchange!.method} does not name the server.`;
      }),
  },
  {
    id: 'meta/server-info-shape',
    level: 'MUST',
    title: 'Where a result names the server, it gives a name and a version',
    expected: 'An Implementation, as the schema defines it',
    fix: 'Give both name and version, as strings.',
    judge: (traffic, { revision }) =>
      every(
        traffic.completed().filter(({ value }) => at(value, '_meta', META.serverInfo) !== undefined),
        'No result named the server.',
        ({ value }) => implementation(at(value, '_meta', META.serverInfo), 'serverInfo', revision),
      ),
  },
  {
    id: 'meta/required-fields',
    level: 'MUST',
    stage: 'shared',
    malformed: true,
    title: "A request without its version or the client's capabilities gets -32602, whatever came before it",
    expected: 'The error -32602',
    fix: 'Read protocolVersion and clientCapabilities from the _meta of each request, and refuse it if one is missing.',
    async probe(server) {
      const findings = (await server.once(omitRequiredFields)).map(({ what, exchange, headerMismatch }) =>
        headerMismatch ? held(exchange) : expectCode(-32602, what, exchange),
      );
      return worst([...findings, await omitAllOfMeta(server)]);
    },
  },
  {
    id: 'meta/required-fields-status',
    level: 'MUST',
    stage: 'shared',
    malformed: true,
    transports: STREAMABLE,
    title: 'The refusal of a request without its required `_meta` comes with HTTP 400',
    expected: 'HTTP 400',
    fix: 'Validate _meta before writing the HTTP head, and set the status to 400.',
    async probe(server) {
      const refusals = (await server.once(omitRequiredFields)).filter(({ exchange }) => exchange.error !== undefined);
      if (refusals.length === 0) inconclusive('No such request was refused.');
      return worst(refusals.map(({ what, exchange }) => expect(exchange.status === 400, what, exchange)));
    },
  },
  {
    id: 'meta/client-info-optional',
    level: 'MUST',
    stage: 'shared',
    title: 'A request need not name its client',
    expected: 'A result',
    fix: `Treat _meta["${META.clientInfo}"] as optional.`,
    async probe(server) {
      await server.control();
      const request = await server.ask(server.safeMethod, undefined, { meta: { [META.clientInfo]: undefined } });
      return expect(request.result !== undefined, 'A request without clientInfo', request);
    },
  },
  {
    id: 'meta/no-handshake',
    level: 'MUST',
    stage: 'separate',
    spec: 'basic#statelessness',
    title: 'The first request on a connection is served, with no `server/discover` before it',
    expected: 'A result',
    fix: 'Keep nothing from earlier requests: each carries its own version and capabilities.',
    async probe(server) {
      if (server.safeMethod === 'server/discover') inconclusive('No other method is known to work.');
      const connection = await server.connect();
      const first = connection.send('request', connection.build(server.safeMethod), { unusual: true });
      await connection.awaitResponse(first, server.target.openingMs);
      return expect(requireReply(first).result !== undefined, `${first.method} as a first request`, first);
    },
  },
]);

interface Omission {
  what: string;
  exchange: Exchange;
  /** With no version in the body, the header matches nothing, so -32020 is as right as -32602. */
  headerMismatch: boolean;
}

async function omitRequiredFields(server: ServerAtRevision): Promise<Omission[]> {
  await server.control();
  const overHttp = server.target.transport === 'streamable-http';
  // On a channel only the version marks a request as modern. Without it, a server of both eras may take it for legacy.
  const mayLackVersion = overHttp || !server.hasLegacy();
  const omissions: Omission[] = [];
  for (const key of mayLackVersion ? [META.capabilities, META.version] : [META.capabilities]) {
    const exchange = await server.ask(server.safeMethod, undefined, { meta: { [key]: undefined } });
    const headerMismatch = overHttp && key === META.version && exchange.code === -32020;
    omissions.push({ what: `A request without ${key}`, exchange, headerMismatch });
  }
  return omissions;
}

/** Such a request looks like a legacy one, so any refusal will do, and a server of both eras may even serve it. */
async function omitAllOfMeta(server: ServerAtRevision): Promise<Finding> {
  if (server.hasLegacy() && server.target.transport !== 'streamable-http') return held();
  const connection = await server.connection();
  const bare = await connection.awaitResponse(
    connection.send('request', { ...connection.build(server.safeMethod), params: {} }, { unusual: true }),
  );
  if (!bare.result) return held(bare);
  return (server.hasLegacy() ? doubtful : broken)(`A request with no _meta got ${bare.outcome}`, bare);
}

/** The places where the protocol itself has `_meta`. Inside a schema or structured content it is only data. */
function metaObjects(traffic: Traffic): Part[] {
  const params = traffic.messages.flatMap((proof) => objectsIn([proof.json.params]).map((value) => ({ value, proof })));
  const listed = Object.entries(LISTS).flatMap(([name, { method }]) => traffic.entries(method, name));
  // In these, the shape's own check reports a `_meta` that is no object.
  const nested = [...listed, ...traffic.content, ...traffic.resourceContents].filter(({ value }) =>
    isObject(value._meta),
  );
  return [...traffic.results(), ...params, ...nested].filter(({ value }) => value._meta !== undefined);
}
