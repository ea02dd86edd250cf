import fc from 'fast-check';
import t from 'tap';
import { ExactInteger, exactOf, parseJson, stringifyJson, wasRounded } from '../../build/jsonrpc/exact-json.js';

const again = (text) => stringifyJson(exactOf(parseJson(text)));

t.test('any JSON is written back with the same digits, and parses to what JSON.parse gives', async (t) => {
  const piece = fc.constantFrom('"', '\\', '#', ':', ' ', '812345678901234567', 'é', '__proto__');
  const string = fc.array(piece, { maxLength: 4 }).map((pieces) => `k${pieces.join('')}`);
  const { json } = fc.letrec((tie) => ({
    json: fc.oneof(
      { maxDepth: 4 },
      fc.bigInt(-(2n ** 70n), 2n ** 70n).map(String),
      fc.double({ noNaN: true, noDefaultInfinity: true }).map((number) => JSON.stringify(number)),
      string.map((text) => JSON.stringify(text)),
      fc.array(tie('json'), { maxLength: 3 }).map((items) => `[${items.join(',')}]`),
      fc.dictionary(string, tie('json'), { maxKeys: 3 }).map((members) => {
        const written = Object.entries(members).map(([key, text]) => `${JSON.stringify(key)}:${text}`);
        return `{${written.join(',')}}`;
      }),
    ),
  }));
  const property = fc.property(json, (inner) => {
    const text = `[${inner}]`;
    return again(text) === text && JSON.stringify(parseJson(text)) === JSON.stringify(JSON.parse(text));
  });
  t.doesNotThrow(() => fc.assert(property, { seed: 7, numRuns: 2000 }));
});

t.test('the smallest such integer is found at every position, and the one before it is left alone', async (t) => {
  for (let padding = 0; padding < 34; padding++) {
    const [rounded, held] = ['9007199254740993', '9007199254740992'].map((n) => `[${' '.repeat(padding)}${n}]`);
    t.strictSame([wasRounded(parseJson(rounded)), wasRounded(parseJson(held))], [true, false]);
  }
});

t.test('digits in a string, a key or a fraction are not an integer', async (t) => {
  const value = parseJson('{"a: 812345678901234567": "{\\"id\\": 812345678901234567}", "b": 0.12345678901234567891}');
  t.equal(exactOf(value), value);
});

t.test('a key named __proto__ and a repeated key mean what they mean to JSON.parse', async (t) => {
  t.equal(again('{"__proto__":{"a":812345678901234567}}'), '{"__proto__":{"a":812345678901234567}}');
  t.equal(again('{"a":812345678901234567,"a":1}'), '{"a":1}');
});

t.test('a change that was made after parsing is kept, also in a copy', async (t) => {
  const parsed = parseJson('{"a":812345678901234567,"b":812345678901234567,"c":{"d":-812345678901234567}}');
  const copy = { ...parsed, b: 2, c: { ...parsed.c, e: 3 } };
  t.equal(stringifyJson(exactOf(copy, parsed)), '{"a":812345678901234567,"b":2,"c":{"d":-812345678901234567,"e":3}}');
});

t.test('deep nesting and a long string do not overflow the stack', async (t) => {
  t.ok(wasRounded(parseJson(`${'['.repeat(50_000)}812345678901234567${']'.repeat(50_000)}`)));
  t.ok(wasRounded(parseJson(`["${'\\"'.repeat(2_000_000)}",812345678901234567]`)));
});

t.test('nothing but a number can be written without quotes', async (t) => {
  t.throws(() => new ExactInteger('1,"admin":true'), TypeError);
  t.equal(stringifyJson([{ digits: '1' }, '#2', new ExactInteger('3')]), '[{"digits":"1"},"#2",3]');
});
