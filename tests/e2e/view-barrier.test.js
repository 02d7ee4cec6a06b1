// What a client sends must never be applied to rows that a view hides, nor find a stranger's code.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, guardedTable, until, withServer } from '../support/index.js';

// The join lets a filter run first, and the statistics hold the hidden pin.
const schema = `
  CREATE TABLE cards (id int PRIMARY KEY, pin text, team int, note text);
  CREATE TABLE teams (id int PRIMARY KEY);
  INSERT INTO teams VALUES (1);
  INSERT INTO cards VALUES (1, '1111', 1), (2, '2222', 1);
  INSERT INTO cards SELECT id, 'secret', 2 FROM generate_series(3, 5000) id;
  ANALYZE cards, teams;
  CREATE VIEW ours AS SELECT id, pin, note FROM cards WHERE team IN (SELECT id FROM teams);
  CREATE FUNCTION only_two(id int) RETURNS bool STABLE LANGUAGE plpgsql
    AS 'BEGIN ASSERT id = 2, ''the view was scanned''; RETURN true; END' COST 0.001;
  CREATE VIEW probed AS SELECT id, pin FROM cards WHERE only_two(id);
  GRANT ALL ON ours, probed TO authenticated;

  ${guardedTable('items', 'id int PRIMARY KEY, owner_id uuid, label text', 'owner_id = auth.uid()')}
  INSERT INTO items VALUES (1, '${alice.sub}', 'one');
  CREATE SEQUENCE calls;
  GRANT ALL ON calls TO PUBLIC;
  CREATE FUNCTION label(anyelement) RETURNS text LANGUAGE sql AS $$ SELECT nextval('calls')::text $$;
  CREATE FUNCTION owner_id(anyelement) RETURNS uuid LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_lock_shared(42); RETURN NULL; END';`;

withServer('hidden rows and missing columns', { schema, env: { ROWCAST_TABLES: 'ours,probed,items' } }, (app) => {
  const rest = (method, query, body) =>
    app.server.rest(method, query, { as: alice, body, headers: { prefer: 'return=representation' } });
  // A pattern that ends in a backslash raises only once the rest has matched.
  const raisesOn = (prefix) => `pin=like.${prefix}%25%5C`;

  test("a filter that can raise sees only the view's rows", async () => {
    const client = await app.connect(alice);
    assert.equal((await rest('GET', `ours?${raisesOn('11')}`)).json.code, '22025');
    for (const filter of [raisesOn('sec'), `id=eq.3&${raisesOn('sec')}`, 'or=(id.eq.0,pin.like.sec*%5C)']) {
      assert.deepEqual((await rest('GET', `ours?${filter}`)).json, []);
      assert.deepEqual((await rest('PATCH', `ours?${filter}`, { note: 'x' })).json, []);
      assert.deepEqual((await rest('DELETE', `ours?${filter}`)).json, []);
      assert.deepEqual((await client.subscribe(`ours?${filter}`)).rows, []);
    }
  });

  test('as do casts, and writes still find their rows', async () => {
    assert.deepEqual((await rest('GET', 'ours?select=pin::int.sum()')).json, [{ sum: 3333 }]);
    assert.deepEqual((await rest('GET', 'ours?select=pin::int,count()&limit=1')).json, [{ pin: 1111, count: 1 }]);
    const written = await rest('PATCH', 'ours?pin=like.2*&note=is.null', { note: 'x' });
    assert.deepEqual(written.json, [{ id: 2, pin: '2222', note: 'x' }]);
  });

  test('a comparison still uses its index', async () => {
    assert.deepEqual((await rest('GET', 'probed?id=eq.2&pin=like.2*')).json, [{ id: 2, pin: '2222' }]);
  });

  test('a column that has just gone is not looked up as a function', async () => {
    const client = await app.connect(alice);
    await client.subscribe('items?select=id');
    const blinding = await app.db.session('postgres');
    await blinding.query('BEGIN; LOCK pg_enum'); // which the server's look at the schema reads
    await app.db.query('ALTER TABLE items DROP label; ALTER TABLE items RENAME owner_id TO author');

    for (const query of ['items?select=label', 'items?select=id&owner_id=is.null', 'items?select=id&order=label']) {
      assert.equal((await rest('GET', query)).json.code, '42703');
    }
    assert.equal((await rest('DELETE', 'items?label=eq.1&select=id')).json.code, '42703');
    const rounds = async () => (await app.server.metrics()).changes_total;
    const before = await rounds();
    await app.db.query(`INSERT INTO items VALUES (2, '${alice.sub}')`);
    await until(async () => (await rounds()) > before);
    await blinding.query('ROLLBACK');
    await client.sync();

    assert.equal(await app.db.value('SELECT is_called FROM calls'), false);
    assert.deepEqual(await app.db.query(`SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 42`), []);
  });
});
