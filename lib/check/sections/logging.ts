/** Logging: by a level for the session when legacy, and by one for each request when modern. */
import type { Exchange, Message } from '../drivers/exchange.ts';
import { broken, every, expect, expectCode, requireReply, held, notApplicable } from '../finding.ts';
import { at, show } from '../json.ts';
import { LEGACY, META, MODERN } from '../revisions.ts';
import { section } from '../rule.ts';
import { conform, LOG_LEVELS, logParams } from '../schema.ts';
import type { Connection } from '../connection.ts';
import { readAndCall } from '../ordinary-use.ts';
import { isOnTaskSubscription, metaOf } from '../traffic.ts';
import type { Traffic } from '../traffic.ts';
import { NO_MESSAGES } from './messages.ts';

const LOG = 'notifications/message';
const NO_LOGS = 'The server sent no log message.';
const HIGHEST = 'emergency';

export const logging = section({ spec: 'server/utilities/logging#capabilities' }, [
  {
    id: 'logging/declared',
    level: 'MUST',
    title: 'A server that sends log messages declares the capability',
    expected: '"logging" in its capabilities',
    fix: 'Add "logging": {} to the capabilities, or log to stderr.',
    judge: (traffic, server) =>
      every(traffic.notifications(LOG), NO_LOGS, (log) => {
        return server.declared('logging') === undefined && broken('It logs without declaring so.', server.opening, log);
      }),
  },
  {
    id: 'logging/message-shape',
    level: 'MUST',
    spec: 'server/utilities/logging#log-message-notifications',
    title: 'A log message has one of the eight levels, and data',
    expected: 'A level of RFC 5424, and data',
    fix: 'Send { "level": "warning", "data": … }; the levels run from debug to emergency.',
    judge: (traffic, { revision }) => conform(traffic.paramsOf(LOG), logParams, revision, NO_LOGS, 'params'),
  },
  {
    id: 'logging/set-level',
    level: 'SHOULD',
    revisions: LEGACY,
    spec: 'server/utilities/logging#setting-log-level',
    title: 'A server that declares logging lets the client set the level',
    expected: 'A result',
    fix: 'Implement logging/setLevel, or do not declare logging.',
    judge({ exchanges }, server) {
      server.require('logging');
      const request =
        exchanges.find(({ method }) => method === 'logging/setLevel') ?? notApplicable('No level was set.');
      return expect(requireReply(request).error === undefined, 'logging/setLevel', request);
    },
  },
  {
    id: 'logging/keeps-to-level',
    level: 'SHOULD',
    stage: 'shared',
    spec: ['server/utilities/logging#setting-log-level', 'server/utilities/logging#per-request-log-level'],
    title: 'Nothing is logged below the level that the client chose',
    expected: `Nothing below ${HIGHEST}`,
    fix: "Compare each message's level with the client's before sending it.",
    async probe(server) {
      const connection = await server.connection();
      if (lesserLogs(connection).length === 0) notApplicable(NO_LOGS);
      const setting = server.modern ? undefined : await server.ask('logging/setLevel', { level: HIGHEST });
      if (setting?.error !== undefined) notApplicable('The level cannot be set.');
      await connection.roundTrip();
      const earlier = lesserLogs(connection).length;
      await readAndCall(server, connection, server.modern ? { [META.logLevel]: HIGHEST } : {});
      const log = lesserLogs(connection)[earlier];
      return log ? broken(`It logged at ${show(at(log.json, 'params', 'level'))}`, setting, log) : held(setting);
    },
  },
  {
    id: 'logging/invalid-level',
    level: 'SHOULD',
    stage: 'risky',
    malformed: true,
    oncePerEra: true,
    spec: 'server/utilities/logging#error-handling',
    title: 'A level that does not exist gets -32602',
    expected: 'The error -32602',
    fix: 'Answer -32602 (Invalid params) for an unknown level.',
    async probe(server) {
      server.require('logging');
      const request = server.modern
        ? await server.ask(server.safeMethod, undefined, { meta: { [META.logLevel]: 'loudest' } })
        : await server.ask('logging/setLevel', { level: 'loudest' }, {});
      if (request.code === -32601) notApplicable('The level cannot be set.');
      return expectCode(-32602, 'An unknown level', request);
    },
  },
  {
    id: 'logging/only-when-asked',
    level: 'MUST',
    revisions: MODERN,
    spec: 'server/utilities/logging#per-request-log-level',
    title: 'A log message is sent only within a request that gave a log level',
    expected: `No log message without _meta["${META.logLevel}"]`,
    fix: 'Log only on the stream of a request whose _meta has a level, and before its response.',
    judge: (traffic) =>
      every(traffic.messages, NO_MESSAGES, (log) => {
        if (log.json.method !== LOG || isOnTaskSubscription(log, traffic.connectionOf(log))) return undefined;
        const requests = possibleCauses(log, traffic);
        const asked = requests.some(({ sent }) => metaOf(sent, META.logLevel) !== undefined);
        return !asked && broken('It logged though no level was given.', requests.at(-1), log);
      }),
  },
]);

function lesserLogs({ recorder }: Connection): Message[] {
  return recorder.messages.filter(({ json }) => {
    const level = at(json, 'params', 'level') as string;
    return json.method === LOG && level !== HIGHEST && LOG_LEVELS.includes(level);
  });
}

/** The request on whose stream a message came or, on a shared channel, those that were under way. */
function possibleCauses(message: Message, traffic: Traffic): Exchange[] {
  const { carrier, entry } = message.frame;
  if (carrier?.verb === 'POST') return [carrier];
  if (metaOf(message.json, META.subscription) !== undefined) return [];
  return traffic.connectionOf(message).recorder.exchanges.filter(({ kind, start, response }) => {
    return kind === 'request' && start.order < entry.order && (response?.frame.entry.order ?? Infinity) > entry.order;
  });
}
