// REST while migrations land, the database stalls or goes, and the server stops.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import {
  alice,
  bob,
  openTable,
  ownedTable,
  startServer,
  until,
  withServer,
} from '../support/index.js';

const schema = `
  CREATE FUNCTION folded_uid() RETURNS uuid IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN auth.uid(); END';
  ${ownedTable('notes')}
  ${ownedTable('diaries')}
  ${openTable('loose', 'id int PRIMARY KEY')}
  ${openTable('pages', 'id int PRIMARY KEY, body text')}
  ${openTable('lingering', 'id int PRIMARY KEY')}
  CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_sleep(60); RETURN NULL; END';
  CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON lingering INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION linger()`;

const env = {
  ROWCAST_TABLES: 'notes, diaries, loose, pages, lingering',
  ROWCAST_MAX_TOTAL_QUEUE_BYTES: '4MB',
  ROWCAST_QUERY_TIMEOUT: '30s',
};

const page = (id, bytes) => ({ id, body: 'x'.repeat(bytes) });

withServer('REST under strain', { schema, env }, (app) => {
  const post = (query, body, server = app.server) =>
    server.rest('POST', query, { as: alice, body });
  const requests = async (server = app.server) => (await server.metrics()).rest_requests_total;

  test("a helper that has just begun to fold claims keeps nobody's id", async () => {
    await app.db.query(`
      CREATE FUNCTION me() RETURNS uuid STABLE LANGUAGE plpgsql AS 'BEGIN RETURN auth.uid(); END';
      CREATE FUNCTION owns(id uuid) RETURNS bool STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN id = me(); END';
      ALTER POLICY main ON diaries USING (owns(owner_id));
      INSERT INTO diaries VALUES (1, '${alice.sub}'), (2, '${bob.sub}')`);
    await (await app.connect(alice)).refused('missing'); // makes the server look at the schema
    await app.db.query('ALTER FUNCTION me IMMUTABLE');
    const headers = { prefer: 'return=representation' };
    for (const [method, body] of [['GET'], ['PATCH', { body: 'mine' }]]) {
      for (const [i, as] of [alice, bob].entries()) {
        const response = await app.server.rest(method, 'diaries?id=gt.0&select=id', { as, body, headers });
        assert.deepEqual(response.json, [{ id: i + 1 }]);
      }
    }
  });

  test("a policy that has just begun to fold claims keeps nobody's id", async () => {
    await app.db.query('INSERT INTO notes VALUES (1, $1), (2, $2)', [alice.sub, bob.sub]);
    await app.db.query(`
      CREATE POLICY folding ON notes AS RESTRICTIVE USING (owner_id = folded_uid());
      CREATE POLICY everyone ON notes USING (true)`);
    for (let turn = 0; turn < 6; turn++) {
      const { json } = await app.server.rest('GET', 'notes?select=id', {
        as: [alice, bob][turn % 2],
      });
      assert.deepEqual(json, [{ id: 1 + (turn % 2) }]);
    }
  });

  test('nor does one that only dynamic SQL or a trigger calls', async () => {
    await app.db.query(`
      CREATE FUNCTION who() RETURNS uuid STABLE LANGUAGE plpgsql AS 'BEGIN RETURN auth.uid(); END';
      CREATE FUNCTION is_mine(id uuid) RETURNS bool STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN id = who(); END';
      CREATE FUNCTION ask(id uuid, OUT yes bool) STABLE LANGUAGE plpgsql
        AS $$ BEGIN EXECUTE 'SELECT is_' || 'mine($1)' INTO yes USING id; END $$;
      CREATE FUNCTION sign() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.body := who(); RETURN NEW; END';
      CREATE TRIGGER sign BEFORE UPDATE ON diaries FOR EACH ROW EXECUTE FUNCTION sign();
      ALTER POLICY main ON diaries USING (ask(owner_id));
      ALTER FUNCTION me STABLE;
      ALTER FUNCTION folded_uid STABLE`);
    await (await app.connect(alice)).refused('missing');
    const blinding = await app.db.session('postgres');
    await blinding.query('BEGIN; LOCK pg_enum'); // which the server's look at the schema reads
    await app.db.query('ALTER FUNCTION who IMMUTABLE');
    const headers = { prefer: 'return=representation' };
    for (const [i, as] of [alice, bob].entries()) {
      const read = await app.server.rest('GET', 'diaries?select=id', { as });
      assert.deepEqual(read.json, [{ id: i + 1 }]);
      const written = await app.server.rest('PATCH', 'diaries?id=gt.0&select=body', { as, body: { body: '' }, headers });
      assert.deepEqual(written.json, [{ body: as.sub }]);
    }
    await blinding.query('ROLLBACK; ALTER FUNCTION folded_uid IMMUTABLE');
  });

  test('a key that has just become nullable can be null', async () => {
    await app.db.query('ALTER TABLE loose DROP CONSTRAINT loose_pkey, ALTER id DROP NOT NULL');
    assert.equal((await post('loose', [{ id: 1 }, { id: null }])).status, 201);
    assert.equal(await app.db.value('SELECT count(*)::int FROM loose'), 2);
  });

  test('large requests that wait are bounded, and keep no small one out', async () => {
    const locker = await app.db.session();
    await locker.query('BEGIN; LOCK pages');
    const before = await requests();
    const waiting = [];
    for (const id of [1, 2, 3]) {
      waiting.push(post('pages', page(id, 1_200_000)));
      await until(async () => (await requests()) === before + id);
    }
    const refused = await post('pages', page(4, 1_200_000));
    assert.deepEqual([refused.status, refused.json.code], [503, 'PGRST000']);
    assert.match(refused.json.hint, /ROWCAST_MAX_TOTAL_QUEUE_BYTES/);
    assert.equal((await app.server.rest('GET', 'notes', { as: alice })).status, 200);

    await locker.query('COMMIT');
    for (const { status } of await Promise.all(waiting)) assert.equal(status, 201);
    assert.equal((await post('pages', page(5, 1_200_000))).status, 201);
    assert.deepEqual(
      await app.db.value('SELECT array_agg(id ORDER BY id) FROM pages'),
      [1, 2, 3, 5],
    );
  });

  test('a large body is refused as a small one is', async () => {
    const { status, json } = await post('pages', { ...page(6, 100_000), bodi: 1 });
    assert.deepEqual([status, json.code], [400, 'PGRST204']);
  });

  test('the server stops cleanly while it reads large bodies', async () => {
    const server = await startServer(app.db, {
      ROWCAST_TABLES: env.ROWCAST_TABLES,
      ROWCAST_DRAIN_TIMEOUT: '1ms',
    });
    const laborious = `{${'"\\u00e9":1,'.repeat(500_000)}"id":7}`;
    const posts = [1, 2].map(() => post('pages?columns=id', laborious, server).catch(() => null));
    await until(async () => (await requests(server)) === 2);
    await server.stop();
    await Promise.all(posts);
  });

  test('a commit that is cut off is not reported as a plain failure', async () => {
    const answer = post('lingering', { id: 1 });
    await until(async () => {
      const ended = await app.db.superuser(
        `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'`,
      );
      return ended.length > 0;
    });
    const { status, json } = await answer;
    assert.equal(status, 503);
    assert.match(json.message, /may have taken effect/);
  });

  test("an outage does not tell clients the database's address or login", async () => {
    await app.db.superuser('ALTER ROLE app_owner NOLOGIN');
    await app.db.superuser(`
      SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
      WHERE application_name = 'rowcast'`);
    try {
      const { status, text } = await app.server.rest('GET', 'notes', { as: alice });
      assert.equal(status, 503);
      assert.doesNotMatch(text, /app_owner|127\.0\.0\.1|port/);
    } finally {
      await app.db.superuser('ALTER ROLE app_owner LOGIN');
    }
  });
});
