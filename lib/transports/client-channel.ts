/** What the client ends of the three channels share, some of it with Streamable HTTP. */
import { encodeResponse, McpwireError, messageOf } from '../jsonrpc/errors.ts';
import type { Response } from '../jsonrpc/messages.ts';
import type { Transport } from '../jsonrpc/transport.ts';
import { Channel, type Duplex } from './channel.ts';
import { readMessages } from './client-leniency.ts';
import type { Link } from './client-link.ts';

/** Reading never stops, so a server that asks and does not read would otherwise fill our memory with answers. */
const MAX_UNTAKEN_ANSWERS = 4096;

export function clientChannel(duplex: Duplex, link: Link): Transport {
  const reply = answering(link, (frame) => duplex.send(frame) ?? duplex.room());
  return new Channel(duplex, (frame, deliver) => {
    for (const message of readMessages(frame, link)) void deliver(message)?.then(reply);
  });
}

/** Sends our answers to the server's requests. `send` settles when the server has taken one. */
export function answering(
  link: Link,
  send: (frame: string) => Promise<void> | undefined,
): (response: Response | undefined) => Promise<void> {
  let untaken = 0;
  return async (response) => {
    if (!response) return;
    if (untaken === MAX_UNTAKEN_ANSWERS)
      return link.forgive(`has not taken ${untaken} answers, so the next was dropped`);
    untaken++;
    try {
      await send(encodeResponse(response));
    } catch (error) {
      link.forgive(`has not taken the answer to its request: ${messageOf(error)}`);
    }
    untaken--;
  };
}

export function tooLarge({ maxMessageBytes }: Link): McpwireError {
  const cause = `The server sent a message of more than ${maxMessageBytes} bytes (maxMessageBytes).`;
  return new McpwireError('LIMIT_EXCEEDED', cause, { outcome: 'unknown' });
}
