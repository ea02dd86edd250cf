/**
 * Takes the browser's redirect on a loopback port (RFC 8252, 7.3), for the length of one authorization.
 * The page that answers is fixed text: nothing from the redirect is shown in it.
 */
import { once } from 'node:events';
import type { Server, ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { finished } from 'node:stream/promises';
import { unauthorized } from '../failure.ts';

export interface Loopback {
  readonly redirectUri: string;
  readonly redirected: Promise<URL>;
  /** Tells the waiting browser how it ended, and frees the port. */
  close(authorized: boolean): Promise<void>;
}

export const ANY_PORT = 'http://127.0.0.1:0/callback';

const HEADERS = {
  'content-type': 'text/html; charset=utf-8',
  'content-security-policy': "default-src 'none'; style-src 'unsafe-inline'",
  'cache-control': 'no-store',
  'referrer-policy': 'no-referrer',
};

function page(title: string, text: string): string {
  const style = ':root{color-scheme:light dark}body{font:1.1rem system-ui;text-align:center;margin-top:30vh}';
  return `<!doctype html><html lang="en"><title>${title}</title><style>${style}</style><h1>${title}</h1><p>${text}</p>`;
}

/** Port 0 in `uri` stands for any free port. */
export async function listenForRedirect(uri: string): Promise<Loopback> {
  const { createServer } = await import('node:http');
  const url = new URL(uri);
  const server = createServer();
  let browser: ServerResponse | undefined;

  const redirected = new Promise<URL>((resolve) => {
    server.on('request', (request, response) => {
      const arrived = URL.parse(request.url ?? '', url.href);
      const answers = ['code', 'error', 'state'].some((name) => arrived?.searchParams.has(name));
      if (browser || request.method !== 'GET' || arrived?.pathname !== url.pathname || !answers) {
        response.writeHead(404).end();
        return;
      }
      browser = response;
      resolve(arrived);
    });
  });
  const port = await bind(server, url);

  return {
    // Issuers compare redirect URIs as text, so a fixed one is kept as it was written.
    redirectUri: url.port === '0' ? uri.replace(/:0(?=[/?]|$)/, `:${port}`) : uri,
    redirected,
    async close(authorized) {
      if (browser) {
        const html = authorized
          ? page('Logged in', 'You can close this tab.')
          : page('Not logged in', 'The program that opened this tab says why.');
        await finished(browser.writeHead(authorized ? 200 : 400, HEADERS).end(html)).catch(() => {});
      }
      server.close();
      server.closeAllConnections();
      await once(server, 'close');
    },
  };
}

async function bind(server: Server, url: URL): Promise<number> {
  // Browsers try both families for `localhost`.
  const host = url.hostname.endsWith('localhost') ? '127.0.0.1' : url.hostname.replace(/^\[|\]$/g, '');
  try {
    await once(server.listen(Number(url.port || 80), host), 'listening');
    return (server.address() as AddressInfo).port;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw unauthorized(
      `Cannot listen on ${url.host} for the browser's redirect: ${code}. Free that port, or use another.`,
    );
  }
}
