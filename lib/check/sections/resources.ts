/** Resources, and the content that tools and prompts share with them. */
import type { Message } from '../drivers/exchange.ts';
import { doubtful, every, expect, expectCode, requireReply, notApplicable } from '../finding.ts';
import { show } from '../json.ts';
import { LEGACY, since } from '../revisions.ts';
import type { Revision } from '../revisions.ts';
import { section } from '../rule.ts';
import { conform, readResult, resourceList, templateList, updatedParams } from '../schema.ts';
import { PLACEHOLDER } from '../ordinary-use.ts';
import type { Part } from '../traffic.ts';
import { ABSENT } from '../server-at-revision.ts';
import type { ServerAtRevision } from '../server-at-revision.ts';

const SCHEME = /^[a-z][a-z\d+.-]*:/i;
/** What RFC 3986 does not allow anywhere in a URI. Letters beyond ASCII make it an IRI, which is judged more mildly. */
const NOT_IN_URI = /[\0- "<>\\^`{|}\x7f]|%(?![\da-f]{2})/i;
const EXPRESSION = /\{[+#./;?&]?[\w%.]+(:\d+|\*)?(,[\w%.]+(:\d+|\*)?)*\}/g;
const CONTENT_SINCE: Record<string, Revision> = { audio: '2025-03-26', resource_link: '2025-06-18' };

export const resources = section({ spec: 'server/resources#resource' }, [
  {
    id: 'resources/list-shape',
    level: 'MUST',
    title: 'Each listed resource has a URI and a name',
    expected: 'A ListResourcesResult, as the schema defines it',
    fix: 'Give every resource a uri and a name; leave out fields rather than sending null.',
    judge: (traffic, { revision }) =>
      conform(traffic.completed('resources/list'), resourceList, revision, 'The server listed no resources.'),
  },
  {
    id: 'resources/templates-shape',
    level: 'MUST',
    spec: 'server/resources#resource-templates',
    title: 'Each listed template has a URI template and a name',
    expected: 'A ListResourceTemplatesResult, as the schema defines it',
    fix: 'Answer with resourceTemplates, each with a uriTemplate and a name.',
    judge: (traffic, { revision }) =>
      conform(traffic.completed('resources/templates/list'), templateList, revision, 'The server listed no templates.'),
  },
  {
    id: 'resources/template-syntax',
    level: 'SHOULD',
    spec: 'server/resources#resource-templates',
    title: 'A URI template follows RFC 6570',
    expected: 'Expressions such as {name} or {+path}',
    fix: 'Close each brace, and use only letters, digits and "_" in the name of a variable.',
    judge: (traffic) =>
      every(
        traffic.entries('resources/templates/list', 'resourceTemplates'),
        'The server listed no templates.',
        ({ value: { uriTemplate } }) => {
          return (
            typeof uriTemplate === 'string' &&
            /[{}]/.test(uriTemplate.replace(EXPRESSION, '')) &&
            `A template is ${show(uriTemplate)}`
          );
        },
      ),
  },
  {
    id: 'resources/read-shape',
    level: 'MUST',
    spec: 'server/resources#resource-contents',
    title: 'What is read has a URI, and text or a blob',
    expected: 'A ReadResourceResult, as the schema defines it',
    fix: 'Answer with { "contents": [{ "uri": "…", "text": "…" }] }.',
    judge: (traffic, { revision }) =>
      conform(traffic.completed('resources/read'), readResult, revision, 'No resource was read.'),
  },
  {
    id: 'resources/valid-uris',
    level: 'MUST',
    mustSince: '2025-06-18',
    spec: 'server/resources#common-uri-schemes',
    title: "A resource's URI follows RFC 3986",
    expected: 'A scheme, and no spaces or other excluded characters',
    fix: 'Start each URI with a scheme, and percent-encode the rest.',
    judge(traffic) {
      const links = traffic.content.filter(({ value }) => value.type === 'resource_link');
      const all = [...traffic.entries('resources/list', 'resources'), ...traffic.resourceContents, ...links];
      return every(all, 'The server named no resource.', ({ value: { uri }, proof }) => {
        if (typeof uri !== 'string' || isPlaceholder(uri, proof)) return undefined;
        if (!SCHEME.test(uri) || NOT_IN_URI.test(uri)) return `A URI is ${show(uri)}`;
        return (
          /[^\0-\x7f]/.test(uri) && doubtful(`A URI has characters that should be percent-encoded: ${show(uri)}`, proof)
        );
      });
    },
  },
  {
    id: 'resources/not-found',
    level: 'MUST',
    mustSince: '2026-07-28',
    stage: 'risky',
    oncePerEra: true,
    spec: 'server/resources#error-handling',
    title: 'Reading a resource that does not exist gets -32602, or -32002 before 2026-07-28',
    expected: 'The error -32602 from 2026-07-28, and -32002 before it',
    fix: "Answer with the revision's error for a missing resource, never with empty contents.",
    async probe(server) {
      server.require('resources');
      const read = await server.ask('resources/read', { uri: absentUri(server) });
      const { contents, resultType } = read.result ?? {};
      if ((Array.isArray(contents) && contents.length > 0) || resultType === 'input_required') {
        return doubtful(
          'A made-up URI was served, which is right only if the server has a resource for every URI.',
          read,
        );
      }
      return expectCode(server.modern ? -32602 : -32002, 'A made-up URI', read);
    },
  },
  {
    id: 'resources/subscribable',
    level: 'SHOULD',
    revisions: LEGACY,
    spec: 'server/resources#subscriptions',
    title: 'A server that declares `subscribe` implements `resources/subscribe`',
    expected: 'A result',
    fix: 'Implement resources/subscribe and resources/unsubscribe, or do not declare subscribe.',
    judge({ exchanges }) {
      const request = exchanges.find(({ method }) => method === 'resources/subscribe');
      if (!request) notApplicable('The server offers nothing to subscribe to.');
      return expect(requireReply(request).code !== -32601, 'resources/subscribe', request);
    },
  },
  {
    id: 'resources/updated-shape',
    level: 'MUST',
    spec: 'server/resources#subscriptions',
    title: 'The notice of an update names the resource',
    expected: 'A string in params.uri',
    fix: 'Send the URI of the resource that changed.',
    judge: (traffic, { revision }) =>
      every(traffic.notifications('notifications/resources/updated'), 'No resource was updated.', ({ json }) =>
        updatedParams(json.params, 'params', revision),
      ),
  },
  {
    id: 'content/base64',
    level: 'MUST',
    spec: 'server/resources#security-considerations',
    title: 'Images, audio and blobs are in base64',
    expected: 'Standard base64',
    fix: 'Send the bare base64, with no "data:" prefix and not the URL-safe alphabet.',
    judge(traffic) {
      const media = traffic.content.filter(({ value }) => value.type === 'image' || value.type === 'audio');
      const payloadOf = ({ value }: Part): unknown => ('type' in value ? value.data : value.blob);
      const binary = [...media, ...traffic.resourceContents].filter((part) => typeof payloadOf(part) === 'string');
      return every(binary, 'The server sent no binary data.', (part) => {
        if (isPlaceholder(payloadOf(part) as string, part.proof)) return undefined;
        // Line breaks and missing padding are read by every decoder.
        const digits = (payloadOf(part) as string).replace(/[\r\n]/g, '').replace(/={1,2}$/, '');
        return (/[^A-Za-z\d+/]/.test(digits) || digits.length % 4 === 1) && `The data is ${show(payloadOf(part))}`;
      });
    },
  },
  {
    id: 'content/known-types',
    level: 'SHOULD',
    revisions: LEGACY,
    spec: 'basic/lifecycle#operation',
    title: 'Content is of a type that the agreed revision has',
    expected: 'No audio before 2025-03-26, and no resource link before 2025-06-18',
    fix: 'For an older client, turn newer kinds of content into text.',
    judge: ({ content }, { revision }) =>
      every(content, 'The server sent no content.', ({ value: { type } }) => {
        const first = type === 'audio' || type === 'resource_link' ? CONTENT_SINCE[type] : undefined;
        return first && !since(first).includes(revision) && `It sent ${show(type)}, which came with ${first}.`;
      }),
  },
]);

/** A prompt may put its argument where a URI or data belongs, and the checker made that argument up. */
function isPlaceholder(text: string, { exchange }: Message): boolean {
  return exchange?.method === 'prompts/get' && text.startsWith(PLACEHOLDER);
}

/** In a scheme of its own, so that it matches none of the server's templates and names no file or host. */
function absentUri({ target }: ServerAtRevision): string {
  return `mcpwire-check://${ABSENT}/${target.nextId()}`;
}
