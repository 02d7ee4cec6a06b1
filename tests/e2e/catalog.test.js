// What ROWCAST_TABLES exposes, which roles may be used, and how the schema is read.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { after, before, describe, test } from 'node:test';
import {
  alice,
  bob,
  createDatabase,
  eventually,
  guardedTable,
  openTable,
  ownedTable,
  startServer,
  withServer,
} from '../support/index.js';

const view = (name, query, options = 'WITH (security_invoker)') =>
  `CREATE VIEW ${name} ${options} AS ${query}; GRANT SELECT ON ${name} TO authenticated;`;

const schema = `
  ${ownedTable('notes')}
  ${ownedTable('"Odd name"')}
  ${openTable('open', 'id int PRIMARY KEY')}
  ${guardedTable('keyless', 'id int', 'true')}
  ${ownedTable('guarded', 'owner_id = auth.uid()', 'PARTITION BY RANGE (id)')}
  CREATE TABLE guarded_part PARTITION OF guarded DEFAULT;
  ${openTable('plain', 'id int PRIMARY KEY', 'PARTITION BY RANGE (id)')}
  CREATE TABLE plain_part PARTITION OF plain FOR VALUES FROM (0) TO (10);
  CREATE TABLE plain_rest PARTITION OF plain DEFAULT;
  CREATE MATERIALIZED VIEW frozen AS SELECT id FROM notes;
  CREATE MATERIALIZED VIEW named_frozen AS SELECT id FROM open;
  GRANT SELECT ON ALL TABLES IN SCHEMA public TO authenticated;
  ${view('owners_view', 'SELECT id FROM notes', '')}
  CREATE SCHEMA other;
  ${ownedTable('other.notes')}
  CREATE FUNCTION all_notes() RETURNS SETOF int LANGUAGE sql SECURITY DEFINER AS 'SELECT id FROM notes';`;

const ROWCAST_TABLES = 'public.*, guarded_part, plain_part, named_frozen, later';

withServer('the list of tables', { schema, env: { ROWCAST_TABLES } }, (app) => {
  const isOpen = async (table) =>
    (await app.server.rest('GET', table, { as: alice })).status === 200;
  const timesLogged = (text) => app.server.log.split(text).length - 1;

  test('what is left out is refused, and logged once with its reason', async () => {
    await app.db.query(ownedTable('newcomer'));
    await eventually(async () => assert.ok(await isOpen('newcomer')));
    assert.ok(await isOpen('Odd name'));
    assert.ok(await isOpen('keyless'));
    for (const [table, fate] of [
      ['open', 'is left out of public.*: row-level security is off'],
      ['frozen', 'is left out of public.*: it cannot have row-level security'],
      ['owners_view', 'is left out of public.*: the view bypasses row-level security'],
      ['plain_rest', 'is left out of public.*: it is a partition'],
      ['guarded_part', "is skipped: it is a partition, and reading it would bypass its parent's"],
      ['later', 'is skipped: it does not exist'],
    ]) {
      assert.ok(!(await isOpen(table)), table);
      assert.equal(timesLogged(`public.${table} ${fate}`), 1, app.server.log);
    }
  });

  test('a wildcard takes a view only if it would take all that the view reads', async (t) => {
    if ((await app.db.value(`SELECT current_setting('server_version_num')::int`)) < 150000) {
      t.skip('security_invoker came with PostgreSQL 15');
      return;
    }
    const refused = {
      of_open: 'SELECT id FROM notes UNION SELECT id FROM open',
      of_other: 'SELECT id FROM other.notes',
      of_partition: 'SELECT id FROM guarded_part',
      of_owners: 'SELECT id FROM owners_view',
      of_system: 'SELECT id, relname FROM notes, pg_class',
      of_function: 'SELECT id, all_notes() FROM notes',
    };
    await app.db.query(`
      ${view('mine', 'SELECT id, owner_id FROM notes WHERE owner_id = auth.uid()')}
      ${view('of_mine', 'SELECT id FROM mine')}
      ${Object.entries(refused)
        .map(([name, query]) => view(name, query))
        .join('')}`);
    await eventually(async () => assert.ok(await isOpen('of_mine')));
    for (const name of Object.keys(refused)) assert.ok(!(await isOpen(name)), name);

    const mine = await (await app.connect(alice)).subscribe('of_mine');
    await app.db.query('INSERT INTO notes VALUES (1, $1), (2, $2)', [alice.sub, bob.sub]);
    await mine.becomes([{ id: 1 }]);
  });

  test('a named partition of a table without policies is live', async () => {
    const part = await (await app.connect(alice)).subscribe('plain_part');
    await app.db.query('INSERT INTO plain VALUES (1), (11); INSERT INTO plain_part VALUES (2)');
    await part.becomes([{ id: 1 }, { id: 2 }]);
  });

  test('a named materialized view follows a concurrent refresh', async () => {
    await app.db.query('CREATE UNIQUE INDEX ON named_frozen (id); INSERT INTO open VALUES (1)');
    const frozen = await (await app.connect(alice)).subscribe('named_frozen');
    await app.db.query('REFRESH MATERIALIZED VIEW CONCURRENTLY named_frozen');
    await frozen.becomes([{ id: 1 }]);
  });

  test('a change to a type re-reads only the tables that are made of it', async () => {
    await app.db.query(`
      CREATE TYPE mood AS ENUM ('low'); CREATE TYPE entry AS (moods mood[]);
      ${guardedTable('diary', 'id int PRIMARY KEY, entry entry', 'true')}
      INSERT INTO diary VALUES (1, ROW('{low}'))`);
    await eventually(async () => assert.ok(await isOpen('diary')));
    const client = await app.connect(alice);
    const [diary] = await Promise.all(['diary', 'notes'].map((table) => client.subscribe(table)));
    const earlier = (await app.server.metrics()).full_reads_total;
    await app.db.query(`ALTER TYPE mood RENAME VALUE 'low' TO 'high'`);
    await diary.becomes([{ id: 1, entry: { moods: ['high'] } }]);
    await client.sync();
    assert.equal((await app.server.metrics()).full_reads_total, earlier + 1);
  });

  test('a migration that holds one table keeps no other change from being seen', async () => {
    const migration = await app.db.session();
    await migration.query('BEGIN; LOCK notes');
    await app.db.query(ownedTable('meanwhile'));
    await eventually(async () => assert.ok(await isOpen('meanwhile')));
  });

  test('nor a server from starting, which reads its policy when it can', async () => {
    const migration = await app.db.session();
    await migration.query('BEGIN; LOCK notes');
    const server = await startServer(app.db, { ROWCAST_TABLES });
    try {
      await migration.query('COMMIT');
      const client = await server.connect(bob);
      const notes = await client.subscribe('notes?id=gte.100');
      let id = 100;
      await eventually(async () => {
        const before = (await server.metrics()).keyed_reads_total;
        await app.db.query('INSERT INTO notes VALUES ($1, $2)', [id++, alice.sub]);
        await client.sync();
        assert.equal((await server.metrics()).keyed_reads_total, before);
      });
      assert.deepEqual(notes.rows, []);
    } finally {
      await server.stop();
    }
  });
});

describe('client roles', () => {
  let db;
  before(async () => {
    db = await createDatabase({ schema: `${ownedTable('notes')} INSERT INTO notes VALUES (1)` });
    await db.superuser(`CREATE ROLE service BYPASSRLS ROLE app_owner; CREATE ROLE stranger;
                        GRANT SELECT ON notes TO service, stranger`);
  });
  after(() => db.close());

  /** The answer to a query by `claims`, and the log. */
  async function ask(env, claims) {
    const server = await startServer(db, env);
    try {
      return { ...(await server.rest('GET', 'notes?select=id', { as: claims })), log: server.log };
    } finally {
      await server.stop();
    }
  }

  test('one that bypasses policies is refused as the anonymous role alone', async () => {
    const { status, log } = await ask({ ROWCAST_ANON_ROLE: 'service' });
    assert.equal(status, 403);
    assert.match(
      log,
      /role service bypasses row-level security on public.notes, so clients may not/,
    );
  });

  test('and as the default', async (t) => {
    await db.superuser('ALTER ROLE authenticated BYPASSRLS');
    t.after(() => db.superuser('ALTER ROLE authenticated NOBYPASSRLS'));
    assert.equal((await ask({}, alice)).status, 403);
  });

  test('but is used, and reported, when it is named', async () => {
    const { json, log } = await ask(
      { ROWCAST_ROLES: 'authenticated,app_owner' },
      { role: 'app_owner' },
    );
    assert.deepEqual(json, [{ id: 1 }]);
    assert.match(log, /role app_owner bypasses row-level security on public.notes, so its clients/);
  });

  test('one that is missing or out of reach is reported with the fix', async () => {
    const { status, log } = await ask({ ROWCAST_ROLES: 'stranger,nobody' }, { role: 'stranger' });
    assert.equal(status, 403);
    assert.match(log, /role stranger cannot be used.*GRANT stranger TO app_owner/);
    assert.match(log, /role nobody cannot be used: it does not exist.*CREATE ROLE nobody/);
  });
});

describe('the fingerprint', () => {
  const sql = fs.readFileSync(new URL('../../server/schema/fingerprint.sql', import.meta.url), 'utf8');
  let db;
  before(async () => {
    db = await createDatabase({
      schema: `CREATE TYPE mood AS ENUM ('low'); CREATE TYPE pair AS (a int);
        ${ownedTable('notes')} INSERT INTO notes SELECT generate_series(1, 1000);
        CREATE TABLE parent (id int) PARTITION BY RANGE (id); CREATE TABLE child (id int);
        CREATE VIEW v AS SELECT 1 AS one`,
    });
  });
  after(() => db.close());

  async function moves(statement) {
    const earlier = await db.value(sql);
    await db.superuser(statement);
    return (await db.value(sql)) !== earlier;
  }

  test('stays for maintenance and temporary objects', async () => {
    for (const statement of [
      'VACUUM (FREEZE, ANALYZE)',
      'UPDATE notes SET body = id',
      'CREATE TEMP TABLE scratch (id serial PRIMARY KEY, body text DEFAULT 1); TRUNCATE scratch',
      `CREATE FUNCTION pg_temp.f() RETURNS int LANGUAGE sql AS 'SELECT 1'`,
    ]) {
      assert.ok(!(await moves(statement)), statement);
    }
  });

  test('moves for whatever can change a result', async () => {
    for (const statement of [
      'TRUNCATE notes',
      'ALTER TABLE notes ADD COLUMN extra int DEFAULT 1',
      'ALTER TABLE notes RENAME COLUMN extra TO more',
      'ALTER TABLE notes FORCE ROW LEVEL SECURITY',
      'ALTER POLICY main ON notes USING (true)',
      'GRANT SELECT (id) ON notes TO anon',
      'REVOKE USAGE ON SCHEMA auth FROM PUBLIC',
      'ALTER TABLE parent ATTACH PARTITION child DEFAULT',
      `ALTER TYPE mood RENAME VALUE 'low' TO 'high'`,
      'ALTER TYPE pair ADD ATTRIBUTE b int',
      'CREATE OR REPLACE VIEW v AS SELECT 2 AS one',
      'ALTER FUNCTION auth.uid SECURITY DEFINER',
      'CREATE ROLE extra',
      'GRANT anon TO extra',
      'ALTER ROLE extra BYPASSRLS',
    ]) {
      assert.ok(await moves(statement), statement);
    }
  });
});
