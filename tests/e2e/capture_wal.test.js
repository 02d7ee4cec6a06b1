// What is peculiar to capture from the WAL: the publication, replica identities and the slot.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { ownDatabase, publishedTables, triggeredTables } from '../support/capture.js';
import { alice, eventually, openTable, startCluster, until, withServer } from '../support/index.js';

const columns = 'id int PRIMARY KEY, n int NOT NULL';
const schema = `
  ${openTable('plain', columns)}
  ${openTable('whole', columns)} ALTER TABLE whole REPLICA IDENTITY FULL;
  ${openTable('wider', `${columns}, UNIQUE (n, id)`)}
  ALTER TABLE wider REPLICA IDENTITY USING INDEX wider_n_id_key;
  ${openTable('parts', columns, 'PARTITION BY RANGE (id)')}
  CREATE TABLE parts_low PARTITION OF parts FOR VALUES FROM (0) TO (5);
  CREATE TABLE parts_high PARTITION OF parts DEFAULT;
  ${openTable('long_key', 'id text PRIMARY KEY, n int')}
  ALTER TABLE long_key ALTER id SET STORAGE EXTERNAL;

  ${openTable('other_index', `${columns} UNIQUE`)}
  ALTER TABLE other_index REPLICA IDENTITY USING INDEX other_index_n_key;
  ${openTable('no_identity', columns)} ALTER TABLE no_identity REPLICA IDENTITY NOTHING;
  ${openTable('deferred', 'id int PRIMARY KEY DEFERRABLE, n int')}
  ${openTable('not_logged', columns)} ALTER TABLE not_logged SET UNLOGGED;
  CREATE TABLE elsewhere (filler text)`;
const published = ['long_key', 'parts', 'plain', 'whole', 'wider'];
const triggered = ['deferred', 'no_identity', 'not_logged', 'other_index'];
const env = { ROWCAST_TABLES: [...published, ...triggered].join() };

const postgres = { logical_decoding_work_mem: '64kB' };

withServer('WAL capture', { mode: 'wal', schema, env, postgres }, (app) => {
  const changes = async () => (await app.server.metrics()).changes_total;

  test('tables that cannot be published safely get triggers', async () => {
    assert.deepEqual(await publishedTables(app.db), published);
    assert.deepEqual(await triggeredTables(app.db), triggered);
  });

  for (const table of [...published, ...triggered]) {
    test(`the old and the new keys of ${table} arrive`, async () => {
      const rows = await (await app.connect(alice)).subscribe(table);
      const key = (n) => (table === 'long_key' ? `repeat('${n}', 2500)` : n);
      const before = await changes();
      for (const sql of [
        `INSERT INTO ${table} VALUES (${key(1)}, 1), (${key(2)}, 2), (${key(3)}, 3)`,
        `UPDATE ${table} SET n = n + 4 WHERE n < 3`,
        `UPDATE ${table} SET id = ${key(7)} WHERE n = 5`,
        `DELETE FROM ${table} WHERE n <> 5`,
      ]) {
        await app.db.query(sql);
        await rows.matches(`SELECT * FROM ${table} ORDER BY id`);
      }
      assert.equal((await changes()) - before, 9, 'a change to the whole table counts as one');
    });
  }

  test('a table is unpublished when a migration makes that unsafe', async () => {
    const rows = await (await app.connect(alice)).subscribe('plain');
    await app.db.query('ALTER TABLE plain REPLICA IDENTITY NOTHING');
    await eventually(() => app.db.query('UPDATE plain SET n = 10'));
    await rows.becomes([{ id: 7, n: 10 }]);
    await until(async () => (await triggeredTables(app.db)).includes('plain'));
  });

  test('a commit that waits for a synchronous standby is read once it is visible', async () => {
    const rows = await (await app.connect(alice)).subscribe('whole?id=eq.20');
    const { cluster } = app.db;
    const requireStandby = async (name) => {
      await cluster.query(`ALTER SYSTEM SET synchronous_standby_names = '${name}'`);
      await cluster.query('SELECT pg_reload_conf()');
    };
    const waiting = `SELECT true FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query ~ 'whole'`;
    await requireStandby('absent');
    let commit;
    try {
      await eventually(async () => {
        await app.db.query('SET LOCAL synchronous_commit = off; DELETE FROM whole');
        commit = app.db.query('INSERT INTO whole VALUES (20, 0)');
        await until(() => app.db.value(waiting), 'the commit to wait', 1000);
      });
      await rows.client.sync();
      assert.deepEqual(rows.rows, []);
    } finally {
      await requireStandby('');
    }
    await commit;
    await rows.becomes([{ id: 20, n: 0 }]);
  });

  test('large transactions that overlap arrive as they end: committed, aborted or cut back', async () => {
    const rows = await (
      await app.connect(alice)
    ).subscribe('wider?id=gt.100&order=id.desc&limit=2');
    const [first, second] = [await app.db.session(), await app.db.session()];
    const fill = (from) =>
      `INSERT INTO wider SELECT n, n FROM generate_series(${from}, ${from + 1999}) n`;
    await first.query(`BEGIN; ${fill(10000)}`);
    await second.query(`BEGIN; ${fill(20000)}`);
    await app.db.query('INSERT INTO wider VALUES (101, 0)');
    await rows.becomes([{ id: 101, n: 0 }]);
    assert.deepEqual(await rows.client.messagesDuring(() => second.query('ROLLBACK')), []);
    await first.query('COMMIT');
    await rows.matches('SELECT * FROM wider ORDER BY id DESC LIMIT 2');
    await second.query(`BEGIN; ${fill(30000)}; SAVEPOINT s; ${fill(40000)}; ROLLBACK TO s; COMMIT`);
    await rows.matches('SELECT * FROM wider ORDER BY id DESC LIMIT 2');
    await until(() => app.db.value('SELECT stream_txns >= 3 FROM pg_stat_replication_slots'));
    assert.doesNotMatch(app.server.log, /interrupted/);
  });

  test('the slot advances while only other tables are written', async () => {
    await app.db.query(
      `INSERT INTO elsewhere SELECT repeat('x', 500) FROM generate_series(1, 5000)`,
    );
    const lsn = await app.db.value('SELECT pg_current_wal_lsn()');
    await until(() =>
      app.db.value('SELECT confirmed_flush_lsn >= $1 FROM pg_replication_slots', [lsn]),
    );
  });
});

describe('the replication slot', () => {
  const setup = { schema: openTable('t', columns) };
  const wal = { REALTIME_CDC: 'wal', ROWCAST_TABLES: 't' };

  test('waits for open writes, says so, and goes with the server', async (t) => {
    const { db, serve } = await ownDatabase(t, setup);
    const writer = await db.session();
    await writer.query('BEGIN; CREATE TABLE other ()');
    const server = await serve(wal, { ready: false });
    await server.logged(/waiting for open write transactions/);
    assert.equal(await server.isReady(), false);
    await writer.query('COMMIT');
    await server.ready();
    await server.kill('SIGTERM');
    await until(async () => (await db.query('SELECT FROM pg_replication_slots')).length === 0);
  });

  test('gives way to triggers where there can be none', async (t) => {
    const cluster = await startCluster({ max_replication_slots: 1 });
    const { db, serve } = await ownDatabase(t, { ...setup, cluster });
    t.after(() => cluster.crash());
    const first = await serve(wal);
    assert.match((await serve(wal)).log, /falls back to triggers.*slots[^]*capture mode: trigger/);

    const rows = await (await first.connect(alice)).subscribe('t');
    await cluster.stop();
    cluster.settings.wal_level = 'replica';
    await cluster.start();
    await first.logged(/wal_level is replica[^]*resumed in mode trigger/);
    await eventually(() => db.query('INSERT INTO t VALUES (1, 1)'));
    await rows.becomes([{ id: 1, n: 1 }]);
  });
});
