// How the capture mode is chosen, and instances that run side by side.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { ownDatabase, publishedTables, triggeredTables } from '../support/capture.js';
import {
  alice,
  defaultCluster,
  eventually,
  openTable,
  runRowcast,
  startPgBouncer,
  until,
} from '../support/index.js';

const schema = `
  ${openTable('a', 'id int PRIMARY KEY')}
  ${openTable('b', 'id int PRIMARY KEY, a_id int REFERENCES a ON DELETE CASCADE')}`;
const both = { ROWCAST_TABLES: 'a, b' };

let nextId = 0;
async function assertHears(server, table) {
  const id = ++nextId;
  const rows = await (await server.connect(alice)).subscribe(`${table}?select=id&id=eq.${id}`);
  await server.db.query(`INSERT INTO ${table} VALUES (${id})`);
  await rows.becomes([{ id }]);
}

/** The address for a new role that may become a client, and owns nothing. */
async function guestUrl(db) {
  const user = `guest_${db.name}`;
  await db.superuser(`CREATE ROLE ${user} LOGIN IN ROLE authenticated`);
  return db.urlFor({ user });
}

describe('capture modes', { concurrency: 3 }, () => {
  test('auto installs triggers, and logs the mode once', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const server = await serve({ ...both, REALTIME_CDC: 'Auto' });
    assert.deepEqual(server.log.match(/capture mode: .*/g), ['capture mode: trigger']);
    assert.deepEqual(await triggeredTables(db), ['a', 'b']);
  });

  test('without the right to install, API writes reach every instance', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const env = { ...both, DATABASE_URL: await guestUrl(db) };
    const [auto, trigger] = await Promise.all([
      serve(env),
      serve({ ...env, REALTIME_CDC: 'trigger' }),
    ]);
    assert.match(auto.log, /info.*falls back to application level: permission denied/i);
    assert.match(trigger.log, /warn.*falls back to application level/i);
    assert.equal(await db.value(`SELECT to_regnamespace('rowcast')`), null);

    const client = await trigger.connect(alice);
    const children = await client.subscribe('b');
    assert.equal(client.status.capture, 'api');
    await auto.rest('POST', 'a', { as: alice, body: { id: 1 } });
    const many = Array.from({ length: 3000 }, (_, id) => ({ id, a_id: 1 }));
    await auto.rest('POST', 'b', { as: alice, body: many });
    await children.becomes(many);
    await auto.rest('DELETE', 'a?id=eq.1', { as: alice });
    await children.becomes([]);
  });

  test('an owner whose triggers are all refused polls, and so hears every writer', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    await db.superuser(`
      CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        IF current_query() ~ 'rowcast_live_' THEN RAISE insufficient_privilege; END IF;
      END $$;
      CREATE EVENT TRIGGER refuse ON ddl_command_start WHEN TAG IN ('CREATE TRIGGER') EXECUTE FUNCTION refuse()`);
    const server = await serve(both);
    assert.deepEqual(await triggeredTables(db), []);
    await assertHears(server, 'a');
    assert.match(server.log, /warn.*cannot capture public.a yet, so what reads it is polled/);
  });

  test('a role that owns nothing uses what the owner installed', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const env = { ...both, DATABASE_URL: await guestUrl(db) };
    const server = await serve(env);
    const script = await runRowcast(['doctor', '--sql'], { env: server.env });
    await db.query(script.stdout);
    await server.logged(/capture has resumed in mode trigger/);
    await assertHears(server, 'b');
  });

  test('wal falls back to triggers for a role without REPLICATION', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    await db.superuser('CREATE ROLE plain_owner LOGIN IN ROLE app_owner');
    const url = db.urlFor({ user: 'plain_owner' });
    const server = await serve({ ...both, REALTIME_CDC: 'wal', DATABASE_URL: url });
    assert.match(server.log, /warn.*falls back to triggers.*REPLICATION/i);
    assert.match(server.log, /capture mode: trigger/);
    assert.equal(await db.value('SELECT count(*)::int FROM pg_publication'), 0);
    await assertHears(server, 'a');
  });

  test('off removes the triggers, and the next start installs them again', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    await db.query(openTable('c', 'name text PRIMARY KEY'));
    await (await serve({ ROWCAST_TABLES: 'a, b, c' })).stop();
    const off = await serve({ ...both, REALTIME_CDC: 'off' });
    assert.match(off.log, /removed 12 capture triggers and 2 functions[^]*install them again/);
    const again = await serve({ ...both, REALTIME_CDC: 'off' });
    assert.match(again.log, /removed 0 capture triggers and 0 functions/);
    assert.deepEqual(await triggeredTables(db), []);
    assert.deepEqual(await db.query(`SELECT FROM pg_proc WHERE proname LIKE 'rowcast\\_capture%'`), []);
    await assertHears(await serve(both), 'a');
  });

  test('a running instance installs again what an off start removed', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const server = await serve(both);
    const rows = await (await server.connect(alice)).subscribe('a');
    await serve({ ...both, REALTIME_CDC: 'off' });
    await db.query('INSERT INTO a VALUES (0)');
    await rows.becomes([{ id: 0 }]);
    await eventually(async () => assert.deepEqual(await triggeredTables(db), ['a', 'b']));
  });

  test('five instances start at once', async (t) => {
    const { serve } = await ownDatabase(t, { schema });
    const modes = ['trigger', 'wal', 'trigger', 'wal', 'trigger'];
    const servers = await Promise.all(modes.map((mode) => serve({ ...both, REALTIME_CDC: mode })));
    for (const [i, server] of servers.entries()) {
      assert.match(server.log, new RegExp(`capture mode: ${modes[i]}`));
      await assertHears(server, 'a');
    }
  });

  test('clients are told while a stranger holds the lock that repairs need', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const server = await serve(both);
    const client = await server.connect(alice);
    const rows = await client.subscribe('a');
    const stranger = await db.session();
    await stranger.query('SELECT pg_advisory_lock(1919907683, 1)');
    await db.query('ALTER TABLE a DISABLE TRIGGER USER; INSERT INTO a VALUES (0)');
    await until(() => client.messages.some(({ live }) => live === false));
    await server.logged(/another session holds Rowcast's advisory lock/);

    await stranger.query('SELECT pg_advisory_unlock_all()');
    await rows.becomes([{ id: 0 }]);
  });

  test('a start removes only what no running instance needs', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const onA = await serve({ ROWCAST_TABLES: 'a' });
    const wal = await serve({ ...both, REALTIME_CDC: 'wal' });
    assert.match(wal.log, /1 table\(s\) still have capture triggers.*REALTIME_CDC=off/);
    await serve({ ROWCAST_TABLES: 'b' });
    assert.deepEqual(await triggeredTables(db), ['a', 'b']);
    assert.deepEqual(await publishedTables(db), ['a', 'b']);

    await Promise.all([onA.stop(), wal.stop()]);
    const listeners = `SELECT count(*)::int FROM pg_stat_activity
                       WHERE datname = $1 AND application_name = 'rowcast listener'`;
    await until(async () => (await db.value(listeners, [db.name])) === 1);
    await serve({ ROWCAST_TABLES: 'b' });
    assert.deepEqual(await triggeredTables(db), ['b']);
    assert.deepEqual(await publishedTables(db), []);
  });

  test('a schema from a newer Rowcast is refused by name', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const server = await serve(both);
    await db.query('INSERT INTO rowcast.migrations VALUES (999); CREATE TABLE nudge ()');
    await server.logged(/no longer changes the database/);
    await assertHears(server, 'a');
    await server.stop();
    const { code, stderr } = await runRowcast(['serve'], { env: server.env });
    assert.equal(code, 1);
    assert.match(stderr, /version 999, from a newer Rowcast/);
  });

  test('reads go through a transaction pooler, and LISTEN through one is named', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const bouncer = await startPgBouncer(db);
    t.after(() => bouncer.stop());
    const pooled = { ...both, DATABASE_URL: bouncer.url };
    const deaf = await serve(pooled, { ready: false });
    await deaf.logged(/transaction pooler.*DATABASE_DIRECT_URL/);
    assert.equal(await deaf.isReady(), false);
    await deaf.stop();
    await assertHears(await serve({ ...pooled, DATABASE_DIRECT_URL: db.url }), 'a');
  });

  test('LISTEN on a standby is named', async (t) => {
    const { db, serve } = await ownDatabase(t, { schema });
    const standby = await (await defaultCluster()).startStandby();
    t.after(() => standby.crash());
    const url = standby.url(db.name, 'app_owner');
    const server = await serve({ ...both, DATABASE_DIRECT_URL: url }, { ready: false });
    await server.logged(/is a standby.*primary/);
    assert.equal(await server.isReady(), false);
  });
});
