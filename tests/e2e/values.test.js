// Keys of every kind find their rows, and values arrive as PostgreSQL writes them.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import {
  alice,
  digits,
  guardedTable,
  inEachMode,
  parseExact,
  runRowcast,
} from '../support/index.js';

const table = (name, columns) => guardedTable(name, columns, 'auth.uid() IS NOT NULL');

/** A type, and three values of it in ascending order. */
const KEYS = {
  text: ['text', `''`, String.raw`E'a,b "c" \\ {d}\n\t''e'''`, `'日本 😀'`],
  citext: ['citext', `'Apple'`, `'banana'`, `'CHERRY'`],
  uuid: ['uuid', ...['0', 'A', 'f'].map((digit) => `'${digit.repeat(32)}'`)],
  bytea: ['bytea', String.raw`'\x00'`, String.raw`'\x225c2c'`, String.raw`'\xff0a'`],
  timestamptz: [
    'timestamptz',
    `'-infinity'`,
    `'1890-02-03 04:05:06Z'`,
    `'2024-03-04 05:06:07.000008Z'`,
  ],
  date: ['date', `'0044-03-15 BC'`, `'2024-03-04'`, `'2024-04-03'`],
  interval: ['interval', `'-1 days -2 hours'`, `'-1 days +2 hours'`, `'1 year 2 mons 0.5 sec'`],
  float: ['float8', '0.3', '0.30000000000000004', `'NaN'`],
  real: ['float4', `'-0'`, '1.0000001', '1.0000002'],
  numeric: ['numeric', '1.0', '1.50', '1234567890123456789012345678901234567890'],
  bigint: ['bigint', '9007199254740992', '9007199254740993', '9007199254740994'],
  padded: ['char(3)', `'a'`, `'ab'`, `'abc'`],
  domain: ['email', `'a@example.com'`, `'b@example.com'`, `'c@example.com'`],
  enum: ['mood', `'sad'`, `'so so'`, `'happy'`],
  array: ['int[]', `'{}'`, `'{1,NULL}'`, `'{2}'`],
  range: [
    'tstzrange',
    `'empty'`,
    `'[2024-03-04 00:00Z,)'`,
    `'[2024-04-03 00:00Z,2025-01-02 00:00Z)'`,
  ],
  // It fits in an index only because it compresses.
  oversized: ['text', ...['a', 'b', 'c'].map((letter) => `repeat('${letter}', 9000)`)],
};

const ODD_SESSION = `
  SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard;
  SET bytea_output = escape; SET extra_float_digits = -5; SET search_path = ''`;

const ODD_NAME = '"Größe 表"."My ""Table"""';

const schema = `
  CREATE EXTENSION citext;
  CREATE DOMAIN email AS text CHECK (VALUE LIKE '%@%');
  CREATE TYPE mood AS ENUM ('sad', 'so so', 'happy');
  CREATE TYPE pair AS (label text, amount numeric);
  ${Object.entries(KEYS)
    .map(([name, [type]]) => table(`by_${name}`, `id ${type} PRIMARY KEY, n int`))
    .join('')}
  ${table('by_several', 'a text, flag boolean, b text, n int, PRIMARY KEY (b, flag, a)')}
  ${table(
    'samples',
    `id int PRIMARY KEY, big bigint, long numeric, price numeric(6, 2), nan float8,
    endless float8, code char(3), list numeric[], span int4range, two pair, doc json, at timestamptz`,
  )}
  ${table('articles', 'id int PRIMARY KEY, body text, n int, twice int GENERATED ALWAYS AS (n * 2) STORED')}
  ALTER TABLE articles ALTER body SET STORAGE EXTERNAL;
  ${table('facts', 'id serial PRIMARY KEY, word text, amount numeric, ref uuid, nick citext')}
  CREATE SCHEMA "Größe 表";
  GRANT USAGE ON SCHEMA "Größe 表" TO authenticated;
  ${table(ODD_NAME, '"Clé" int PRIMARY KEY, "select" text, "a b" int')}`;

const env = { ROWCAST_TABLES: `public.*, ${ODD_NAME}`, ROWCAST_JOURNAL: 'samples=full' };

inEachMode('values and keys', { schema, env }, (app) => {
  const watch = async (query) => (await app.connect(alice)).subscribe(query);

  for (const [name, [, first, second, third]] of Object.entries(KEYS)) {
    test(`a key of kind ${name}, written by a session with settings of its own`, async () => {
      const target = `public.by_${name}`;
      const rows = await watch(`by_${name}`);
      const writer = await app.db.session();
      await writer.query(ODD_SESSION);
      for (const write of [
        `INSERT INTO ${target} VALUES (${second}, 2)`,
        `INSERT INTO ${target} VALUES (${first}, 1)`,
        `UPDATE ${target} SET n = 3 WHERE n = 2`,
        `UPDATE ${target} SET id = ${third} WHERE n = 1`,
        `DELETE FROM ${target} WHERE n = 3`,
        `DELETE FROM ${target}`,
      ]) {
        await writer.query(write);
        await rows.matches(`SELECT * FROM ${target} ORDER BY id`);
      }
    });
  }

  test('a key that is respelled as an equal one stays one row', async () => {
    for (const [name, before, after] of [
      ['citext', 'apple', 'APPLE'],
      ['numeric', '1.0', '1.00'],
      ['interval', '1 day', '24 hours'],
    ]) {
      await app.db.query(`INSERT INTO by_${name} VALUES ($1)`, [before]);
      const rows = await watch(`by_${name}`);
      await app.db.query(`UPDATE by_${name} SET id = $1`, [after]);
      await rows.matches(`SELECT * FROM by_${name}`);
    }
  });

  test('keys of several columns stay apart however their parts could be joined', async () => {
    const rows = await watch('by_several');
    for (const write of [
      `INSERT INTO by_several VALUES ('a,t', true, 'b', 1), ('a', true, 'b,t', 2), ('a', false, 'b,t', 3),
                                     ('', true, '"', 4), ('"', true, '', 5)`,
      'UPDATE by_several SET flag = NOT flag WHERE n = 1',
      'DELETE FROM by_several WHERE n IN (2, 4)',
    ]) {
      await app.db.query(write);
      await rows.matches('SELECT * FROM by_several ORDER BY b, flag, a');
    }
  });

  test('quoted, mixed-case and non-ASCII names work', async () => {
    const query = `${encodeURIComponent('Größe 表.My "Table"')}?select=Clé,select&a%20b=eq.1`;
    const rows = await watch(query);
    await app.db.query(`INSERT INTO ${ODD_NAME} VALUES (1, 'yes', 1), (2, 'no', 2)`);
    await rows.becomes([{ Clé: 1, select: 'yes' }]);
  });

  test('values look the same in first rows, patches, REST and the feed', async () => {
    const feed = async () => {
      const args = ['feed', `values_${app.mode}`, '--tables', 'samples', '--once'];
      const { code, stdout, stderr } = await runRowcast(args, { env: app.server.env });
      assert.equal(code, 0, stderr);
      return stdout
        .split('\n')
        .filter(Boolean)
        .map(parseExact)
        .flatMap((event) => event.after ?? []);
    };
    await feed();
    const patched = await watch('samples');
    await app.db.query(`
      INSERT INTO samples VALUES (1, 9007199254740993, 1234567890123456789012345678901234567890, 12.30,
        'NaN', '-infinity', 'a', '{1.10,NULL}', '[1,5]', ('x "y"', 0.10), E'{"a":  1.0,\\n "b": 1e3}',
        '2024-03-04 05:06:07.5+01')`);

    const expected = await app.db.selectAs(alice, 'SELECT * FROM samples');
    assert.deepEqual(
      [expected[0].big, expected[0].price],
      [digits('9007199254740993'), digits('12.30')],
    );
    await patched.becomes(expected);
    assert.deepEqual((await watch('samples?id=eq.1')).rows, expected);
    assert.deepEqual((await app.server.rest('GET', 'samples', { as: alice })).json, expected);
    assert.deepEqual(await feed(), expected);
  });

  test('a small column changes beside a TOASTed one, and a generated one follows', async () => {
    const body = 'long '.repeat(40_000);
    await app.db.query('INSERT INTO articles VALUES (1, $1, 1)', [body]);
    const articles = await watch('articles');
    const doubled = await watch('articles?select=id&twice=eq.4');
    await app.db.query('UPDATE articles SET n = 2');
    await articles.becomes([{ id: 1, body, n: 2, twice: 4 }]);
    await doubled.becomes([{ id: 1 }]);
  });

  const UUID = 'abcdefab-0000-4000-8000-000000000001';
  const filters = [
    [`word=eq.${encodeURIComponent('a,b:(c) "d"')}`, `word = 'a,b:(c) "d"'`],
    [
      `word=in.${encodeURIComponent(String.raw`("a,b:(c) \"d\"",x)`)}`,
      `word IN ('a,b:(c) "d"', 'x')`,
    ],
    ['amount=eq.1.0', 'amount = 1.0'],
    [`ref=eq.${UUID.toUpperCase()}`, `ref = '${UUID}'`],
    ['nick=eq.ANN', `nick = 'ANN'`],
    ['word=neq.x', `word <> 'x'`],
    ['word=not.eq.x', `NOT word = 'x'`],
    ['word=not.in.(x)', `word NOT IN ('x')`],
    ['word=eq.null', `word = 'null'`],
    ['not.or=(word.eq.x,amount.gt.1)', `NOT (word = 'x' OR amount > 1)`],
  ];
  test('filters compare as PostgreSQL does, for rows that come later too', async () => {
    const client = await app.connect(alice);
    const subscriptions = [];
    for (const [filter] of filters) subscriptions.push(await client.subscribe(`facts?${filter}`));
    await app.db.query(`
      INSERT INTO facts (word, amount, ref, nick)
      VALUES ('a,b:(c) "d"', 1.00, '${UUID}', 'Ann'), ('x', 1.01, NULL, 'Bo'), (NULL, 1, NULL, NULL),
             ('null', NULL, NULL, NULL)`);
    for (const [i, [filter, where]] of filters.entries()) {
      await subscriptions[i].matches(`SELECT * FROM facts WHERE ${where} ORDER BY id`);
      assert.notDeepEqual(subscriptions[i].rows, [], filter);
    }
  });
});

const latin1 = {
  options: `ENCODING 'LATIN1' LOCALE 'C'`,
  schema: table('"café"', '"clé" text PRIMARY KEY, n int'),
};

inEachMode('a database that is not UTF-8', latin1, (app) => {
  test('names, keys and filters are converted', async () => {
    const client = await app.connect(alice);
    const all = await client.subscribe('café');
    const one = await client.subscribe('café?clé=eq.déjà');
    await app.db.query(`INSERT INTO "café" VALUES ('déjà', 1), ('über', 2)`);
    await one.becomes([{ clé: 'déjà', n: 1 }]);
    await app.db.query('DELETE FROM "café" WHERE n = 1');
    await all.becomes([{ clé: 'über', n: 2 }]);
  });

  test('a value that it cannot hold is refused, and nobody else suffers', async () => {
    const all = await (await app.connect(alice)).subscribe('café');
    const error = await (await app.connect(alice)).refused('café?clé=eq.日本');
    assert.match(error.code, /bad_value|query_failed/);
    await app.db.query(`INSERT INTO "café" VALUES ('ñ', 3)`);
    await all.matches('SELECT * FROM "café" ORDER BY 1');
  });
});
