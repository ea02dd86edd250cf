/** Reading a request's params. What is wrong with one is -32602, naming the field. */
import { INVALID_PARAMS, RpcError } from '../jsonrpc/errors.ts';
import { isObject } from '../jsonrpc/messages.ts';
import type { JsonObject } from '../jsonrpc/messages.ts';
import { invalidParam } from '../protocol/envelope.ts';

export function stringParam(value: unknown, field: string): string {
  if (typeof value !== 'string') throw invalidParam(field, 'a string');
  return value;
}

export function objectParam(value: unknown, field: string): JsonObject {
  if (!isObject(value)) throw invalidParam(field, 'an object');
  return value;
}

/** An optional object whose values are all strings. */
export function stringsParam(value: unknown, field: string): Record<string, string> {
  const object = objectParam(value ?? {}, field);
  for (const [name, member] of Object.entries(object)) stringParam(member, `${field}.${name}`);
  return object as Record<string, string>;
}

export function unknown(noun: string, name: string): RpcError {
  return new RpcError(INVALID_PARAMS, `Unknown ${noun}: ${name.slice(0, 200)}`);
}
