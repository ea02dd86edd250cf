/**
 * A modern request's headers must agree with its body (2026-07-28, Streamable HTTP, "Server Validation"). Otherwise
 * a gateway that judges by the one would let through what the server, acting on the other, should never see.
 */
import { RpcError } from '../../jsonrpc/errors.ts';
import type { Request } from '../../jsonrpc/messages.ts';
import { readEnvelope } from '../../protocol/envelope.ts';
import { HEADER_MISMATCH } from '../../protocol/meta.ts';
import { METHODS } from '../../protocol/methods.ts';
import { mirroredValue, type MirroredParameter } from '../../protocol/mirrored.ts';
import { decodeMirrored } from '../../wire/header-values.ts';
import { Refusal, type Reply } from '../http/server-reply.ts';

const DECIMAL = /^-?\d+(\.\d+)?$/;

/** Throws a 400: first for a missing `_meta`, then for a header. The version itself is judged after both. */
export function checkModernRequest(
  reply: Reply,
  { method, params }: Request,
  mirrored: readonly MirroredParameter[],
): void {
  try {
    checkPlain(reply, 'mcp-protocol-version', readEnvelope(params).protocolVersion);
    checkPlain(reply, 'mcp-method', method);
    const named = METHODS.get(method)?.named;
    const name = named && params?.[named];
    if (typeof name === 'string') checkEncoded(reply, 'mcp-name', name);
    for (const parameter of mirrored) {
      checkEncoded(reply, parameter.header.toLowerCase(), mirroredValue(parameter, params?.arguments));
    }
  } catch (error) {
    throw new Refusal(400, error as RpcError);
  }
}

function checkPlain(reply: Reply, name: string, expected: string): void {
  const header = reply.header(name);
  if (header !== expected) throw mismatch(name, header);
}

function checkEncoded(reply: Reply, name: string, expected: string | number | boolean | undefined): void {
  const header = reply.header(name);
  if (header === undefined && expected === undefined) return;
  const value = header === undefined ? undefined : decodeMirrored(header);
  if (value === undefined || expected === undefined) throw mismatch(name, header);
  const agrees =
    typeof expected === 'number' ? DECIMAL.test(value) && Number(value) === expected : value === String(expected);
  if (!agrees) throw mismatch(name, header);
}

function mismatch(name: string, header: string | undefined): RpcError {
  const fault = header === undefined ? 'is missing' : 'does not match the body';
  return new RpcError(HEADER_MISMATCH, `Header mismatch: ${name} ${fault}.`);
}
