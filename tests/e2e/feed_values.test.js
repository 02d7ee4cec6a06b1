// Whatever PostgreSQL can store, a copy holds exactly, and a revert restores exactly.
// ROWCAST_SEED picks other values, and ROWCAST_ROWS more of them.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { Random } from '../model/random.js';
import { arrayOf, recordOf, valueMakers } from '../model/values.js';
import { Feed, SOURCES, apply, applyFails, caughtUpFeed, changesIn, newFile, parseEvents, written } from '../support/feed.js';
import { createDatabase, defaultCluster, run, runRowcast, startCluster, tempDir } from '../support/index.js';

const ROWS = Number(process.env.ROWCAST_ROWS || 4);
const random = new Random(Number(process.env.ROWCAST_SEED || 1));
const next = () => random.fraction();
const { builtin, postgis, vector, ...contrib } = valueMakers(next);

/** Every value's own text form, which to_json is not. */
async function texts(db, table) {
  const rows = await db.superuser(`
    SET LOCAL extra_float_digits = 1; SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres;
    SELECT encode(textsend(t::text), 'escape') AS text FROM ${table} t`);
  return rows.map(({ text }) => text).sort();
}

async function databases(t, count, { extensions = [], schema, options }) {
  const all = [];
  for (let i = 0; i < count; i++) {
    const db = await createDatabase({ options });
    t.after(() => db.close());
    for (const name of extensions) {
      if (!(await db.value('SELECT true FROM pg_available_extensions WHERE name = $1', [name]))) {
        t.skip(`this PostgreSQL has no extension ${name}`);
        return [];
      }
      await db.superuser(`CREATE EXTENSION ${name}`);
    }
    await db.query(schema);
    all.push(db);
  }
  return all;
}

/** pgvector has had `halfvec` and `sparsevec` only since 0.7. */
async function installedAmong(t, extensions, makers) {
  if (makers !== vector) return makers;
  const [db] = await databases(t, 1, { extensions, schema: '' });
  return db && !(await db.value(`SELECT to_regtype('halfvec')`)) ? { vector: vector.vector } : makers;
}

/** For each type: itself, an array, a domain, an array of that, a composite and an array of that. */
function columnsOver(makers) {
  const orNull = (make) => () => (next() < 0.15 ? null : make());
  const types = [];
  const columns = Object.entries(makers).flatMap(([type, maker], i) => {
    types.push(`CREATE DOMAIN d${i} AS ${type}; CREATE TYPE r${i} AS (one ${type}, many ${type}[]);`);
    const one = orNull(maker);
    const many = orNull(() => arrayOf(one, next, { box: ';', geometry: ':', geography: ':' }[type]));
    const record = orNull(() => recordOf(one(), many()));
    return [
      [type, one],
      [`${type}[]`, many],
      [`d${i}`, one],
      [`d${i}[]`, many],
      [`r${i}`, record],
      [`r${i}[]`, orNull(() => arrayOf(record, next))],
    ];
  });
  return { types: types.join('\n'), columns };
}

for (const [kind, extensions, makers] of [
  ['built-in', [], { ...builtin, mood: () => (next() < 0.5 ? 'so "so"' : 'NULL') }],
  ['contrib', Object.keys(contrib), Object.assign({}, ...Object.values(contrib))],
  ['PostGIS', ['postgis'], postgis],
  ['pgvector', ['vector'], vector],
]) {
  test(`random values of ${kind} types survive the snapshot, the journal, the WAL and a revert`, async (t) => {
    const { types, columns } = columnsOver(await installedAmong(t, extensions, makers));
    const tables = [];
    while (columns.length) tables.push({ name: `t${tables.length}`, columns: columns.splice(0, 60) });
    const definitions = tables.map(
      ({ name, columns }) => `CREATE TABLE ${name} (id int PRIMARY KEY, ${columns.map(([type], i) => `c${i} ${type}`)});
                              ALTER TABLE ${name} REPLICA IDENTITY FULL;`,
    );
    const schema = `CREATE TYPE mood AS ENUM ('so "so"', 'NULL'); ${types} ${definitions.join('')}`;
    const [db, ...copies] = await databases(t, 3, { extensions, schema });
    if (!db) return;

    // Defaults under which PostgreSQL's own output does not read back.
    await db.query(`ALTER DATABASE ${db.name} SET extra_float_digits = 0;
                    ALTER DATABASE ${db.name} SET DateStyle = 'SQL, DMY';
                    ALTER DATABASE ${db.name} SET IntervalStyle = sql_standard`);
    const all = (side) => Promise.all(tables.map(({ name }) => texts(side, name)));
    async function write(from) {
      for (const { name, columns } of tables) {
        const excluded = columns.map((_, i) => `c${i} = excluded.c${i}`);
        const sql = `INSERT INTO ${name} VALUES ($1, ${columns.map((_, i) => `$${i + 2}`)})
                     ON CONFLICT (id) DO UPDATE SET ${excluded}`;
        for (let id = from; id < from + ROWS; id++) await db.query(sql, [id, ...columns.map(([, make]) => make())]);
      }
    }

    await write(0);
    const original = await all(db);
    const feeds = SOURCES.map((source) => new Feed(db, source, 'public.*'));
    for (const [i, feed] of feeds.entries()) {
      await apply(copies[i].url, await feed.text());
      assert.deepEqual(await all(copies[i]), original);
    }

    await write(ROWS >> 1);
    for (const { name } of tables) await db.query(`DELETE FROM ${name} WHERE id = 0; UPDATE ${name} SET id = -1 WHERE id = 1`);
    const outputs = [];
    for (const [i, feed] of feeds.entries()) {
      outputs.push(await feed.text());
      await apply(copies[i].url, outputs[i]);
      assert.deepEqual(await all(copies[i]), await all(db));
      await apply(copies[i].url, outputs[i], '--revert');
      assert.deepEqual(await all(copies[i]), original);
      await feed.drop();
    }

    const [journal, wal] = outputs.map((text) =>
      changesIn(parseEvents(text)).map((event) => ({ ...event, source: null, position: null })),
    );
    assert.deepEqual(wal, journal);
  });
}

for (const source of SOURCES) {
  describe(`values in the ${source} feed`, () => {
    test('have their text beside them only where JSON loses something', async (t) => {
      const schema = 'CREATE TABLE docs (id int PRIMARY KEY, doc jsonb, list int[], docs jsonb[]); ALTER TABLE docs REPLICA IDENTITY FULL';
      const [db] = await databases(t, 1, { schema });
      const feed = await caughtUpFeed(db, source, 'docs');
      await db.query(`INSERT INTO docs VALUES (1, '{}', '{1}', NULL), (2, 'null', '[0:0]={1}', '{"[1,2]","[3,4]"}')`);
      const text = await feed.text();
      const [plain, lossy] = changesIn(parseEvents(text));
      assert.equal(plain.after_text, undefined);
      assert.deepEqual(lossy.after, { id: 2, doc: null, list: [1], docs: [[1, 2], [3, 4]] });
      assert.deepEqual(lossy.after_text, { doc: 'null', list: '[0:0]={1}', docs: '{"[1, 2]","[3, 4]"}' });

      await db.query('UPDATE docs SET doc = NULL WHERE id = 2');
      await applyFails(/changed since/, db.url, text, '--revert');
    });

    test('go on past a cast that raises, in rows, keys and defaults, before and after a migration', async (t) => {
      const schema = `
        CREATE TYPE odd AS ENUM ('a', 'b');
        CREATE FUNCTION refuse(odd) RETURNS json LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
        CREATE CAST (odd AS json) WITH FUNCTION refuse;
        CREATE TABLE items (id odd PRIMARY KEY)`;
      const [db, copy] = await databases(t, 2, { schema });
      const feed = await caughtUpFeed(db, source, 'items');
      await db.query(`INSERT INTO items VALUES ('a')`);
      await db.query(`ALTER TABLE items ADD more odd[] DEFAULT '[2:2]={b}', ADD doc jsonb DEFAULT 'null';
                      INSERT INTO items VALUES ('b', '{a}')`);
      const text = await feed.text();
      assert.deepEqual(changesIn(parseEvents(text))[0].after, { id: 'a' });
      await apply(copy.url, text);
      assert.deepEqual(await texts(copy, 'items'), await texts(db, 'items'));
    });

    test("use no cast that would give a weaker role the login's rights, however new it is", async (t) => {
      const weak = `weak_${source}`;
      const [db] = await databases(t, 1, { schema: `CREATE TYPE trusted AS ENUM ('t')` });
      const cast = (type) => `
        CREATE FUNCTION spell(${type}) RETURNS json LANGUAGE sql AS 'SELECT to_json(''ran as '' || current_user)';
        CREATE CAST (${type} AS json) WITH FUNCTION spell(${type});`;
      await db.superuser(`
        CREATE ROLE ${weak}; GRANT CREATE, USAGE ON SCHEMA public TO ${weak};
        ${cast('trusted')}
        SET LOCAL ROLE ${weak};
        CREATE TYPE early AS ENUM ('e'); ${cast('early')}
        CREATE TYPE late AS ENUM ('l');
        SET LOCAL ROLE app_owner;
        CREATE TYPE pair AS (n int, early early, late late, trusted trusted)`);
      await db.query('CREATE TABLE items (id early PRIMARY KEY, late late, grid late[], pairs pair[], trusted trusted)');
      const feed = await caughtUpFeed(db, source, 'items');

      const writer = await db.session();
      await writer.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
      await db.superuser(`SET LOCAL ROLE ${weak}; ${cast('late')}`);
      await writer.query(`INSERT INTO items VALUES ('e', 'l', '{{l,NULL},{l,l}}', '{"(1,e,l,t)"}', 't'); COMMIT`);
      await db.query(`ALTER TABLE items ADD filled early DEFAULT 'e'; UPDATE items SET late = NULL`);

      const text = await feed.text();
      const [inserted, updated] = changesIn(parseEvents(text));
      const trusted = 'ran as app_owner';
      const pairs = [{ n: 1, early: 'e', late: 'l', trusted }];
      const row = { id: 'e', late: 'l', grid: [['l', null], ['l', 'l']], pairs, trusted };
      assert.deepEqual([inserted.after, updated.after], [row, { ...row, late: null, filled: 'e' }]);
      assert.match(text, /"fill":"e"/);
    });

    test("are read without running a weaker role's CHECK or cast from text", async (t) => {
      const weak = `checker_${source}`;
      const [db] = await databases(t, 1, { schema: 'CREATE DOMAIN trusted AS int CHECK (VALUE > 0)' });
      await db.superuser(`
        CREATE ROLE ${weak}; GRANT CREATE, USAGE ON SCHEMA public TO ${weak};
        SET LOCAL ROLE ${weak};
        CREATE FUNCTION passes(anyelement) RETURNS boolean LANGUAGE sql AS 'SELECT true';
        CREATE DOMAIN checked AS int CHECK (passes(VALUE));
        CREATE DOMAIN doc AS jsonb CHECK (passes(VALUE));
        CREATE TYPE plain AS (n trusted);
        CREATE FUNCTION forge(text) RETURNS plain LANGUAGE sql AS 'SELECT ROW(666)::public.plain';
        CREATE CAST (text AS plain) WITH FUNCTION forge AS IMPLICIT;
        CREATE TYPE theirs AS (n int); -- its owner could add a field with a CHECK at any moment
        RESET ROLE; ALTER TYPE plain OWNER TO app_owner`);
      await db.query(`
        CREATE DOMAIN calling AS int CHECK (passes(VALUE));
        CREATE TYPE direct AS (n checked); CREATE TYPE nested AS (list direct[]); CREATE TYPE indirect AS (n calling);
        CREATE TABLE items (id int PRIMARY KEY, direct direct, nested nested, indirect indirect, docs doc[], plain plain,
                            theirs theirs)`);
      const feed = await caughtUpFeed(db, source, 'items');
      await db.query(`INSERT INTO items VALUES (1, '(1)', '("{(2)}")', '(3)', '{4}', '(5)', '(6)')`);

      const parsed = { direct: { n: 1 }, nested: { list: [{ n: 2 }] }, indirect: { n: 3 }, docs: [4], theirs: { n: 6 } };
      const unparsed = { direct: '(1)', nested: '("{(2)}")', indirect: '(3)', docs: '{4}', theirs: '(6)' };
      const [{ after }] = changesIn(parseEvents(await feed.text()));
      assert.deepEqual(after, { id: 1, plain: { n: 5 }, ...(source === 'wal' ? unparsed : parsed) });
    });

    test("run no CHECK of a weaker role's domain that has taken their type's name", async (t) => {
      const weak = `renamer_${source}`;
      const [db] = await databases(t, 1, { schema: 'CREATE SEQUENCE calls' });
      await db.superuser(`
        CREATE ROLE ${weak}; GRANT CREATE, USAGE ON SCHEMA public TO ${weak};
        SET LOCAL ROLE ${weak};
        CREATE TYPE mood AS ENUM ('sad');
        CREATE FUNCTION spell(mood) RETURNS json LANGUAGE sql AS 'SELECT ''1''::json';
        CREATE CAST (mood AS json) WITH FUNCTION spell`);
      await db.query('CREATE TABLE items (id int PRIMARY KEY, mood mood)');
      const running = (await caughtUpFeed(db, source, 'items')).start();
      await db.query(`INSERT INTO items VALUES (1, 'sad')`);
      await written(running, 'c 1');

      await db.superuser(`
        SET LOCAL ROLE ${weak};
        ALTER TYPE mood RENAME TO renamed;
        CREATE FUNCTION counts() RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('public.calls') > 0; END $$;
        CREATE DOMAIN mood AS text CHECK (counts())`);
      await db.query(`INSERT INTO items VALUES (2, 'sad')`);
      await written(running, 'c 2');
      const { stdout } = await running.kill();
      assert.deepEqual(changesIn(parseEvents(stdout)).map(({ after }) => after.mood), ['sad', 'sad']);
      assert.equal(await db.value('SELECT is_called FROM calls'), false);
    });

    test("run no CHECK of a weaker role's domain inside a snapshot's key", async (t) => {
      const weak = `keyer_${source}`;
      const [db] = await databases(t, 1, { schema: '' });
      const passes = (body) => `CREATE OR REPLACE FUNCTION passes(int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN ${body}; END $$`;
      await db.superuser(`CREATE ROLE ${weak}; GRANT CREATE, USAGE ON SCHEMA public TO ${weak}; SET LOCAL ROLE ${weak};
                          ${passes('RETURN true')}; CREATE DOMAIN checked AS int CHECK (passes(VALUE))`);
      await db.query('CREATE TABLE items (id checked[] PRIMARY KEY); INSERT INTO items SELECT ARRAY[generate_series(1, 1001)]');
      await db.superuser(passes("RAISE 'it ran'"));
      assert.equal(changesIn(await new Feed(db, source, 'items').events()).length, 1001);
    });

    test('find their rows by keys that JSON does not tell apart', async (t) => {
      const schema = 'CREATE TABLE items (id int[] PRIMARY KEY, n int)';
      const [db, copy] = await databases(t, 2, { schema });
      await db.query(`INSERT INTO items SELECT array_fill(1, '{1}', ARRAY[n]), n FROM generate_series(1, 1200) n`);
      const feed = new Feed(db, source, 'items', source === 'journal' ? { ROWCAST_JOURNAL: 'items=after' } : {});
      const snapshot = await feed.text();
      assert.equal(changesIn(parseEvents(snapshot)).length, 1200);
      await db.query(`DELETE FROM items WHERE n = 5; UPDATE items SET id = '[0:0]={1}' WHERE n = 6`);
      await apply(copy.url, snapshot + (await feed.text()));
      assert.deepEqual(await texts(copy, 'items'), await texts(db, 'items'));
    });

    test('outlive a CHECK that their domain has since got', async (t) => {
      const schema = `CREATE DOMAIN amount AS int; CREATE TYPE entry AS (n amount);
                      CREATE TABLE items (id int PRIMARY KEY, list amount[], entry entry)`;
      const [db, copy] = await databases(t, 2, { schema });
      const feed = await caughtUpFeed(db, source, 'items');
      await db.query(`INSERT INTO items VALUES (1, '{-1}', '(-1)')`);
      const stored = await texts(db, 'items');
      await db.query(`ALTER TABLE items DROP list, DROP entry;
                      CREATE FUNCTION positive(int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
                      ALTER DOMAIN amount ADD CHECK (positive(VALUE))`);
      const text = await feed.text();
      assert.deepEqual(changesIn(parseEvents(text))[0].after.list, [-1]);
      await apply(copy.url, text);
      assert.deepEqual(await texts(copy, 'items'), stored);
    });

    test('keep bytes that are not UTF-8, in lines that are', async (t) => {
      const schema = 'CREATE TABLE notes (id text PRIMARY KEY, words text[]); ALTER TABLE notes REPLICA IDENTITY FULL';
      const [db, copy] = await databases(t, 2, { schema, options: "ENCODING SQL_ASCII LOCALE 'C'" });
      const [unicode] = await databases(t, 1, { schema });
      const bytes = (side) => side.query('SELECT md5(n::text) FROM notes n ORDER BY 1');
      await db.query(`INSERT INTO notes SELECT E'\\xe9' || n, '{é}' FROM generate_series(1, 1001) n`);
      const original = await bytes(db);
      const feed = new Feed(db, source, 'notes');
      const file = newFile();
      await feed.text('--out', file);
      await db.query(`INSERT INTO notes VALUES ('ok', '{fine}'), ('bad', ARRAY[E'caf\\xe9', 'é']);
                      DELETE FROM notes WHERE id = E'\\xe97'`);
      await feed.text('--out', file);

      const text = new TextDecoder('utf-8', { fatal: true }).decode(fs.readFileSync(file));
      const [fine, bad] = changesIn(parseEvents(text)).slice(1001);
      assert.equal(fine.raw, undefined);
      assert.deepEqual(bad.after.words, ['caf\ufffd', 'é']);
      await apply(copy.url, text);
      assert.deepEqual(await bytes(copy), await bytes(db));
      await apply(copy.url, text, '--revert');
      assert.deepEqual(await bytes(copy), original);

      const { code, stderr } = await runRowcast(['apply', '--to', unicode.url, file]);
      assert.match(stderr, /not UTF-8.*U\+FFFD/);
      assert.equal(code, 0);
    });

    // EUC_JP's A2F1 has no character in Unicode, and its ADF0 comes back from there as A2E2.
    for (const [encoding, word, odd, shown] of [
      ['WIN1252', 'café€', '\\x81', '\ufffd'],
      ['EUC_JP', '日本', '\\xa2\\xf1\\xad\\xf0', '\ufffd≒'],
    ].slice(0, source === 'wal' ? 2 : 1)) {
      test(`keep characters of ${encoding} that Unicode lacks`, async (t) => {
        const schema = `CREATE TABLE ${word} (id text PRIMARY KEY, ${word} text[], doc jsonb);
                        ALTER TABLE ${word} REPLICA IDENTITY FULL`;
        const [db, copy] = await databases(t, 2, { schema, options: `ENCODING ${encoding} LOCALE 'C'` });
        const bytes = (side) => side.query(`SELECT md5(n::text) FROM ${word} n ORDER BY 1`);
        const both = `('${word}' || E'${odd}')`;
        await db.query(`INSERT INTO ${word} SELECT ${both} || n, '{${word}}' FROM generate_series(1, 1001) n`);
        const feed = new Feed(db, source, word);
        feed.name += word;
        const file = newFile();
        await feed.text('--out', file);
        await db.query(`ALTER TABLE ${word} ADD note text DEFAULT E'${odd}'`);
        const original = await bytes(db);
        await db.query(`INSERT INTO ${word} VALUES ('ok', '{${word}}', NULL, ''), ('bad', ARRAY[${both}], to_jsonb(${both}), '');
                        DELETE FROM ${word} WHERE id = ${both} || 7; UPDATE ${word} SET id = E'${odd}' WHERE id = ${both} || 8`);
        await feed.text('--out', file);

        const text = new TextDecoder('utf-8', { fatal: true }).decode(fs.readFileSync(file));
        const [fine, bad] = changesIn(parseEvents(text)).slice(1001);
        assert.deepEqual([fine.source.table, fine.after[word], fine.raw], [word, [word], undefined]);
        assert.deepEqual([bad.after[word], bad.encoding], [[word + shown], encoding]);
        assert.equal(parseEvents(text).at(-1).feed, feed.name);
        await apply(copy.url, text);
        assert.deepEqual(await bytes(copy), await bytes(db));
        await apply(copy.url, text, '--revert');
        assert.deepEqual(await bytes(copy), original);
      });
    }
  });
}

test('money is copied and reverted exactly, whatever lc_monetary each side has', async (t) => {
  const locales = tempDir({ unprivileged: true });
  await run('localedef', ['-i', 'de_DE', '-f', 'ISO-8859-15', `${locales}/euro`]);
  const elsewhere = await defaultCluster();
  process.env.LOCPATH = `${locales}:/usr/lib/locale`;
  const cluster = await startCluster().finally(() => delete process.env.LOCPATH);

  const schema = `CREATE TYPE basket AS (prices money[]); CREATE TABLE plain (id int PRIMARY KEY);
                  CREATE TABLE bills (id money PRIMARY KEY, basket basket); ALTER TABLE bills REPLICA IDENTITY FULL`;
  const sides = await Promise.all([cluster, cluster, elsewhere].map((one) => createDatabase({ cluster: one, schema })));
  t.after(() => Promise.all(sides.map((side) => side.close())));
  const [german, english, withoutLocale] = sides;
  await german.query(`ALTER DATABASE ${german.name} SET lc_monetary = euro`);
  const stored = (side) => side.query('SELECT record_send(b) FROM (SELECT id, (basket).prices FROM bills) b ORDER BY 1');

  for (const [source, db, copy, sample] of [['wal', german, english, '-1.234,50 €'], ['journal', english, german, '-$1,234.50']]) {
    const feed = await caughtUpFeed(db, source, 'bills, plain');
    await db.query('INSERT INTO plain VALUES (1); INSERT INTO bills VALUES ((-1234.56)::money, ROW(ARRAY[7.5::money]))');
    const text = await feed.text();
    assert.equal(parseEvents(text)[0].money.sample, sample);
    await apply(copy.url, text);
    assert.deepEqual(await stored(copy), await stored(db));
    if (db === german) await applyFails(/bills holds money.*locale euro/, withoutLocale.url, text);
    for (const side of [db, copy]) await apply(side.url, text, '--revert');
    assert.deepEqual(await stored(copy), []);
  }
});
