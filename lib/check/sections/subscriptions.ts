/** Subscriptions (2026-07-28): the streams that ordinary use opened with `subscriptions/listen`. */
import type { Exchange, Message } from '../drivers/exchange.ts';
import { broken, every, held, inconclusive, notApplicable } from '../finding.ts';
import { at, show } from '../json.ts';
import { META, MODERN } from '../revisions.ts';
import { CHANNELS, section } from '../rule.ts';
import { acknowledgedParams } from '../schema.ts';
import { ACKNOWLEDGED, listen, messagesOf, readAndCall } from '../ordinary-use.ts';
import { metaOf } from '../traffic.ts';
import type { Traffic } from '../traffic.ts';
import type { ServerAtRevision } from '../server-at-revision.ts';
import { NO_MESSAGES } from './messages.ts';
import { QUIET_MS } from './requests.ts';

interface Subscription {
  proof: Exchange;
  filter: unknown;
  messages: Message[];
}

const NONE = 'The server opened no subscription.';

/** The field of a filter that asks for each notification. */
const ASKED_BY = new Map<unknown, string>([
  ['notifications/tools/list_changed', 'toolsListChanged'],
  ['notifications/prompts/list_changed', 'promptsListChanged'],
  ['notifications/resources/list_changed', 'resourcesListChanged'],
  ['notifications/resources/updated', 'resourceSubscriptions'],
]);

export const subscriptions = section({ spec: 'basic/patterns/subscriptions#acknowledgment', revisions: MODERN }, [
  {
    id: 'subscriptions/implemented',
    level: 'SHOULD',
    spec: 'server/tools#list-changed-notification',
    title: 'A server that declares `listChanged` or `subscribe` implements `subscriptions/listen`',
    expected: 'An acknowledgment',
    fix: 'Implement subscriptions/listen, or declare neither listChanged nor subscribe.',
    judge({ exchanges }, server) {
      const request =
        exchanges.find(({ method }) => method === 'subscriptions/listen') ?? inconclusive('None was tried.');
      if (request.blocked || request.unsent) inconclusive(`subscriptions/listen got ${request.outcome}`, request);
      if (request.error === undefined && (request.status ?? 200) < 400) return held(request);
      if (!announcesChanges(server)) notApplicable('The server announces no changes.');
      if (request.code !== -32601 && request.status !== 404)
        inconclusive(`subscriptions/listen got ${request.outcome}`, request);
      return broken(`subscriptions/listen got ${request.outcome}`, server.opening, request);
    },
  },
  {
    id: 'subscriptions/acknowledged-first',
    level: 'MUST',
    title: 'The first message of a subscription is its acknowledgment',
    expected: ACKNOWLEDGED,
    fix: 'Write the acknowledgment before you register the subscriber.',
    judge: (traffic, server) =>
      every(opened(traffic), NONE, ({ proof, messages: [first] }) => {
        if (first)
          return first.json.method !== ACKNOWLEDGED && broken(`The first was ${show(first.json.method)}`, proof, first);
        // A server that has nothing to announce may be as ignorant of the method as one that refuses it.
        if (!proof.response && proof.status === undefined && !announcesChanges(server)) notApplicable(NONE);
        return 'No acknowledgment came.';
      }),
  },
  {
    id: 'subscriptions/acknowledged-subset',
    level: 'MUST',
    title: 'The acknowledgment lists what will be sent, out of what was asked for',
    expected: 'params.notifications, with nothing that the request did not have',
    fix: "Answer with the part of the request's filter that you honour.",
    judge: (traffic, { revision }) =>
      every(opened(traffic), NONE, ({ proof, filter, messages }) => {
        const acknowledgment = messages.find(({ json }) => json.method === ACKNOWLEDGED);
        if (!acknowledgment) return undefined;
        const fault = acknowledgedParams(acknowledgment.json.params, 'params', revision);
        const agreed = at(acknowledgment.json, 'params', 'notifications');
        const extra = [...ASKED_BY.values()].find((field) => {
          const granted = [at(agreed, field) || []].flat();
          return granted.some((each) => ![at(filter, field)].flat().includes(each));
        });
        return (
          (fault ?? extra) !== undefined &&
          broken(fault ?? `It grants ${extra} beyond the request.`, proof, acknowledgment)
        );
      }),
  },
  {
    id: 'subscriptions/tagged',
    level: 'MUST',
    spec: 'basic/patterns/subscriptions#receiving-notifications',
    title: 'Every message of a subscription carries the id of its request',
    expected: `The request's id in _meta["${META.subscription}"]`,
    fix: `Copy the id of subscriptions/listen, with its type, into _meta["${META.subscription}"].`,
    judge: (traffic) =>
      every(opened(traffic), NONE, ({ proof, messages }) => {
        const [id] = proof.ids;
        const untagged = messages.find((each) => !isRequestScoped(each) && metaOf(each.json, META.subscription) !== id);
        if (untagged) return broken(`The tag is ${show(metaOf(untagged.json, META.subscription))}`, proof, untagged);
        const closing = messages.length > 0 && proof.result && at(proof.result, '_meta', META.subscription) !== id;
        return closing && 'The result that ends the subscription lacks its tag.';
      }),
  },
  {
    id: 'subscriptions/only-requested',
    level: 'MUST',
    spec: 'basic/patterns/subscriptions#opening-a-stream',
    title: 'A change is announced only on a subscription that asked for its kind',
    expected: 'Only the kinds in the filter',
    fix: 'Send change notifications only on subscriptions/listen, tagged, and only where the filter has them.',
    judge(traffic) {
      const all = opened(traffic);
      return every(traffic.messages, NO_MESSAGES, (message) => {
        const { method } = message.json;
        const field = ASKED_BY.get(method);
        if (field === undefined) return undefined;
        const subscription = all.find(({ messages }) => messages.includes(message));
        if (!subscription) return `It sent ${show(method)} outside any subscription.`;
        const asked = [at(subscription.filter, field) ?? []].flat().length > 0;
        return !asked && broken(`It sent ${show(method)}, which was not asked for.`, subscription.proof, message);
      });
    },
  },
  {
    id: 'subscriptions/ends-gracefully',
    level: 'SHOULD',
    spec: 'basic/patterns/subscriptions#graceful-closure',
    title: 'A server that ends a subscription answers its request',
    expected: 'A result for subscriptions/listen',
    fix: 'Send the result of subscriptions/listen before closing its stream.',
    judge: (traffic) =>
      every(
        opened(traffic).filter(
          ({ proof }) => proof.response ?? (proof.form === 'events' && proof.end?.by === 'server'),
        ),
        'The server ended no subscription.',
        ({ proof }) => !proof.response && 'It ended with no result.',
      ),
  },
  {
    id: 'subscriptions/cancelled',
    level: 'MUST',
    stage: 'shared',
    transports: CHANNELS,
    spec: 'basic/transports/stdio#cancellation',
    title: 'A cancelled subscription sends nothing more',
    expected: 'No notification with its tag',
    fix: 'Remove the subscriber when notifications/cancelled names its request.',
    async probe(server) {
      const connection = await server.connection();
      const changes = (): Message[] => connection.recorder.messages.filter(({ json }) => ASKED_BY.has(json.method));
      if (changes().length === 0) notApplicable('The server announced no change, so its silence would show nothing.');
      const request = await listen(connection, {
        toolsListChanged: true,
        promptsListChanged: true,
        resourcesListChanged: true,
      });
      const cancel = await connection.notify('notifications/cancelled', { requestId: request.ids[0] });
      // What was already on its way when the cancellation arrived is no fault.
      await connection.wait(QUIET_MS / 2);
      const known = messagesOf(request, connection).length;
      await readAndCall(server, connection, {});
      await connection.wait(QUIET_MS);
      const late = messagesOf(request, connection)[known];
      return late
        ? broken(`It sent ${show(late.json.method)} afterwards.`, request, cancel, late)
        : held(request, cancel);
    },
  },
]);

/** The subscriptions that were not refused. */
function opened({ connections }: Traffic): Subscription[] {
  return connections.flatMap((connection) =>
    connection.recorder.exchanges
      .filter(
        ({ method, error, status = 200, unsent }) =>
          method === 'subscriptions/listen' && error === undefined && status < 400 && !unsent,
      )
      .map((proof) => ({
        proof,
        filter: at(proof.sent, 'params', 'notifications'),
        messages: messagesOf(proof, connection),
      })),
  );
}

/** These have no place on a subscription, and their own sections say so. */
function isRequestScoped({ json }: Message): boolean {
  return (
    json.method === 'notifications/message' ||
    json.method === 'notifications/progress' ||
    json.method === 'notifications/cancelled'
  );
}

function announcesChanges(server: ServerAtRevision): boolean {
  const listChanged = ['tools', 'prompts', 'resources'].some(
    (feature) => server.declared(feature, 'listChanged') === true,
  );
  return listChanged || server.declared('resources', 'subscribe') === true;
}
