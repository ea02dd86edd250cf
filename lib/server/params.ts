/** Reading a request's params. What is wrong with one is -32602, naming the field. */
import { INVALID_PARAMS, RpcError } from '../jsonrpc/errors.ts';
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';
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

/**
 * A handler gets a copy of its arguments, since one that asks for input is run again and needs them as they were sent.
 * Strings are shared, where `structuredClone` would copy them too.
 */
export function copyOf<Value>(value: Value): Value {
  if (Array.isArray(value)) return value.map(copyOf) as Value;
  if (!isObject(value)) return value;
  const copy: JsonObject = { ...value };
  for (const key of Object.keys(copy)) copy[key] = copyOf(copy[key]);
  return copy as Value;
}

export function unknown(noun: string, name: string): RpcError {
  return new RpcError(INVALID_PARAMS, `Unknown ${noun}: ${name.slice(0, 200)}`);
}
