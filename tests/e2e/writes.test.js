// Every way of writing reaches the clients.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, bob, inEachMode, openTable, ownedTable, pgProgram, run } from '../support/index.js';

const schema = `
  ${openTable('items', 'id int PRIMARY KEY, n int')}
  ${openTable('parts', 'id int PRIMARY KEY, item_id int REFERENCES items ON DELETE CASCADE ON UPDATE CASCADE')}
  ${openTable('crowd', 'id int PRIMARY KEY, n int', 'WITH (autovacuum_enabled = off)')}
  ${ownedTable('todos')}
  ${ownedTable('shards', 'owner_id = auth.uid()', 'PARTITION BY RANGE (id)')}
  CREATE TABLE shards_low PARTITION OF shards FOR VALUES FROM (0) TO (100);
  CREATE TABLE shards_high PARTITION OF shards FOR VALUES FROM (100) TO (200);
  GRANT SELECT ON shards_low, shards_high TO authenticated;`;

const env = { ROWCAST_TABLES: 'items, parts, crowd, todos, shards' };

inEachMode('writes', { schema, env }, (app) => {
  /** Starts from items 1 to 5 with one part each, and subscribes as Alice. */
  async function watchItems(query = 'items') {
    await app.db.query(`
      DELETE FROM items;
      INSERT INTO items SELECT i, i * 10 FROM generate_series(1, 5) i;
      INSERT INTO parts SELECT i, i FROM generate_series(1, 5) i`);
    return (await app.connect(alice)).subscribe(query);
  }

  const statements = {
    'an upsert': 'INSERT INTO items VALUES (5, 0), (6, 0) ON CONFLICT (id) DO UPDATE SET n = -1',
    'a cascading delete': 'DELETE FROM items WHERE id < 3',
    'a cascading change of key': 'UPDATE items SET id = id + 100 WHERE id > 3',
    'a delete and an insert of one key':
      'DELETE FROM items WHERE id = 1; INSERT INTO items VALUES (1, 7)',
    'several writes in one statement':
      'WITH gone AS (DELETE FROM items WHERE id = 2 RETURNING n) INSERT INTO items SELECT 9, n FROM gone',
    TRUNCATE: 'TRUNCATE items CASCADE',
    'TRUNCATE and a refill': 'TRUNCATE items CASCADE; INSERT INTO items VALUES (2, 2), (8, 8)',
    savepoints: `BEGIN; SAVEPOINT a; DELETE FROM items; ROLLBACK TO a;
                 SAVEPOINT b; UPDATE items SET n = 0 WHERE id = 1; RELEASE b; COMMIT`,
    'a write repeated after its savepoint was rolled back': `
      BEGIN; SAVEPOINT a; UPDATE items SET n = 0 WHERE id = 1; ROLLBACK TO a;
      UPDATE items SET n = 0 WHERE id = 1; COMMIT`,
  };
  for (const [name, sql] of Object.entries(statements)) {
    test(`${name} arrives`, async () => {
      const items = await watchItems();
      const parts = await items.client.subscribe('parts');
      await app.db.query(sql);
      await items.matches('SELECT * FROM items ORDER BY id');
      await parts.matches('SELECT * FROM parts ORDER BY id');
    });
  }

  test('MERGE arrives', async (t) => {
    if (app.db.cluster.version < 15) return t.skip('MERGE came with PostgreSQL 15');
    const items = await watchItems();
    await app.db.query(`
      MERGE INTO items USING (VALUES (1), (2), (7)) AS new (id) ON items.id = new.id
      WHEN MATCHED AND new.id = 1 THEN DELETE
      WHEN MATCHED THEN UPDATE SET n = 0
      WHEN NOT MATCHED THEN INSERT VALUES (new.id, 1)`);
    await items.matches('SELECT * FROM items ORDER BY id');
  });

  test('COPY of more keys than one notification holds arrives', async () => {
    const items = await watchItems();
    const input = Array.from({ length: 3000 }, (_, i) => `${i + 1_000_000}\t${i}\n`).join('');
    await run(pgProgram('psql'), ['-X', '-c', 'COPY items FROM STDIN', app.db.url], { input });
    await items.matches('SELECT * FROM items ORDER BY id');
    assert.equal(items.rows.length, 3005);
  });

  test('a session that acts as a replica is heard', async () => {
    const items = await watchItems();
    await app.db.superuser('SET LOCAL session_replication_role = replica; UPDATE items SET n = 1');
    await items.matches('SELECT * FROM items ORDER BY id');
  });

  test('writes that change no result send nothing', async () => {
    const { client } = await watchItems('items?select=id&n=lt.40');
    const messages = await client.messagesDuring(async () => {
      await app.db.query('BEGIN; DELETE FROM items; ROLLBACK');
      await app.db.query('DELETE FROM items WHERE false');
      await app.db.query('UPDATE items SET n = n');
      await app.db.query('UPDATE items SET n = n + 1');
      await app.db.query('INSERT INTO items VALUES (6, 0); DELETE FROM items WHERE id = 6');
    });
    assert.deepEqual(messages, []);
  });

  test('a statement that changes a million rows arrives', async () => {
    const client = await app.connect(alice);
    const last = await client.subscribe('crowd?order=id.desc&limit=2');
    const one = await client.subscribe('crowd?id=eq.500000');
    await app.db.query('INSERT INTO crowd SELECT i, 0 FROM generate_series(1, 1000000) i');
    await last.matches('SELECT * FROM crowd ORDER BY id DESC LIMIT 2');
    await one.becomes([{ id: 500_000, n: 0 }]);
  });

  test('watchers of both keys hear that a key changed', async () => {
    const old = await watchItems('items?id=eq.1');
    const fresh = await (await app.connect(bob)).subscribe('items?id=eq.77');
    await app.db.query('UPDATE items SET id = 77 WHERE id = 1');
    await old.becomes([]);
    await fresh.becomes([{ id: 77, n: 10 }]);
  });

  test('a window refills when a row leaves it, its filter or the table', async () => {
    const sql = 'SELECT * FROM items WHERE n > 0 ORDER BY n LIMIT 2';
    const items = await watchItems('items?n=gt.0&order=n&limit=2');
    for (const write of [
      'UPDATE items SET n = 99 WHERE id = 1',
      'UPDATE items SET n = -1 WHERE id = 2',
      'DELETE FROM items WHERE id = 3',
      'UPDATE items SET n = 1 WHERE id = 1',
    ]) {
      await app.db.query(write);
      await items.matches(sql);
    }
  });

  test('a delete reaches a view filtered on another column than the key', async () => {
    const items = await watchItems('items?n=eq.30');
    await app.db.query('DELETE FROM items WHERE id = 3');
    await items.becomes([]);
  });

  test('a delete before the offset moves the page', async () => {
    const page = await watchItems('items?select=id&offset=2&limit=2');
    await app.db.query('DELETE FROM items WHERE id = 1');
    await page.becomes([{ id: 4 }, { id: 5 }]);
  });

  test('a row that changes hands leaves one user and reaches the other', async () => {
    await app.db.query(`INSERT INTO todos VALUES (1, $1, 'a'), (2, $1, 'b')`, [alice.sub]);
    const hers = await (await app.connect(alice)).subscribe('todos?select=id&limit=1');
    const his = await (await app.connect(bob)).subscribe('todos?select=id');
    await app.db.query('UPDATE todos SET owner_id = $1 WHERE id = 1', [bob.sub]);
    await hers.becomes([{ id: 2 }]);
    await his.becomes([{ id: 1 }]);
  });

  test("writes into a partition, and between two, are read under the parent's policy", async () => {
    const shards = await (await app.connect(alice)).subscribe('shards');
    for (const write of [
      `INSERT INTO shards_low VALUES (1, '${alice.sub}', 'hers'), (2, '${bob.sub}', 'hidden')`,
      'UPDATE shards SET id = id + 100',
      `UPDATE shards_high SET body = body || '!'`,
      'DELETE FROM shards_high',
    ]) {
      await app.db.query(write);
      await shards.matches('SELECT * FROM shards ORDER BY id');
    }
    assert.doesNotMatch(shards.client.raw, /hidden/);
  });

  test('what an API write cascades to is not taken for its echo', async () => {
    const items = await watchItems();
    const parts = await items.client.subscribe('parts');
    assert.equal((await app.server.rest('DELETE', 'items?id=eq.2', { as: alice })).status, 204);
    await items.matches('SELECT * FROM items ORDER BY id');
    await parts.matches('SELECT * FROM parts ORDER BY id');
  });

  test('a write just after an API write to the same row is not taken for its echo', async () => {
    const item = await watchItems('items?id=eq.1');
    for (let n = 1; n <= 20; n++) {
      await app.server.rest('PATCH', 'items?id=eq.1', { as: alice, body: { n } });
      await app.db.query('UPDATE items SET n = -n WHERE id = 1');
      await item.becomes([{ id: 1, n: -n }]);
    }
  });
});
