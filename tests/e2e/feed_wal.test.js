// What is particular to a feed from the WAL.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { after, before, describe, test } from 'node:test';
import {
  Feed,
  apply,
  assertSameRows,
  caughtUpFeed,
  changesIn,
  newFile,
  outline,
  parseEvents,
  readEvents,
  toasted,
  written,
} from '../support/feed.js';
import {
  createDatabase,
  pgProgram,
  run,
  sleep,
  startCluster,
  startPgBouncer,
  startProxy,
  until,
} from '../support/index.js';

describe('a WAL feed', () => {
  let db;
  let made = 0;
  after(() => db.close());
  before(async () => {
    const cluster = await startCluster({ wal_sender_timeout: '300ms', max_wal_size: '64MB' });
    db = await createDatabase({ cluster });
  });

  async function follow(columns = 'id int PRIMARY KEY') {
    const table = `t${++made}`;
    await db.query(`CREATE TABLE ${table} (${columns})`);
    return [table, await caughtUpFeed(db, 'wal', table)];
  }

  test('marks what the WAL does not carry as unavailable, and apply keeps it', async () => {
    const columns =
      'id int PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) STORED, n int, body text NOT NULL';
    const [table, feed] = await follow(columns);
    await db.query(`INSERT INTO ${table} (id, n, body) SELECT id, 1, ${toasted('id', 204_800)}
                    FROM generate_series(1, 2) id`);
    await db.query(`UPDATE ${table} SET n = 2 WHERE id = 1; UPDATE ${table} SET id = 3 WHERE id = 1;
                    DELETE FROM ${table} WHERE id = 2`);
    const text = await feed.text();
    const [, , update, removal, moved, deletion] = changesIn(parseEvents(text));
    const publishesGenerated = db.cluster.version >= 18;
    assert.deepEqual(update.after, { id: 1, n: 2, ...(publishesGenerated && { twice: 4 }) });
    assert.deepEqual(update.unavailable, publishesGenerated ? ['body'] : ['twice', 'body']);
    assert.equal(update.before, null);
    assert.deepEqual([removal.moved_to, moved.moved_from], [{ id: 3 }, { id: 1 }]);
    assert.deepEqual([deletion.before, deletion.unavailable], [{ id: 2 }, ['twice', 'n', 'body']]);

    const copy = await createDatabase({
      cluster: db.cluster,
      schema: `CREATE TABLE ${table} (${columns})`,
    });
    await apply(copy.url, text);
    await assertSameRows(copy, db, table);
  });

  test('takes an unchanged value from the old row under REPLICA IDENTITY FULL', async () => {
    const [table, feed] = await follow('id int PRIMARY KEY, n int, body text');
    await db.query(`ALTER TABLE ${table} REPLICA IDENTITY FULL;
                    INSERT INTO ${table} VALUES (1, NULL, ${toasted(1)}); UPDATE ${table} SET n = 1`);
    const [insert, update] = changesIn(await feed.events());
    assert.deepEqual(update.before, insert.after);
    assert.deepEqual(update.after, { ...insert.after, n: 1 });
  });

  test("does not make up NULLs where a partition lacks its table's REPLICA IDENTITY FULL", async () => {
    await db.query(`CREATE TABLE parts (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
                    CREATE TABLE part PARTITION OF parts DEFAULT; ALTER TABLE parts REPLICA IDENTITY FULL;
                    INSERT INTO parts VALUES (1, ${toasted(1)}), (2, NULL)`);
    const feed = await caughtUpFeed(db, 'wal', 'parts');
    await db.query('UPDATE parts SET id = 3 WHERE id = 1');
    await db.query('ALTER TABLE part REPLICA IDENTITY FULL; DELETE FROM parts WHERE id = 2');
    assert.deepEqual(
      changesIn(await feed.events()).map(({ before, after, unavailable }) => [before ?? after, unavailable]),
      [
        [{ id: 1 }, ['body']],
        [{ id: 3 }, ['body']],
        [{ id: 2, body: null }, undefined],
      ],
    );
  });

  test('a row that moves behind the snapshot is read again, and a stalled reader holds no lock', async () => {
    const schema = 'CREATE TABLE moving (id int PRIMARY KEY, body text);';
    await db.query(`${schema} INSERT INTO moving SELECT id, repeat('x', 999) FROM generate_series(1, 1500) id;
                    UPDATE moving SET body = ${toasted(1)} WHERE id = 1500`);
    const running = new Feed(db, 'wal', 'moving').start('--once');
    running.process.stdout.pause();
    await until(() => running.process.stdout.readableLength > 0);
    await db.query(`LOCK moving; UPDATE moving SET id = 0 WHERE id = 1500`);
    running.process.stdout.resume();
    const { stdout } = await running.wait();
    assert.deepEqual(outline(parseEvents(stdout)).slice(1000, 1006), [
      'commit',
      'd 1500',
      'c 0',
      'commit',
      'r 0',
      'r 1001',
    ]);
    const copy = await createDatabase({ cluster: db.cluster, schema });
    await apply(copy.url, stdout);
    await assertSameRows(copy, db, 'moving');
  });

  test('a commit that others cannot see yet comes after the snapshot', async () => {
    const [table, feed] = await follow('id int PRIMARY KEY, n int');
    await db.query(`INSERT INTO ${table} VALUES (1, 1)`);
    await feed.text();
    const standbys = async (names) => {
      await db.superuser(`ALTER SYSTEM SET synchronous_standby_names = '${names}'`);
      await db.superuser('SELECT pg_reload_conf()');
    };
    const waiters = `SELECT count(*)::int FROM pg_stat_activity WHERE wait_event = 'SyncRep'`;
    await standbys('absent');
    const writer = await db.session();
    // Until the setting has taken hold, a commit just returns.
    const stalling = (async () => {
      while (writer.stalls !== true) await writer.query(`UPDATE ${table} SET n = n + 1`);
    })();
    await until(() => db.value(waiters));
    writer.stalls = true;
    const seen = await db.value(`SELECT n FROM ${table}`);

    feed.env.DATABASE_URL += '?options=-csynchronous_commit%3Dlocal';
    const events = changesIn(await feed.events('--snapshot', table));
    await standbys('');
    await stalling;
    assert.deepEqual(
      events.slice(-2).map(({ op, after }) => [op, after.n]),
      [
        ['r', seen],
        ['u', seen + 1],
      ],
    );
  });

  test('a slow reader does not trip wal_sender_timeout', async () => {
    const [table, feed] = await follow();
    const running = feed.start();
    await running.logged(/reads the WAL/);
    running.process.stdout.pause();
    await db.query(`INSERT INTO ${table} SELECT generate_series(1, 5000)`);
    await until(() =>
      db.value(
        `SELECT now() - backend_start > '1 s' FROM pg_stat_activity WHERE backend_type = 'walsender'`,
      ),
    );
    running.process.stdout.resume();
    await written(running, 'commit');
    const { stdout, stderr } = await running.kill();
    assert.equal(changesIn(parseEvents(stdout)).length, 5000);
    assert.doesNotMatch(stderr, /try again/);
  });

  test('the slot advances while its tables are quiet, and PostgreSQL can shut down', async () => {
    const [, feed] = await follow();
    const running = feed.start();
    await db.query('CREATE TABLE busy AS SELECT generate_series(1, 20000)');
    const lsn = await db.value('SELECT pg_current_wal_lsn()');
    const passed =
      'SELECT confirmed_flush_lsn >= $2::pg_lsn - 65536 FROM pg_replication_slots WHERE slot_name = $1';
    await until(async () => db.value(passed, [await feed.slot(), lsn]));
    assert.equal((await db.cluster.stop()).code, 0);
    await db.cluster.start();
    assert.equal((await running.kill()).code, 0);
  });

  test('a value whose type has changed since is given as text', async () => {
    await db.query('CREATE TYPE spot AS (x int)');
    const [table, feed] = await follow('id int PRIMARY KEY, at spot');
    await db.query(`INSERT INTO ${table} VALUES (1, '(1)')`);
    await db.query('ALTER TYPE spot ADD ATTRIBUTE y int');
    await db.query(`INSERT INTO ${table} VALUES (2, '(1,2)')`);
    assert.deepEqual(
      changesIn(await feed.events()).map(({ after }) => after.at),
      ['(1)', { x: 1, y: 2 }],
    );
  });

  test('refuses a table whose updates publishing would break', async () => {
    await db.query(
      `CREATE TABLE nothing (id int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING`,
    );
    await new Feed(db, 'wal', 'nothing').fails(/cannot be published safely/);
    await db.query('UPDATE nothing SET id = 1');
  });

  test('works with DATABASE_URL at a transaction pooler', async () => {
    const pooler = await startPgBouncer(db);
    await db.query('CREATE TABLE pooled (id int PRIMARY KEY); INSERT INTO pooled VALUES (1)');
    const env = { DATABASE_URL: pooler.url, DATABASE_DIRECT_URL: db.url };
    const feeds = [new Feed(db, 'wal', 'pooled', env), new Feed(db, 'journal', 'pooled', env)];
    for (const feed of feeds) assert.deepEqual(outline(await feed.events()), ['r 1', 'commit']);
    await db.query('INSERT INTO pooled VALUES (2)');
    for (const feed of feeds) assert.deepEqual(outline(await feed.events()), ['c 2', 'commit']);
    await pooler.stop();
  });

  test('replaces a link that goes silent, but waits for a lock however long it takes', async () => {
    const [table, feed] = await follow();
    const proxy = await startProxy(db.cluster.port);
    const env = { DATABASE_URL: db.urlFor({ port: proxy.port }) };
    Object.assign(feed.env, env);
    const silenced = feed.start();
    await silenced.logged(/reads the/);

    await db.query('CREATE TABLE locked (id int PRIMARY KEY); INSERT INTO locked VALUES (1)');
    const patient = await caughtUpFeed(db, 'journal', 'locked');
    const holder = await db.session();
    await holder.query('BEGIN; LOCK locked');
    const waiting = patient.start('--once', '--snapshot', 'locked');
    await until(() => db.value('SELECT count(*) > 0 FROM pg_locks WHERE NOT granted'));

    proxy.silence();
    await db.query(`INSERT INTO ${table} VALUES (1)`);
    await written(silenced, 'c 1');
    assert.match((await silenced.kill()).stderr, /gone silent/);
    await holder.query('COMMIT');
    assert.deepEqual(outline(parseEvents((await waiting.wait()).stdout)), ['r 1', 'commit']);
    await proxy.close();
  });

  test('waits for a lock under SET role, a connection limit and a transaction_timeout', async () => {
    await db.query('CREATE TABLE guarded (id int PRIMARY KEY); INSERT INTO guarded VALUES (1)');
    const feeds = [];
    for (const login of ['switching', 'limited']) {
      await db.superuser(`CREATE ROLE ${login} LOGIN IN ROLE app_owner`);
      feeds.push(await caughtUpFeed(db, 'journal', 'guarded'));
      feeds.at(-1).env.DATABASE_URL = db.url.replace('app_owner', login);
    }
    await db.superuser(`ALTER ROLE switching SET role = app_owner`);
    if (db.cluster.version >= 17) await db.superuser(`ALTER ROLE switching SET transaction_timeout = '2s'`);

    const holder = await db.session();
    await holder.query('BEGIN; LOCK guarded');
    const running = feeds.map((feed) => feed.start('--once', '--snapshot', 'guarded'));
    await until(() => db.value('SELECT count(*) = 2 FROM pg_locks WHERE NOT granted'));
    await db.superuser('ALTER ROLE limited CONNECTION LIMIT 1');
    await until(() => /too many connections for role "limited"/.test(db.cluster.log));
    await sleep(700); // the verdict on both comes 200 ms after the probe
    await holder.query('COMMIT');
    for (const one of running) {
      const { stdout, stderr } = await one.wait();
      assert.deepEqual(outline(parseEvents(stdout)), ['r 1', 'commit'], stderr);
    }
  });

  test("refuses to count as a synchronous standby, at its start and later", async () => {
    const [table, feed] = await follow();
    const standbys = async (names) => {
      await db.superuser(`ALTER SYSTEM SET synchronous_standby_names = '${names}'`);
      await db.superuser('SELECT pg_reload_conf()');
    };
    const running = feed.start();
    await running.logged(/reads the/);
    await standbys('*');
    try {
      const { code, stderr } = await running.wait();
      assert.match(stderr, /synchronous_standby_names would count/);
      assert.equal(code, 1);
      await feed.fails(/synchronous_standby_names would count/);
      await new Feed(db, 'wal', table).fails(/synchronous_standby_names would count/);
    } finally {
      await standbys('');
    }
  });

  const tamperings = {
    'a dropped slot': (slot) => `SELECT pg_drop_replication_slot('${slot}')`,
    'a recreated slot': (slot) =>
      `SELECT pg_drop_replication_slot('${slot}'), pg_create_logical_replication_slot('${slot}', 'pgoutput')`,
    'a table taken out of the publication': (slot, table) =>
      `ALTER PUBLICATION ${slot} DROP TABLE ${table}`,
  };
  for (const [name, tamper] of Object.entries(tamperings)) {
    test(`${name} is a gap`, async () => {
      const [table, feed] = await follow();
      await db.query(`INSERT INTO ${table} VALUES (1)`);
      await until(() => db.value('SELECT NOT bool_or(active) FROM pg_replication_slots'));
      await db.query(tamper(await feed.slot(), table));
      assert.equal((await feed.fails(/has a gap/)).stdout, '');
    });
  }

  test('a position that the slot has passed is a gap', async () => {
    const [table, feed] = await follow();
    await db.query(`INSERT INTO ${table} VALUES (1), (2)`);
    const [{ position }] = changesIn(await feed.events());
    await feed.fails(/gap: it reads the WAL, so it cannot go back.*leave out --from/s, '--from', position);
    const other = new Feed(db, 'wal', table);
    await other.fails(/has a gap/, '--from', position);
    assert.equal(await other.listed(), undefined);
  });

  test('an invalidated slot is a gap', async () => {
    const [table, feed] = await follow();
    await db.superuser('ALTER SYSTEM SET max_slot_wal_keep_size = 0');
    await db.superuser('SELECT pg_reload_conf()');
    let id = 0;
    await until(async () => {
      await db.superuser(
        `INSERT INTO ${table} VALUES (${++id}); SELECT pg_switch_wal(); CHECKPOINT`,
      );
      return db.value(`SELECT bool_and(wal_status = 'lost') FROM pg_replication_slots`);
    });
    await feed.fails(/gap: PostgreSQL has invalidated its slot/);
    assert.equal((await feed.drop()).code, 0);
  });

  test('goes on from a promoted standby that synchronises slots', async (t) => {
    if (db.cluster.version < 17) return t.skip('PostgreSQL 17 brought failover slots');
    const primary = await startCluster();
    const source = await createDatabase({ cluster: primary, schema: 'CREATE TABLE items (id int PRIMARY KEY)' });
    await primary.query(`SELECT pg_create_physical_replication_slot('standby', true)`);
    const standby = await primary.startStandby({
      primary_conninfo: primary.url(),
      primary_slot_name: 'standby',
      hot_standby_feedback: 'on',
      sync_replication_slots: 'on',
    });
    await primary.query(`ALTER SYSTEM SET synchronized_standby_slots = 'standby'`);
    await primary.query('SELECT pg_reload_conf()');

    const feed = new Feed(source, 'wal', 'items');
    feed.env.DATABASE_URL = source.url.replace(`:${primary.port}`, `:${primary.port},127.0.0.1:${standby.port}`);
    const file = newFile();
    const running = feed.start('--no-snapshot', '--out', file);
    await running.logged(/reads the/);
    let count = 0;
    await until(async () => {
      await source.query(`INSERT INTO items VALUES (${++count})`);
      await primary.query('SELECT pg_log_standby_snapshot()');
      return (await standby.query('SELECT FROM pg_replication_slots WHERE synced AND NOT temporary')).length;
    });
    const has = (id) => fs.readFileSync(file, 'utf8').includes(`"key":{"id":${id}}`) || running.assertRunning();
    await until(() => has(count));

    await primary.crash();
    await standby.promote();
    await run(pgProgram('psql'), ['-Xc', `INSERT INTO items VALUES (${++count})`, source.urlFor({ port: standby.port })]);
    await until(() => has(count));
    await running.kill();
    const ids = changesIn(readEvents(file)).map(({ key }) => key.id);
    assert.deepEqual(ids, Array.from({ length: count }, (_, i) => i + 1));
  });
});
