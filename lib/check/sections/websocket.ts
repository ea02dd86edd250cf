/** WebSocket is in no revision. These are the conventions that its implementations share, so none of them can fail. */
import { broken, every, held, inconclusive } from '../finding.ts';
import { show } from '../json.ts';
import { section } from '../rule.ts';
import { NO_MESSAGES } from './messages.ts';

export const websocket = section({ spec: 'basic/transports#custom-transports', transports: ['websocket'] }, [
  {
    id: 'websocket/subprotocol',
    level: 'SHOULD',
    title: 'By convention, the subprotocol `mcp` is selected',
    expected: 'Sec-WebSocket-Protocol: mcp',
    fix: 'Select the subprotocol mcp when the client offers it.',
    judge(_traffic, { connections }) {
      const upgrade = connections[0]!.driver.opening!;
      if (upgrade.status !== 101) inconclusive(`The upgrade got ${upgrade.outcome}`, upgrade);
      const selected = upgrade.header('sec-websocket-protocol');
      return selected === 'mcp' ? held(upgrade) : broken(`The subprotocol is ${show(selected)}`, upgrade);
    },
  },
  {
    id: 'websocket/one-per-frame',
    level: 'SHOULD',
    title: 'By convention, a frame holds one message',
    expected: 'One message in each frame',
    fix: 'Send each message by itself, not joined by newlines.',
    judge: ({ frames }) =>
      every(frames, NO_MESSAGES, ({ flaws }) => flaws.has('shared-frame') && 'A frame holds several.'),
  },
  {
    id: 'websocket/text-frames',
    level: 'SHOULD',
    title: 'By convention, messages travel in text frames',
    expected: 'A text frame',
    fix: 'Send each message as a string, not as bytes.',
    judge: ({ frames }) => every(frames, NO_MESSAGES, ({ flaws }) => flaws.has('binary') && 'It sent a binary frame.'),
  },
]);
