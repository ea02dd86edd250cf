/**
 * Reads `redis://user:password@host:port/database`. No error repeats the URL, since any part of a bad one may be the
 * password.
 */

export interface Address {
  readonly host: string;
  readonly port: number;
  readonly db: number;
  readonly username: string;
  readonly password: string;
  readonly secure: boolean;
}

const DEFAULT_PORT = 6379;

export function parseAddress(text: string): Address {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url?.hostname || !/^rediss?:$/.test(url.protocol)) throw badUrl('cannot be read');
  if (!/^\/?\d*$/.test(url.pathname)) throw badUrl('has a path that is not a database number');
  // Some hosts hand out URLs with `?family=0`, which means "IPv4 or IPv6". We always allow both.
  if (url.hash || !/^(\?family=\d)?$/.test(url.search)) throw badUrl('has a query or a fragment');
  return {
    host: url.hostname.replace(/^\[|\]$/g, ''),
    port: Number(url.port || DEFAULT_PORT),
    db: Number(url.pathname.slice(1)),
    username: decode(url.username),
    password: decode(url.password),
    secure: url.protocol === 'rediss:',
  };
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    throw badUrl('has a stray %');
  }
}

function badUrl(problem: string): TypeError {
  return new TypeError(
    `The Redis URL ${problem}. Its form is redis://[user][:password@]host[:port][/database], or rediss://… for TLS. ` +
      'Percent-encode any / ? # or % in the password.',
  );
}
