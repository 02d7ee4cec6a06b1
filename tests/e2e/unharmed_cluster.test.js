// The application is unharmed where the whole cluster is concerned: standbys, the notification
// queue, replication slots, and databases that were restored or never served.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { listenTo, ownDatabase, triggeredTables } from '../support/capture.js';
import { Feed, outline } from '../support/feed.js';
import {
  MODES,
  alice,
  createDatabase,
  eventually,
  keepDoing,
  openTable,
  pgProgram,
  run,
  runRowcast,
  startCluster,
  until,
} from '../support/index.js';
import { Listening, supabaseAs } from '../support/supabase.js';

const schema = openTable('t', 'id int PRIMARY KEY');
const env = { ROWCAST_TABLES: 't' };
const watch = async (server, query = 't') => (await server.connect(alice)).subscribe(query);

async function ownCluster(t, settings) {
  const cluster = await startCluster(settings);
  const own = await ownDatabase(t, { schema, cluster });
  t.after(() => cluster.crash());
  return { cluster, ...own };
}

async function restoredCopy(t, db, option) {
  const copy = await createDatabase();
  t.after(() => copy.close());
  const restore = `"$0" ${option} -N auth "$2" | "$1" --quiet --set ON_ERROR_STOP=1 "$3"`;
  await run('sh', ['-c', restore, pgProgram('pg_dump'), pgProgram('psql'), db.url, copy.url]);
  return copy;
}

async function set(cluster, name, value) {
  await cluster.query(`ALTER SYSTEM SET ${name} = '${value}'`);
  await cluster.query('SELECT pg_reload_conf()');
}

describe('a stopped Rowcast', { concurrency: true }, () => {
  test('silences the triggers when its last instance stops', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const channel = await listenTo(db);
    const [first, second] = [await serve(env), await serve(env)];
    const listeners = `SELECT count(*)::int FROM pg_stat_activity
                       WHERE datname = current_database() AND application_name = 'rowcast listener'`;
    await first.stop();
    await until(async () => (await db.value(listeners)) === 1);
    assert.equal((await channel.during('INSERT INTO t VALUES (1)')).length, 1);

    await second.stop();
    await until(async () => (await db.value(listeners)) === 0);
    assert.deepEqual(await channel.during('INSERT INTO t VALUES (2)'), []);
    assert.deepEqual(await db.query('TABLE rowcast.spill'), []);
  });

  test('catches up with a transaction that wrote before it started', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    await (await serve(env)).stop();
    await until(() => db.value('SELECT last_value = 1 FROM rowcast.spill_read_until'));
    const writer = await db.session();
    await writer.query('BEGIN; SAVEPOINT s; INSERT INTO t VALUES (1); RELEASE s');

    const rows = await watch(await serve(env));
    await writer.query('COMMIT');
    await rows.becomes([{ id: 1 }]);
  });
});

describe('standbys', { concurrency: true }, () => {
  test('the WAL stream never stands in for a synchronous standby', async (t) => {
    const { cluster, db, serve } = await ownCluster(t);
    const server = await serve({ ...env, REALTIME_CDC: 'wal' });
    const rows = await watch(server);
    await set(cluster, 'synchronous_standby_names', '*');

    const writer = await db.session();
    let id = 0;
    const waits = `SELECT true FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND pid = $1`;
    let commit;
    await eventually(async () => {
      commit = writer.query('INSERT INTO t VALUES ($1)', [++id]); // until the reload takes effect
      await until(() => db.value(waits, [writer.processID]), 'the commit to wait', 500);
    });
    await server.logged(/falls back to triggers.*synchronous_standby_names/);
    assert.ok(await db.value(waits, [writer.processID]), 'nothing has confirmed the commit');

    const standby = await cluster.startStandby();
    t.after(() => standby.crash());
    await commit;
    await server.logged(/resumed in mode trigger/);
    await db.query('INSERT INTO t VALUES (0)');
    await rows.matches('SELECT * FROM t ORDER BY id');
  });

  for (const mode of MODES) {
    test(`writers and results outlive a failover (${mode})`, async (t) => {
      const { cluster, db, serve } = await ownCluster(t);
      const standby = await cluster.startStandby();
      t.after(() => standby.crash());
      await set(cluster, 'synchronous_standby_names', 'walreceiver');
      const hosts = `127.0.0.1:${cluster.port},127.0.0.1:${standby.port}`;
      const url = `postgresql://app_owner@${hosts}/${db.name}`;
      const rows = await watch(await serve({ ...env, REALTIME_CDC: mode, DATABASE_URL: url }));
      await db.query('INSERT INTO t VALUES (1)');

      await cluster.stop();
      await standby.promote();
      await run(pgProgram('psql'), [
        '-c',
        'INSERT INTO t VALUES (2)',
        standby.url(db.name, 'app_owner'),
      ]);
      await rows.becomes([{ id: 1 }, { id: 2 }]);
    });
  }
});

describe('what the cluster has little of', { concurrency: true }, () => {
  test('writers stop notifying while a listener lets the queue fill', async (t) => {
    const { cluster, db, serve } = await ownCluster(t);
    const server = await serve(env);
    const rows = await watch(server);
    const channel = await listenTo(db);
    const sleeper = await db.session();
    await sleeper.query('LISTEN elsewhere');
    await sleeper.query('BEGIN');
    await cluster.query(
      `SELECT count(pg_notify('elsewhere', lpad(n::text, 7900))) FROM generate_series(1, 8300) n`,
    );

    await server.logged(/notification queue is filling up[^]*capture has resumed/);
    assert.deepEqual(await channel.during('INSERT INTO t VALUES (1)'), []);
    await rows.becomes([{ id: 1 }]);
    const marks = await listenTo(db, 'rowcast_mark');
    assert.deepEqual(await marks.during(() => rows.client.sync()), []);

    await sleeper.end();
    let id = 1;
    await until(async () => (await channel.during(`INSERT INTO t VALUES (${++id})`)).length);
    await rows.matches('SELECT * FROM t ORDER BY id');
  });

  test('capture goes back to the WAL when a slot is free again', async (t) => {
    const { db, serve } = await ownCluster(t, { max_replication_slots: 1 });
    await db.query(`SELECT pg_create_physical_replication_slot('other')`);
    const server = await serve({ ...env, REALTIME_CDC: 'wal' });
    assert.match(server.log, /capture mode: trigger/);
    const rows = await watch(server, 't?order=id.desc&limit=5');
    let id = 0;
    const stop = keepDoing(1, () =>
      db.query('INSERT INTO t SELECT $1 FROM pg_sleep(0.01)', [++id]),
    );

    await db.query(`SELECT pg_drop_replication_slot('other')`);
    await server.logged(/resumed in mode wal/);
    await until(async () => (await triggeredTables(db)).length === 0);
    await stop();
    await rows.matches('SELECT * FROM t ORDER BY id DESC LIMIT 5');
  });
});

describe('other databases than the one that was served', { concurrency: true }, () => {
  const notes = `${openTable('notes', 'id int PRIMARY KEY, author text DEFAULT rowcast.uid()')}`;

  test('the printed helpers let migrations run first, and a start mends lost grants', async (t) => {
    const helpers = (await runRowcast(['helpers'])).stdout;
    const { db, serve } = await ownDatabase(t, { schema: helpers + helpers + notes });
    await (await serve({ ROWCAST_TABLES: 'notes' })).stop();

    const copy = await restoredCopy(t, db, '--no-privileges');
    await copy.query(`GRANT ALL ON notes TO authenticated; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
                      CREATE POLICY own ON notes USING (author = rowcast.uid())`);
    const server = await serve({ ROWCAST_TABLES: 'notes' }, { on: copy });
    assert.equal((await server.rest('POST', 'notes', { as: alice, body: { id: 1 } })).status, 201);
    assert.deepEqual(await copy.selectAs(alice, 'SELECT rowcast.uid()'), [{ uid: alice.sub }]);
  });

  test('Rowcast and a feed start on a restored dump of the schema alone', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const journaled = { ...env, ROWCAST_JOURNAL: 't' };
    await (await serve(journaled)).stop();
    const copy = await restoredCopy(t, db, '--schema-only');
    await copy.query('INSERT INTO t VALUES (1)');

    const rows = await watch(await serve(journaled, { on: copy }));
    const feed = new Feed(copy, 'journal', 't');
    assert.deepEqual(outline(await feed.events()), ['r 1', 'commit']);
    await copy.query('INSERT INTO t VALUES (2)');
    await rows.becomes([{ id: 1 }, { id: 2 }]);
    assert.deepEqual(outline(await feed.events()), ['c 2', 'commit']);
  });

  test('a capture function that was given to another role fails no write, and is taken back', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const rows = await watch(await serve(env));
    const name = await db.value(
      `SELECT oid::regproc FROM pg_proc WHERE proname LIKE 'rowcast_capture%'`,
    );
    await db.superuser(
      `ALTER FUNCTION ${name} OWNER TO anon; INSERT INTO t SELECT generate_series(1, 2)`,
    );
    await rows.becomes([{ id: 1 }, { id: 2 }]);
    await until(() =>
      db.value(`SELECT proowner = current_user::regrole FROM pg_proc WHERE oid = $1::regproc`, [
        name,
      ]),
    );
  });

  test('a schema in which the owner may not create leaves the function in schema rowcast', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    await db.superuser('ALTER SCHEMA public OWNER TO postgres');
    const rows = await watch(await serve(env));
    await db.query('INSERT INTO t VALUES (1)');
    await rows.becomes([{ id: 1 }]);
    assert.deepEqual(await triggeredTables(db), ['t']);
  });

  // TimescaleDB is not packaged for Debian, so this stands in for the part of its catalog that counts.
  test('a hypertable is polled, and named where it cannot be followed', async (t) => {
    const { db, serve } = await ownDatabase(t, {
      schema: `${schema} CREATE SCHEMA _timescaledb_catalog;
        CREATE TABLE _timescaledb_catalog.hypertable AS SELECT name 'public' AS schema_name, name 't' AS table_name`,
    });
    const server = await serve(env);
    assert.match(server.log, /public.t is a TimescaleDB hypertable/);
    assert.match((await runRowcast(['doctor'], { env: server.env })).stdout, /hypertable/);
    const rows = await watch(server);
    await db.query('CREATE TABLE chunk () INHERITS (t); INSERT INTO chunk VALUES (1)');
    await rows.becomes([{ id: 1 }]);
    assert.deepEqual(await triggeredTables(db), []);

    const listening = new Listening(await supabaseAs(t, server, alice), { table: 't' });
    await until(() => listening.reasons.length);
    assert.match(listening.reasons[0], /hypertable/);
    for (const source of ['journal', 'wal']) await new Feed(db, source, 't').fails(/hypertable/);
  });
});
