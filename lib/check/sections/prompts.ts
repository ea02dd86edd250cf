/** Prompts, and Completion of their arguments. */
import { every, expect, expectCode, requireReply, notApplicable } from '../finding.ts';
import { at, objectsIn } from '../json.ts';
import { since } from '../revisions.ts';
import { section } from '../rule.ts';
import { completeResult, conform, promptList, promptResult } from '../schema.ts';
import { ABSENT } from '../server-at-revision.ts';

const MAX_COMPLETIONS = 100;
const NO_COMPLETIONS = 'The server completed nothing.';

export const prompts = section({ spec: 'server/prompts#error-handling' }, [
  {
    id: 'prompts/list-shape',
    level: 'MUST',
    spec: 'server/prompts#prompt',
    title: 'Each listed prompt, and each of its arguments, has a name',
    expected: 'A ListPromptsResult, as the schema defines it',
    fix: 'Give every prompt a name, and its arguments as a list; leave out fields rather than sending null.',
    judge: (traffic, { revision }) =>
      conform(traffic.completed('prompts/list'), promptList, revision, 'The server listed no prompts.'),
  },
  {
    id: 'prompts/get-shape',
    level: 'MUST',
    spec: 'server/prompts#promptmessage',
    title: "A prompt's messages each have the role `user` or `assistant`, and one content block",
    expected: 'A GetPromptResult, as the schema defines it',
    fix: 'Return { "messages": [{ "role": "user", "content": { "type": "text", "text": "…" } }] }.',
    judge: (traffic, { revision }) =>
      conform(traffic.completed('prompts/get'), promptResult, revision, 'No prompt was got.'),
  },
  {
    id: 'prompts/unknown-prompt',
    level: 'SHOULD',
    stage: 'shared',
    title: 'A prompt that does not exist gets -32602',
    expected: 'The error -32602',
    fix: 'Answer -32602 (Invalid params) for an unknown name.',
    async probe(server) {
      server.require('prompts');
      return expectCode(-32602, 'An unknown prompt', await server.ask('prompts/get', { name: ABSENT }));
    },
  },
  {
    id: 'prompts/missing-argument',
    level: 'SHOULD',
    stage: 'shared',
    title: 'A prompt without a required argument gets -32602',
    expected: 'The error -32602',
    fix: 'Check the required arguments first, and answer -32602 (Invalid params).',
    async probe(server) {
      const prompt = server
        .items('prompts')
        .find((each) => objectsIn(each.arguments).some(({ required }) => required === true));
      if (!prompt) notApplicable('No prompt has a required argument.');
      const request = await server.ask('prompts/get', { name: prompt.name, arguments: {} });
      return expectCode(-32602, 'A prompt without its argument', request);
    },
  },
]);

export const completion = section({ spec: 'server/utilities/completion#completeresult' }, [
  {
    id: 'completion/implemented',
    level: 'SHOULD',
    revisions: since('2025-03-26'),
    spec: 'server/utilities/completion#capabilities',
    title: 'A server that declares completions implements `completion/complete`',
    expected: 'A result',
    fix: 'Implement completion/complete, or do not declare completions.',
    judge({ exchanges }, server) {
      server.require('completions');
      const request = exchanges.find(({ method }) => method === 'completion/complete');
      if (!request) notApplicable('The server has no argument to complete.');
      return expect(requireReply(request).code !== -32601, 'completion/complete', request);
    },
  },
  {
    id: 'completion/result-shape',
    level: 'MUST',
    title: 'Completions are a list of strings',
    expected: 'A CompleteResult, as the schema defines it',
    fix: 'Return { "completion": { "values": ["…"] } }.',
    judge: (traffic, { revision }) =>
      conform(traffic.completed('completion/complete'), completeResult, revision, NO_COMPLETIONS),
  },
  {
    id: 'completion/at-most-100',
    level: 'MUST',
    title: 'At most 100 completions are given at once',
    expected: 'No more than 100 values',
    fix: 'Send the first 100, with "hasMore": true.',
    judge: (traffic) =>
      every(traffic.completed('completion/complete'), NO_COMPLETIONS, ({ value }) => {
        const values = at(value, 'completion', 'values');
        return Array.isArray(values) && values.length > MAX_COMPLETIONS && `It sent ${values.length}.`;
      }),
  },
  {
    id: 'completion/unknown-prompt',
    level: 'SHOULD',
    stage: 'shared',
    revisions: since('2025-03-26'),
    spec: 'server/utilities/completion#error-handling',
    title: 'Completing for a prompt that does not exist gets -32602',
    expected: 'The error -32602',
    fix: 'Answer -32602 (Invalid params) for an unknown name.',
    async probe(server) {
      server.require('completions');
      const params = { ref: { type: 'ref/prompt', name: ABSENT }, argument: { name: 'name', value: '' } };
      const request = await server.ask('completion/complete', params);
      if (request.code === -32601) notApplicable(NO_COMPLETIONS);
      return expectCode(-32602, 'An unknown prompt', request);
    },
  },
]);
