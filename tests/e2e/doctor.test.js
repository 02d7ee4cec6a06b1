import assert from 'node:assert/strict';
import { after, before, describe, test } from 'node:test';
import {
  JWT_SECRET,
  alice,
  bob,
  createDatabase,
  guardedTable,
  openTable,
  ownedTable,
  pgProgram,
  run,
  runRowcast,
  signToken,
  startCluster,
  startPgBouncer,
  startServer,
  tempDir,
} from '../support/index.js';

const schema = `
  ${ownedTable('todos')}
  CREATE INDEX ON todos (owner_id);
  CREATE POLICY unflagged ON todos AS RESTRICTIVE USING (body <> 'flagged');
  INSERT INTO todos VALUES (1, '${alice.sub}', 'milk'), (2, '${alice.sub}', 'flagged');
  ${openTable('members', 'room int, who uuid, PRIMARY KEY (room, who)')}
  INSERT INTO members VALUES (1, '${alice.sub}');
  ${ownedTable('unindexed', 'id IN (SELECT room FROM members WHERE who = auth.uid())')}
  ${ownedTable('unrouted', 'owner_id <> auth.uid()')}
  ${ownedTable('timed', `owner_id = auth.uid() AND now() > '2000-01-01'`)}
  ${ownedTable('forced')} ALTER TABLE forced FORCE ROW LEVEL SECURITY;
  CREATE FUNCTION folded() RETURNS uuid LANGUAGE sql IMMUTABLE AS 'SELECT auth.uid()';
  ${ownedTable('folding', 'owner_id = folded()')}
  ${guardedTable('keyless', 'id int', 'true')}
  ${ownedTable('ungranted')} REVOKE ALL ON ungranted FROM authenticated;
  ${ownedTable('hidden_key')} REVOKE ALL ON hidden_key FROM authenticated;
  GRANT SELECT (body) ON hidden_key TO authenticated;
  ${ownedTable('closed')} DROP POLICY main ON closed; INSERT INTO closed VALUES (1);
  ${ownedTable('"User"')}
  ${ownedTable('failing', `id = (auth.jwt() ->> 'sub')::int`)} INSERT INTO failing VALUES (1);`;

describe('rowcast doctor', () => {
  let db;
  before(async () => {
    db = await createDatabase({ schema });
    await db.superuser('CREATE ROLE reader LOGIN IN ROLE authenticated');
  });
  after(() => db.close());

  const doctor = (args, env) =>
    runRowcast(['doctor', ...args], {
      env: {
        DATABASE_URL: db.url,
        ROWCAST_TABLES: 'todos',
        ROWCAST_JWT_SECRET: JWT_SECRET,
        ...env,
      },
    });

  /** Checks the exit status, and that the report has each of `findings`. */
  async function assertFinds(env, code, ...findings) {
    const result = await doctor(['--all'], env);
    for (const finding of findings) assert.match(result.stdout, finding);
    assert.equal(result.code, code, result.stdout + result.stderr);
  }

  async function assertExplains(claims, args, ...findings) {
    const token = claims ? ['--token', signToken(claims)] : [];
    const { code, stdout, stderr } = await doctor([...token, ...args.split(' ')], {
      ROWCAST_TABLES: 'public.*, members',
    });
    assert.equal(code, 0, stderr);
    for (const finding of findings) assert.match(stdout, finding);
  }

  test('finds nothing wrong with a sound set-up, and changes nothing', async () => {
    await assertFinds({}, 0, /capture is not set up on 1 table/, /0 problems, 0 warnings/);
    assert.equal(await db.value(`SELECT to_regnamespace('rowcast')`), null);
  });

  test('asks for a newer minor release exactly where a captured table cannot be attached', async () => {
    const refused = await db
      .query(`CREATE TEMP TABLE whole (id int) PARTITION BY RANGE (id); CREATE TEMP TABLE part (id int);
              CREATE TRIGGER batch AFTER INSERT ON part REFERENCING NEW TABLE AS new_rows
                FOR EACH STATEMENT EXECUTE FUNCTION suppress_redundant_updates_trigger();
              ALTER TABLE whole ATTACH PARTITION part DEFAULT; DROP TABLE whole`)
      .then(() => false, ({ message }) => /prevents table/.test(message) || assert.fail(message));
    const { stdout } = await doctor(['--all']);
    assert.equal(/cannot attach a captured table.*\n.*fix: update to 1/.test(stdout), refused, stdout);
  });

  test('names each fault of a table or policy, with its fix', async () => {
    await assertFinds(
      { ROWCAST_TABLES: 'public.*, members, absent' },
      1,
      /problem.*public.absent is skipped: it does not exist/,
      /note.*public.keyless has no primary key, so it has no change events/,
      /problem.*role authenticated cannot subscribe to public.hidden_key/,
      /warning.*public.members has no row-level security.*\n.*ENABLE ROW LEVEL SECURITY/,
      /warning.*members by who.*\n +fix: CREATE INDEX CONCURRENTLY ON public.members \(who\)/,
      /warning.*policy main on public.unrouted cannot be routed/,
      /warning.*cannot read every row of public.forced, which forces row-level security/,
      /warning.*public.folded\(\) is IMMUTABLE.*\n.*ALTER FUNCTION public.folded\(\) STABLE/,
      /note.*no client role may read public.ungranted/,
      /note.*no policy lets role authenticated see a row of public.closed/,
      /note.*public.timed is read again every few seconds: policy main on it uses now\(\)/,
    );
  });

  test('no fix opens what is closed', async () => {
    const env = { ROWCAST_TABLES: 'public.*', ROWCAST_ANON_ROLE: 'anon' };
    const token = ['--token', signToken(alice), '--key', '1', '--table'];
    for (const args of [['--all'], [...token, 'closed'], [...token, 'ungranted']]) {
      const { stdout } = await doctor(args, env);
      assert.match(stdout, /closed|ungranted/);
      assert.doesNotMatch(stdout, /fix:.*(grant |create (a perm|policy)|no force|bypassrls|name it in)/i);
    }
  });

  test('after every fix is pasted, a dump still restores', async (t) => {
    const shop = await createDatabase({
      schema: `
        CREATE FUNCTION me() RETURNS uuid LANGUAGE sql IMMUTABLE AS 'SELECT auth.uid()';
        CREATE FUNCTION me(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 1';
        CREATE FUNCTION label(n int) RETURNS text LANGUAGE plpgsql IMMUTABLE
          AS $$ DECLARE t text; BEGIN EXECUTE format('SELECT %L', '#' || n) INTO t; RETURN t; END $$;
        CREATE FUNCTION slug(n int) RETURNS text LANGUAGE plpgsql IMMUTABLE
          AS $$ DECLARE t text; BEGIN EXECUTE format('SELECT %L', '-' || n) INTO t; RETURN t; END $$;
        ${ownedTable('orders', 'owner_id = me()')} ${ownedTable('carts')}
        ALTER TABLE orders ADD label text GENERATED ALWAYS AS (label(id)) STORED;
        CREATE INDEX ON orders (slug(id))`,
    });
    t.after(() => shop.close());
    const { stdout } = await doctor(['--all'], { DATABASE_URL: shop.url, ROWCAST_TABLES: 'public.*' });
    assert.match(stdout, /note.*public.label\(integer\) is IMMUTABLE.*may need it to stay/);
    assert.match(stdout, /fix: ALTER FUNCTION public.me\(\) STABLE/);
    assert.match(stdout, /fix: CREATE INDEX CONCURRENTLY/);
    for (const [, sql] of stdout.matchAll(/fix: ([A-Z]{4}.*)/g)) await shop.query(sql);

    const dump = `${tempDir()}/dump.sql`;
    const copy = shop.cluster.url('restored');
    await shop.superuser('CREATE DATABASE restored');
    await run(pgProgram('pg_dump'), ['-f', dump, shop.urlFor({ user: 'postgres' })]);
    await run(pgProgram('psql'), ['-v', 'ON_ERROR_STOP=1', '-f', dump, copy]);
  });

  test('names faults of the settings', async () => {
    await assertFinds({ ROWCAST_JWT_SECRET: '' }, 1, /problem +token +no client could sign in/);
    await assertFinds(
      { ROWCAST_JWKS: '/no/such/keys.json', ROWCAST_JWT_AUDIENCE: 'app' },
      1,
      /problem +token .*keys.json/,
    );
    await assertFinds({ ROWCAST_ROLES: 'nobody' }, 1, /problem +role .*\n.*CREATE ROLE nobody/);
    await assertFinds(
      { DATABASE_URL: db.cluster.url('absent') },
      1,
      /problem +database .*"absent"/,
    );
    await assertFinds(
      { DATABASE_URL: db.urlFor({ user: 'postgres' }) },
      0,
      /warning.*is a superuser/,
    );
    await assertFinds(
      { DATABASE_URL: `${db.url}?schema=public&pgbouncer=true` },
      0,
      /0 problems/,
    );
    await assertFinds({ ROWCAST_TABLES: 'User' }, 1, /letter case.*'"public"."User"'/);
    await assertFinds({ ROWCAST_TABLES: '"todos, members"' }, 1, /double quotes make one name/);
    await assertFinds({ REALTIME_CDC: 'off' }, 0, /capture is off/);
  });

  test('finds a pooler where LISTEN must go', async (t) => {
    const pooler = await startPgBouncer(db);
    t.after(() => pooler.stop());
    await assertFinds(
      { DATABASE_URL: pooler.url },
      1,
      /transaction pooler.*\n.*DATABASE_DIRECT_URL/,
    );
    await assertFinds(
      { DATABASE_URL: pooler.url, DATABASE_DIRECT_URL: db.url },
      0,
      /through a pooler/,
      /0 warnings/,
    );
  });

  test('finds a standby, and a server that cannot stream', async (t) => {
    const cluster = await startCluster({ wal_level: 'replica' });
    const other = await createDatabase({ schema: ownedTable('todos'), cluster });
    const standby = await cluster.startStandby();
    t.after(() => other.close().then(() => Promise.all([standby.crash(), cluster.crash()])));
    await assertFinds(
      { DATABASE_URL: other.urlFor({ port: standby.port }) },
      1,
      /problem.*leads to a standby/,
    );
    await assertFinds(
      { DATABASE_URL: other.url, REALTIME_CDC: 'wal' },
      0,
      /wal_level is replica\n.*wal_level = logical/,
    );
  });

  test('finds a slot that retains WAL', async (t) => {
    await db.query(`SELECT pg_create_logical_replication_slot('rowcast_feed_x', 'pgoutput')`);
    t.after(() => db.query(`SELECT pg_drop_replication_slot('rowcast_feed_x')`));
    await assertFinds(
      { REALTIME_CDC: 'wal' },
      0,
      /logical replication is available/,
      /slot rowcast_feed_x is not in use/,
      /set max_slot_wal_keep_size/,
    );
  });

  test('says what keeps a row from a user', async () => {
    const todo = '--table todos --key';
    await assertExplains(null, `${todo} 1`, /cause: token/);
    await assertExplains({ ...alice, exp: 1 }, `${todo} 1`, /expired/, /cause: token/);
    await assertExplains({ ...alice, role: 'postgres' }, `${todo} 1`, /cause: role/);
    await assertExplains(alice, '--table absent --key 1', /could not find/, /cause: table/);
    await assertExplains(alice, '--table ungranted --key 1', /cause: grant/);
    await assertExplains(alice, `${todo} 99`, /no row with the key 99/, /cause: row/);
    await assertExplains(
      bob,
      `${todo} 1`,
      /policy main refuses it: \(owner_id = auth.uid\(\)\)/,
      /cause: policy/,
    );
    await assertExplains(alice, `${todo} 2`, /main admits/, /restrictive policy unflagged refuses/);
    await assertExplains(alice, '--table closed --key 1', /no policy lets role/, /cause: policy/);
    await assertExplains(alice, '--table failing --key 1', /invalid input/, /cause: policy/);
    await assertExplains(alice, `${todo} 01 --filter body=eq.eggs`, /cause: filter/);
    await assertExplains(alice, `--table members --key [1,"${alice.sub}"]`, /cause: capture/);
  });

  test('refuses a question that it cannot answer', async () => {
    const token = ['--token', signToken(alice)];
    for (const args of [
      token,
      ['--sql', ...token],
      ['extra'],
      [...token, '--table', 'todos', '--key', "1'; --"],
    ]) {
      const { code, stdout } = await doctor(args);
      assert.deepEqual({ code, stdout }, { code: 2, stdout: '' }, args.join(' '));
    }
  });

  test('prints SQL after which a login that owns nothing serves live queries', async (t) => {
    const env = { DATABASE_URL: db.urlFor({ user: 'reader' }), ROWCAST_TABLES: 'todos' };
    await assertFinds(env, 1, /problem.*writes to public.todos are not captured.*\n.*doctor --sql/);
    await db.query((await doctor(['--sql'], env)).stdout);
    await assertFinds(env, 0, /triggers announce writes to 1 table/);
    await assertExplains(
      alice,
      '--table todos --key 1 --filter body=eq.milk',
      /sees the row, and changes to it arrive/,
    );

    const server = await startServer(db, env);
    t.after(() => server.stop());
    const todos = await (await server.connect(bob)).subscribe('todos?select=id');
    await db.query(`INSERT INTO todos VALUES (3, $1, 'tea')`, [bob.sub]);
    await todos.becomes([{ id: 3 }]);
  });
});
