// The journal as writers and operators see it.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { after, before, describe, test } from 'node:test';
import { Feed, caughtUpFeed, changesIn, newFile, outline, readEvents, written } from '../support/feed.js';
import {
  createDatabase,
  pgProgram,
  run,
  runRowcast,
  startProxy,
  startServer,
  until,
} from '../support/index.js';

const COPY_COLUMNS = `at timestamptz, txid xid8, op text, schema_name text, table_name text,
                      key json, before json, after json, changed text[]`;

describe('the journal', () => {
  let db;
  let made = 0;
  after(() => db.close());
  before(async () => {
    db = await createDatabase({
      schema: `ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO authenticated;
               ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO authenticated;
               GRANT CREATE ON SCHEMA public TO authenticated`,
    });
  });

  async function journaled(mode) {
    const table = `t${++made}`;
    await db.query(`CREATE TABLE ${table} (id int PRIMARY KEY, n int, m int)`);
    return [
      table,
      await caughtUpFeed(db, 'journal', table, { ROWCAST_JOURNAL: `${table}=${mode}` }),
    ];
  }

  const stored = (table) =>
    db.query(
      'SELECT op, key, before, after, changed FROM rowcast.journal WHERE table_name = $1 ORDER BY id',
      [table],
    );

  async function clientSession() {
    const session = await db.session();
    await session.query('SET ROLE authenticated');
    return session;
  }

  for (const mode of ['id', 'before', 'after', 'full']) {
    test(`mode ${mode} stores its images`, async () => {
      const [table, feed] = await journaled(mode);
      await db.query(`INSERT INTO ${table} VALUES (1, 1, 1); UPDATE ${table} SET n = 2`);
      const images = {
        before: ['before', 'full'].includes(mode) ? { id: 1, n: 1, m: 1 } : null,
        after: ['after', 'full'].includes(mode) ? { id: 1, n: 2, m: 1 } : null,
      };
      assert.deepEqual((await stored(table))[1], {
        op: 'u',
        key: { id: 1 },
        changed: ['n'],
        ...images,
      });
      const { before, after, unavailable } = changesIn(await feed.events())[1];
      assert.deepEqual({ before, after }, images);
      assert.deepEqual(unavailable, images.after ? undefined : ['n', 'm']);
    });
  }

  test('a feed refuses a table that is not in ROWCAST_JOURNAL', async () => {
    const [table] = await journaled('full');
    const { code } = await new Feed(db, 'journal', table, { ROWCAST_JOURNAL: '' }).fails(
      /not in ROWCAST_JOURNAL/,
    );
    assert.equal(code, 2);
  });

  test('client roles are journaled, but can neither read nor forge it', async () => {
    const [table] = await journaled('full');
    const client = await clientSession();
    await client.query(`INSERT INTO ${table} VALUES (1)`);
    const recorder = await db.value(
      `SELECT tgfoid::regproc FROM pg_trigger WHERE tgrelid = $1::regclass AND tgname = 'rowcast_journal_insert'`,
      [table],
    );
    for (const sql of [
      'TABLE rowcast.journal',
      'TABLE rowcast.consumers',
      'DELETE FROM rowcast.journal',
      `SELECT rowcast.journal_trim('0', 0)`,
      `SELECT rowcast.journal_install('${table}', 'off', false)`,
      `CREATE TEMP TABLE forged (id int);
       CREATE TRIGGER forged AFTER INSERT ON forged FOR EACH ROW EXECUTE FUNCTION ${recorder}()`,
    ]) {
      await assert.rejects(client.query(sql), { code: '42501' }, sql);
    }
    assert.equal((await stored(table)).length, 1);
  });

  test('replicas and serializable writers are journaled', async () => {
    const [table, feed] = await journaled('full');
    await db.superuser(
      `SET LOCAL session_replication_role = replica; INSERT INTO ${table} VALUES (1)`,
    );
    const writers = [await db.session(), await db.session()];
    for (const [i, writer] of writers.entries()) {
      await writer.query(
        `BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO ${table} VALUES (${i + 2})`,
      );
    }
    for (const writer of writers) await writer.query('COMMIT');
    assert.deepEqual(outline(changesIn(await feed.events())), ['c 1', 'c 2', 'c 3']);
  });

  test('a writer whose snapshot is older than a migration does not keep the old columns', async () => {
    const [table, feed] = await journaled('full');
    const writer = await db.session();
    await writer.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
    await db.query(`ALTER TABLE ${table} ADD extra int`);
    await writer.query(`INSERT INTO ${table} VALUES (1); COMMIT`);
    await writer.query(`UPDATE ${table} SET extra = 1`);
    assert.deepEqual((await stored(table))[1].changed, ['extra']);
    const schema = (await feed.events()).findLast(({ op }) => op === 'schema');
    assert.equal(schema.columns.at(-1).name, 'extra');
  });

  test('a connection can raise the mode by a call that commits, and never lower it', async () => {
    const [table] = await journaled('before');
    const client = await clientSession();
    const status = async () =>
      (await client.query('SELECT * FROM rowcast.journal_status($1)', [table])).rows[0];
    await client.query(`BEGIN; SELECT rowcast.journal_request('full'); ROLLBACK`);
    assert.deepEqual(await status(), { mode: 'before', copy_to: null, format: 1 });
    await client.query(`SELECT rowcast.journal_request('id'); INSERT INTO ${table} VALUES (1)`);
    await client.query(`UPDATE ${table} SET n = 1`);
    await client.query(`SELECT rowcast.journal_request('after')`);
    assert.equal((await status()).mode, 'full');
    await client.query(`UPDATE ${table} SET n = 2`);
    await db.query(`UPDATE ${table} SET n = 3`);
    assert.deepEqual(
      (await stored(table)).slice(1).map(({ before, after }) => [before.n, after?.n]),
      [
        [null, undefined],
        [1, 2],
        [2, undefined],
      ],
    );
    await assert.rejects(
      client.query(`SELECT rowcast.journal_request('all')`),
      /not a journal mode/,
    );
  });

  test('a connection gets a copy of its changes, within its own rights', async () => {
    const [table] = await journaled('id');
    await db.query(`
      CREATE TABLE theirs (${COPY_COLUMNS}); REVOKE ALL ON theirs FROM authenticated;
      CREATE FUNCTION as_owner() RETURNS void LANGUAGE sql SECURITY DEFINER
      AS 'INSERT INTO ${table} VALUES (2)'`);
    const client = await clientSession();
    await assert.rejects(client.query(`SELECT rowcast.journal_request('full', 'theirs')`), {
      code: '42501',
    });
    await client.query(
      `CREATE TABLE mine (${COPY_COLUMNS}); SELECT rowcast.journal_request('full', 'mine')`,
    );
    await client.query(`INSERT INTO ${table} VALUES (1, 5); SELECT as_owner()`);
    await db.query(`INSERT INTO ${table} VALUES (3)`);
    assert.deepEqual((await client.query('SELECT op, table_name, key, after FROM mine')).rows, [
      { op: 'c', table_name: table, key: { id: 1 }, after: { id: 1, n: 5, m: null } },
    ]);
    assert.equal((await stored(table)).length, 3);

    await db.query(`REVOKE SELECT ON ${table} FROM authenticated`);
    await assert.rejects(client.query(`UPDATE ${table} SET m = 1`), /may not read/);
  });

  test('any position resumes with exactly the later events', async () => {
    const [table, feed] = await journaled('full');
    await db.query(`INSERT INTO ${table} VALUES (1), (2); UPDATE ${table} SET id = 3 WHERE id = 1`);
    await db.query(`DELETE FROM ${table} WHERE id = 2`);
    const events = await feed.events();
    const positions = (list) =>
      list.filter(({ op }) => op !== 'schema').map(({ position }) => position);
    for (const [i, { position }] of events.entries()) {
      const resumed = i % 2 ? feed : new Feed(db, 'journal', table);
      assert.deepEqual(
        positions(await resumed.events('--from', position)),
        positions(events.slice(i + 1)),
      );
    }
  });

  test('a power cut that left zeros before the last commit loses nothing', async () => {
    const [table, feed] = await journaled('full');
    const file = newFile();
    const row = 'SELECT position, passed FROM rowcast.consumers WHERE name = $1';
    const [{ position, passed }] = await db.query(row, [feed.name]);
    for (const id of [1, 2, 3]) await db.query(`INSERT INTO ${table} VALUES (${id})`);
    await feed.text('--out', file);

    const unsynced = 'UPDATE rowcast.consumers SET position = $2, passed = $3 WHERE name = $1';
    await db.query(unsynced, [feed.name, position, passed]);
    const bytes = fs.readFileSync(file);
    const hole = bytes.indexOf('{"id":2}');
    fs.writeFileSync(file, bytes.fill(0, hole, hole + 20));
    await feed.text('--out', file);
    assert.deepEqual(outline(readEvents(file)), ['c 1', 'commit', 'c 2', 'commit', 'c 3', 'commit']);
  });

  test('triggers that were disabled for a moment are a gap', async () => {
    const [table, feed] = await journaled('full');
    await db.query(`ALTER TABLE ${table} DISABLE TRIGGER USER; INSERT INTO ${table} VALUES (1);
                    ALTER TABLE ${table} ENABLE TRIGGER USER`);
    await feed.fails(/gap.*triggers disabled.*--snapshot/);
    assert.deepEqual(outline(await feed.events('--snapshot', table)), ['r 1', 'commit']);
  });

  test('a restart takes no lock, and provisioning gives way to a long transaction', async () => {
    const [table, feed] = await journaled('full');
    await db.query('CREATE TABLE busy (id int PRIMARY KEY)');
    const writer = await db.session();
    await writer.query(`BEGIN; INSERT INTO ${table} VALUES (1); INSERT INTO busy VALUES (1)`);
    assert.deepEqual(await feed.events(), []);
    const waiting = new Feed(db, 'journal', 'busy').start('--once');
    await waiting.logged(/will try again/);
    await db.query('INSERT INTO busy VALUES (2)');
    await writer.query('COMMIT');
    assert.match((await waiting.wait()).stdout, /"r","key":{"id":1}.*\n.*"r","key":{"id":2}/);
  });
});

describe('the journal over time', () => {
  const schema = 'CREATE TABLE items (id int PRIMARY KEY);';
  const count = (db) => db.value('SELECT count(*)::int FROM rowcast.journal');

  test('age spares what a consumer needs; size does not, and says so', async () => {
    const db = await createDatabase({ schema });
    const env = { ROWCAST_JOURNAL_MAX_AGE: '1ms' };
    const slow = await caughtUpFeed(db, 'journal', 'items');
    const quick = await caughtUpFeed(db, 'journal', 'items', env);
    await db.query('INSERT INTO items VALUES (1)');
    const [, insert] = await quick.events();
    assert.deepEqual(outline(await slow.events()), ['c 1', 'commit']);
    await quick.text();
    assert.equal(await count(db), 0);
    await slow.fails(/gap: retention/, '--from', insert.position);

    await db.query('INSERT INTO items SELECT generate_series(2, 10000)');
    await db.query('INSERT INTO items VALUES (0)');
    quick.env.ROWCAST_JOURNAL_MAX_BYTES = '1MB';
    assert.equal(changesIn(await quick.events()).length, 10_000);
    assert.equal(await count(db), 1);
    assert.equal((await slow.listed()).state, 'gap');
    assert.equal((await slow.fails(/gap: retention/)).stdout, '');
  });

  test('a position from before a restore is a gap, and the journal works on', async () => {
    const db = await createDatabase({ schema });
    const feed = await caughtUpFeed(db, 'journal', 'items');
    const file = newFile();
    await db.query('INSERT INTO items VALUES (1)');
    const dump = await run(pgProgram('pg_dump'), ['--clean', '--if-exists', db.url]);
    await db.query('INSERT INTO items VALUES (2)');
    await feed.text('--out', file);

    const restored = await createDatabase();
    await run(
      pgProgram('psql'),
      ['-q', '-v', 'ON_ERROR_STOP=1', restored.urlFor({ user: 'postgres' })],
      { input: dump },
    );
    await restored.query('INSERT INTO items VALUES (3)');
    feed.env.DATABASE_URL = restored.url;
    await feed.fails(/gap.*restored/);
    await feed.fails(/gap.*restored/, '--out', file);

    const fresh = new Feed(restored, 'journal', 'items');
    assert.deepEqual(outline(await fresh.events()), ['r 1', 'r 3', 'commit']);
    await restored.query('INSERT INTO items VALUES (4)');
    assert.deepEqual(outline(await fresh.events()), ['c 4', 'commit']);
  });

  test('a promoted standby carries on, unless the file has what it missed', async () => {
    const db = await createDatabase({ schema });
    const feed = await caughtUpFeed(db, 'journal', 'items');
    const file = newFile();
    const standby = await db.cluster.startStandby();
    await standby.promote();
    await db.query('INSERT INTO items VALUES (1)');
    await feed.text('--out', file);

    feed.env.DATABASE_URL = db.urlFor({ port: standby.port });
    await run(pgProgram('psql'), ['-c', 'INSERT INTO items VALUES (2)', feed.env.DATABASE_URL]);
    await feed.fails(/gap.*restored/, '--out', file);
    await feed.fails(/gap.*restored/, '--from', readEvents(file).at(-1).position);
    assert.deepEqual(outline(await feed.events()), ['c 2', 'commit']);
    await standby.stop();
  });

  test('a running feed reports a failover that undid what it had delivered, and so do later starts', async (t) => {
    const db = await createDatabase({ schema });
    const proxy = await startProxy(db.cluster.port);
    const feed = await caughtUpFeed(db, 'journal', 'items', { DATABASE_URL: db.urlFor({ port: proxy.port }) });
    const standby = await db.cluster.startStandby();
    t.after(() => standby.stop());
    await standby.promote();
    const stored = () => db.value('SELECT position FROM rowcast.consumers');
    const earlier = await stored();

    const running = feed.start();
    await db.query('INSERT INTO items VALUES (1)');
    await written(running, 'commit');
    await until(async () => (await stored()) !== earlier);
    proxy.cut();
    await running.logged(/reads the journal.*will try again.*reads the journal/s);

    proxy.targetPort = standby.port;
    proxy.cut();
    const { code, stderr } = await running.wait();
    assert.equal(code, 1);
    assert.match(stderr, /gap.*failover/);
    await feed.fails(/gap.*failover/);
    assert.equal((await feed.listed()).state, 'gap');
  });

  test('serve provisions it and enforces retention, whatever its own mode', async () => {
    const db = await createDatabase({ schema });
    const env = { ROWCAST_TABLES: 'items', REALTIME_CDC: 'off' };
    let server = await startServer(db, { ...env, ROWCAST_JOURNAL: 'items=id' });
    await db.query('INSERT INTO items VALUES (1)');
    assert.equal(await count(db), 1);
    await server.stop();

    server = await startServer(db, { ...env, ROWCAST_JOURNAL_MAX_AGE: '1ms' });
    await until(async () => (await count(db)) === 0);
    await server.stop();
    await db.query('INSERT INTO items VALUES (2)');
    assert.equal(await count(db), 1);

    server = await startServer(db, { ...env, ROWCAST_JOURNAL: 'items=off' });
    await server.stop();
    await db.query('INSERT INTO items VALUES (3)');
    assert.equal(await count(db), 1);
  });

  test('uninstall keeps stored changes, and the next start finds the gap', async () => {
    const db = await createDatabase({ schema });
    const feed = await caughtUpFeed(db, 'journal', 'items');
    await caughtUpFeed(db, 'wal', 'items');
    const uninstall = async (...options) => {
      const { code, stderr } = await runRowcast(['uninstall', ...options], { env: feed.env });
      assert.equal(code, 0, stderr);
    };
    await db.query('INSERT INTO items VALUES (1)');
    await uninstall();
    await db.query('INSERT INTO items VALUES (2)');
    assert.equal(await count(db), 1);
    await feed.fails(/has a gap/);
    assert.deepEqual(outline(await feed.events('--skip-gap')), ['c 1', 'commit']);

    await db.query(`CREATE TABLE rowcast.my_audit AS SELECT 7 AS kept;
                    CREATE FUNCTION rowcast.mine() RETURNS int LANGUAGE sql AS 'TABLE rowcast.my_audit'`);
    await uninstall('--purge');
    assert.equal(await db.value('SELECT rowcast.mine()'), 7);
    await db.query('DROP TABLE rowcast.my_audit; DROP FUNCTION rowcast.mine');
    await uninstall('--purge');
    assert.deepEqual(
      await db.query(`SELECT FROM pg_namespace WHERE nspname = 'rowcast'
                      UNION ALL SELECT FROM pg_replication_slots UNION ALL SELECT FROM pg_publication`),
      [],
    );
  });
});
