/** Lifecycle (legacy): the handshake, the negotiation of a version, and keeping to what was negotiated. */
import type { Message } from '../drivers/exchange.ts';
import { broken, doubtful, every, expect, heard, held, inconclusive, notApplicable, worst } from '../finding.ts';
import { at, show } from '../json.ts';
import { isLegacy, LEGACY, NO_SUCH_VERSION } from '../revisions.ts';
import { CHANNELS, NETWORK, section } from '../rule.ts';
import { conform, initializeResult } from '../schema.ts';
import { NO_MESSAGES } from './messages.ts';
import { QUIET_MS } from './requests.ts';

/** The client capability that each request of a server needs. */
export const NEEDS = new Map<unknown, string>([
  ['roots/list', 'roots'],
  ['sampling/createMessage', 'sampling'],
  ['elicitation/create', 'elicitation'],
]);

/** The server capability that each notification needs. */
const ANNOUNCED_BY = new Map<unknown, string[]>([
  ['notifications/tools/list_changed', ['tools', 'listChanged']],
  ['notifications/prompts/list_changed', ['prompts', 'listChanged']],
  ['notifications/resources/list_changed', ['resources', 'listChanged']],
  ['notifications/resources/updated', ['resources', 'subscribe']],
]);

export const lifecycle = section({ spec: 'basic/lifecycle#initialization', revisions: LEGACY }, [
  {
    id: 'lifecycle/initialize',
    level: 'MUST',
    title: '`initialize` gets a result',
    expected: "The server's version, capabilities and name",
    fix: 'Check that this is the MCP endpoint, and that the server answers initialize.',
    judge: (_traffic, { opening, sessions }) => {
      const { door, driver } = sessions[0]!;
      if (opening.unsent && driver.opening?.succeeded) inconclusive('The stream gave no endpoint to use.', door);
      return expect(opening.answer !== undefined && opening.error === undefined, door.method, door);
    },
  },
  {
    id: 'lifecycle/initialize-result',
    level: 'MUST',
    title: "The result of `initialize` has a version, capabilities and the server's name and version",
    expected: 'An InitializeResult, as the schema defines it',
    fix: 'Answer with protocolVersion, capabilities (an object for each) and serverInfo { name, version }.',
    judge: (traffic, { revision, opening }) =>
      conform(
        traffic.results('initialize').filter(({ value }) => value === opening.result),
        initializeResult,
        revision,
        'initialize got no result.',
      ),
  },
  {
    id: 'lifecycle/unknown-version',
    level: 'MUST',
    stage: 'apart',
    oncePerEra: true,
    spec: 'basic/lifecycle#version-negotiation',
    title: 'Asked for a version that it does not support, a server answers with one that it does',
    expected: 'A revision that the server supports',
    fix: 'Echo the requested version only if it is in your list; otherwise answer with your newest.',
    async probe(visit) {
      const offer = heard(await visit.subject.offer(NO_SUCH_VERSION));
      const version = offer.result?.protocolVersion;
      // The same page that demands another version gives an error as its example of a mismatch.
      if (!offer.result) return doubtful(`${NO_SUCH_VERSION} got ${offer.outcome}`, offer);
      if (isLegacy(version)) return held(offer);
      if (typeof version !== 'string') inconclusive('The result names no version.', offer);
      const actual = `Asked for ${NO_SUCH_VERSION}, it answered ${show(version)}`;
      const mayExist = version !== NO_SUCH_VERSION && /\d{4}-/.test(version);
      return mayExist ? doubtful(actual, offer) : broken(actual, offer);
    },
  },
  {
    id: 'lifecycle/same-version',
    level: 'MUST',
    stage: 'apart',
    oncePerEra: true,
    spec: 'basic/lifecycle#version-negotiation',
    title: 'Asked for a version that it supports, a server answers with the same',
    expected: 'The version that was asked for',
    fix: 'Answer with the requested version whenever it is one that you support.',
    async probe({ subject }) {
      const supported = [...subject.offers.values()].filter((offer) => isLegacy(offer.result?.protocolVersion));
      if (supported.length === 0) inconclusive('The server named no known revision.');
      const findings = [];
      for (const evidence of supported) {
        const version = evidence.result!.protocolVersion;
        const offer = isLegacy(version) ? heard(await subject.offer(version)) : evidence;
        const actual = `It offers ${show(version)} by itself, but asked for it answered ${show(offer.result?.protocolVersion)}`;
        findings.push(
          !offer.result || offer.result.protocolVersion === version ? held(offer) : broken(actual, evidence, offer),
        );
      }
      return worst(findings);
    },
  },
  {
    id: 'lifecycle/latest-version',
    level: 'SHOULD',
    stage: 'apart',
    oncePerEra: true,
    spec: 'basic/lifecycle#version-negotiation',
    title: 'The version offered in place of an unknown one is the newest that the server supports',
    expected: 'Its newest legacy revision',
    fix: 'Fall back to your newest version, not your oldest.',
    async probe(visit) {
      const offer = heard(await visit.subject.offer(NO_SUCH_VERSION));
      const version = offer.result?.protocolVersion;
      if (!isLegacy(version)) inconclusive('The server offered no known revision.', offer);
      const older = LEGACY.indexOf(version) < LEGACY.indexOf(visit.revision);
      return older
        ? broken(`It offered ${version}, though it speaks ${visit.revision}.`, offer, visit.opening)
        : held(offer);
    },
  },
  {
    id: 'lifecycle/no-early-requests',
    level: 'SHOULD',
    stage: 'apart',
    oncePerEra: true,
    title: 'Before `notifications/initialized`, a server sends no request but ping',
    expected: 'No request',
    fix: 'Wait for notifications/initialized before asking the client for roots or input.',
    async probe(visit) {
      const session = await visit.connect();
      session.start(undefined, { roots: {}, sampling: {}, elicitation: {} });
      const opening = heard(await session.initialize());
      if (visit.subject.transport === 'streamable-http') await session.fetch('GET', {}, QUIET_MS);
      await session.linger(QUIET_MS);
      const early = session.recorder.messages.find(({ kind, json }) => kind === 'request' && json.method !== 'ping');
      return early ? broken(`It sent ${show(early.json.method)}`, opening, early) : held(opening);
    },
  },
  {
    id: 'lifecycle/early-ping',
    level: 'SHOULD',
    stage: 'hazard',
    oncePerEra: true,
    transports: CHANNELS,
    title: 'A ping before `initialize` is answered, and the handshake still works',
    expected: 'A result for the ping, then one for initialize',
    fix: 'Answer ping at any time.',
    async probe(visit) {
      const session = await visit.connect();
      const ping = session.send('request', session.build('ping'), { unusual: true });
      if (ping.unsent) heard(ping);
      const opening = await session.initialize();
      await session.settle(ping, QUIET_MS);
      if (!opening.result) return broken(`After an early ping, initialize got ${opening.outcome}`, ping, opening);
      const answersPings = visit.sessions.some(({ recorder }) =>
        recorder.exchanges.some(({ method, result }) => method === 'ping' && result),
      );
      if (!answersPings) inconclusive('The server answers no ping at all.', ping);
      return expect(ping.result !== undefined, 'An early ping', ping);
    },
  },
  {
    id: 'lifecycle/client-capabilities',
    level: 'MUST',
    mustSince: '2025-06-18',
    spec: 'basic/lifecycle#operation',
    title: 'A server asks only for what the client declared',
    expected: 'No request for roots, sampling or elicitation, since none was declared',
    fix: "Look at the client's capabilities before sending it a request.",
    judge: (traffic) =>
      every(traffic.messages, NO_MESSAGES, (message) => {
        const needed = message.kind === 'request' ? NEEDS.get(message.json.method) : undefined;
        if (needed === undefined) return undefined;
        const { opening } = traffic.sessionOf(message);
        const declared = at(opening?.sent, 'params', 'capabilities', needed) !== undefined;
        return !declared && broken(`It sent ${show(message.json.method)}`, opening, message);
      }),
  },
  {
    id: 'lifecycle/declared-notifications',
    level: 'MUST',
    mustSince: '2025-06-18',
    spec: 'basic/lifecycle#operation',
    title: 'A server announces changes only where it declared `listChanged` or `subscribe`',
    expected: 'The capability that the notification needs',
    fix: 'Declare listChanged or subscribe for what you announce.',
    judge: (traffic, visit) =>
      every(traffic.notifications().filter(announcedBy), 'The server announced no change.', (message) => {
        const path = announcedBy(message)!;
        const actual = `It sent ${show(message.json.method)} without declaring ${path.join('.')}.`;
        return !visit.declared(...path) && broken(actual, visit.opening, message);
      }),
  },
  {
    id: 'lifecycle/isolation',
    level: 'MUST',
    stage: 'apart',
    oncePerEra: true,
    transports: NETWORK,
    spec: 'basic#responses',
    title: 'A response goes only to the client that sent the request',
    expected: "Nothing on the other client's connection",
    fix: 'Keep one transport for each session, and send a response where its request came from.',
    async probe(visit) {
      const [asker, bystander] = [await visit.open(), await visit.open()];
      if (visit.subject.transport === 'streamable-http') {
        if (!(await bystander.fetch('GET', {}, QUIET_MS)).succeeded)
          notApplicable('The server has no standing stream.');
      }
      const request = asker.send('request', asker.build(visit.harmless), { unusual: true });
      const leaked = (): Message | undefined =>
        bystander.recorder.messages.find(({ kind, json }) => kind === 'response' && json.id === request.ids[0]);
      await bystander.recorder.until(leaked, QUIET_MS);
      if (!leaked()) await asker.settle(request);
      await bystander.recorder.until(leaked, QUIET_MS / 4);
      const leak = leaked();
      if (!leak) return held(heard(request));
      // The stream's own entries would bury the one that matters.
      return broken("One client's answer arrived on another's connection.", request, {
        ...leak.frame,
        carrier: undefined,
      });
    },
  },
]);

function announcedBy({ json }: Message): string[] | undefined {
  return ANNOUNCED_BY.get(json.method);
}
