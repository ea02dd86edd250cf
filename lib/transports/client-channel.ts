/** What the client ends of the three channels share. */
import { encodeResponse, McpwireError } from '../jsonrpc/errors.ts';
import type { Transport } from '../jsonrpc/transport.ts';
import { Channel } from './channel.ts';
import type { Duplex } from './channel.ts';
import { readMessages } from './leniency.ts';
import type { Link } from './link.ts';

export function clientChannel(duplex: Duplex, link: Link): Transport {
  return new Channel(duplex, (frame, deliver, reply) => {
    for (const message of readMessages(frame, link)) {
      void deliver(message)?.then((response) => response && reply(encodeResponse(response)));
    }
  });
}

export function tooLarge({ maxMessageBytes }: Link): McpwireError {
  const cause = `The server sent a message of more than ${maxMessageBytes} bytes (maxMessageBytes).`;
  return new McpwireError('LIMIT_EXCEEDED', cause, { outcome: 'unknown' });
}
