// What `rowcast doctor` makes of whole apps: many tables, costly policies, and a move from Supabase.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import {
  JWT_SECRET,
  createDatabase,
  guardedTable,
  openTable,
  ownedTable,
  runRowcast,
  startCluster,
} from '../support/index.js';

async function database(t, options) {
  const db = await createDatabase(options);
  t.after(() => db.close());
  return db;
}

async function doctor(db, env, ...args) {
  const settings = { DATABASE_URL: db.url, ROWCAST_TABLES: 'public.*', ROWCAST_JWT_SECRET: JWT_SECRET };
  const { stdout, stderr } = await runRowcast(['doctor', ...args], { env: { ...settings, ...env } });
  assert.match(stdout, /\d+ problems?, \d+ warnings?/, stderr);
  assert.doesNotMatch(stdout, /a check failed/);
  return stdout;
}

function assertLine(report, ...parts) {
  const found = report.split('\n').some((line) => parts.every((part) => line.includes(part)));
  assert.ok(found, `no line has ${parts.join(' and ')}:\n${report}`);
}

const plpgsql = (signature, body, options = '') =>
  `CREATE FUNCTION ${signature} RETURNS boolean LANGUAGE plpgsql STABLE ${options} AS $$ ${body} $$;`;

test('130 tables fit on a screen, and --all gives each', async (t) => {
  const kinds = [
    (name) => ownedTable(name),
    (name) => ownedTable(name, 'owner_id <> auth.uid()'),
    (name) => ownedTable(name, `owner_id = auth.uid() AND now() > '2000-01-01'`),
    (name) => openTable(name, 'id int PRIMARY KEY'),
    (name) => `${ownedTable(name)} DROP POLICY main ON ${name};`,
  ];
  const schema = Array.from({ length: 130 }, (_, n) => kinds[n % 5](`table_${n}`)).join('');
  const db = await database(t, { schema });

  const [short, full] = [await doctor(db), await doctor(db, {}, '--all')];
  assert.ok(short.split('\n').length < 25, short);
  assert.match(short, /by owner_id.*\n +fix: CREATE INDEX.*\n +likewise 51 more: public.table_\d+ by/);
  assert.match(short, /is left out.*\n +likewise 25 more: public.table_\d+, .*\.\.\.\n/);
  assert.match(short, /0 problems, 78 warnings. `rowcast doctor --all`/);
  assert.match(full, /0 problems, 78 warnings.\n/);
  assert.equal(full.match(/fix: CREATE INDEX/g).length, 52);
  assert.doesNotMatch(short, /moving/);
});

test('each unrouted policy and each recheck has its cause', async (t) => {
  const unrouted = {
    'owner_id <> auth.uid()': 'it compares with <>',
    'owner_id = auth.uid() OR body LIKE auth.role()': 'it compares with a pattern',
    'NOT EXISTS (SELECT FROM bans WHERE who = auth.uid() AND room = id)': 'it uses NOT',
    [`score = (auth.jwt() ->> 'score')::float8`]: 'a column of type double precision',
    [`id % 10 = (auth.jwt() ->> 'shard')::int`]: 'an expression over a column',
    'outranks(id)': 'in "public"."outranks"(), it compares with <',
    'looping(id)': 'it passes the row to "public"."looping"()',
  };
  const rechecked = {
    'owner_id = auth.uid() AND unexpired()': 'every few seconds: public.unexpired() uses current_date',
    'owner_id = auth.uid() AND dynamic()': 'every few seconds: public.dynamic() uses EXECUTE',
    'id IN (SELECT id FROM cached)': 'every few seconds: public.cached is a materialized view',
    'id IN (SELECT room FROM passes)': 'every few seconds: policy main on public.passes uses now()',
    'owner_id = auth.uid() AND looping(1)': 'now and then: public.looping() has a loop',
    'owner_id = auth.uid() AND tuned()': 'now and then: public.tuned() has a SET clause',
  };
  const policies = [...Object.keys(unrouted), ...Object.keys(rechecked)];
  const columns = 'id int PRIMARY KEY, owner_id uuid, body text, score float8';
  const db = await database(t, {
    schema: `
      ${openTable('bans', 'who uuid, room int')}
      ${guardedTable('passes', 'room int PRIMARY KEY, until timestamptz', 'until > now()')}
      CREATE MATERIALIZED VIEW cached AS SELECT 1 AS id;
      GRANT SELECT ON cached TO authenticated;
      ${plpgsql('outranks(rank int)', `BEGIN RETURN rank < (auth.jwt() ->> 'rank')::int; END`)}
      ${plpgsql('looping(n int)', 'BEGIN LOOP RETURN auth.uid() IS NULL OR n > 0; END LOOP; END')}
      ${plpgsql('unexpired()', `BEGIN RETURN current_date < '2999-01-01'; END`)}
      ${plpgsql('dynamic()', `BEGIN EXECUTE 'SELECT 1'; RETURN true; END`)}
      ${plpgsql('tuned()', 'BEGIN RETURN auth.uid() IS NOT NULL; END', `SET work_mem = '8MB'`)}
      ${policies.map((policy, n) => guardedTable(`t${n}`, columns, policy)).join('')}
      CREATE POLICY second ON t0 USING (body > auth.role())`,
  });

  const report = await doctor(db, {}, '--all');
  const table = (policy) => `public.t${policies.indexOf(policy)} `;
  for (const [policy, cause] of Object.entries(unrouted))
    assertLine(report, `policy main on ${table(policy)}cannot be routed`, cause);
  assertLine(report, 'policy second on public.t0 cannot be routed', 'it compares with >');
  for (const [policy, cause] of Object.entries(rechecked))
    assertLine(report, `${table(policy)}is read again ${cause}`);
});

test('it lists what a move from Supabase would break, until the settings cover it', async (t) => {
  const cluster = await startCluster();
  const db = await database(t, {
    cluster,
    schema: `
      ${ownedTable('todos')} ${ownedTable('chat')} ${ownedTable('audited', `session_user = 'x'`)}
      ${openTable('countries', 'id int PRIMARY KEY')}
      CREATE TABLE secrets (id int PRIMARY KEY);
      CREATE POLICY visitors ON todos TO anon USING (body = 'public');
      CREATE PUBLICATION supabase_realtime FOR TABLE chat;
      CREATE SCHEMA realtime;
      ${guardedTable('realtime.messages', 'topic text', 'true')}
      ${plpgsql('invite()', 'BEGIN RETURN true; END')}
      ${plpgsql('local()', `BEGIN RETURN current_setting('request.headers')::json ->> 'cf-ipcountry' = 'NZ'; END`)}
      CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
      CREATE DOMAIN "text/html" AS text;
      CREATE FUNCTION page() RETURNS "text/html" LANGUAGE sql AS 'SELECT NULL::"text/html"'`,
  });
  t.after(() => cluster.crash());
  await db.superuser(`
    CREATE ROLE editor ROLE app_owner;
    CREATE ROLE service_role BYPASSRLS;
    CREATE ROLE authenticator IN ROLE anon, authenticated, editor, service_role;
    CREATE POLICY editors ON todos TO editor, service_role USING (true);
    ALTER ROLE authenticator SET pgrst.db_pre_request = 'public.check_request';
    ALTER ROLE authenticator SET pgrst.db_max_rows = 1000;
    ALTER ROLE authenticator SET app.key = 'a hidden value';
    ALTER ROLE authenticated SET statement_timeout = '8s'`);

  const report = await doctor(db, { ROWCAST_TABLES: 'todos, audited' }, '--all');
  for (const finding of [
    'public.chat has Realtime events today',
    'public.countries is in the API today',
    'public.invite() can be called today, and needs ROWCAST_FUNCTIONS',
    'role anon, whose clients are refused unless it is ROWCAST_ANON_ROLE',
    'role editor, whose clients are refused unless it is in ROWCAST_ROLES',
    'for channels, which need ROWCAST_CHANNELS',
    'PostgREST runs public.check_request before each request',
    'PostgREST cuts results at 1000 rows',
    'app.key of role authenticator is not applied',
    'policy main on public.audited tests session_user',
    "public.local() reads a header that Supabase's network adds",
    'public.page() gives a media type of its own',
  ])
    assertLine(report, 'moving', finding);
  assert.doesNotMatch(report, /secrets|stamp|service_role|statement_timeout|a hidden value/);

  const covered = await doctor(db, {
    ROWCAST_TABLES: 'public.*, countries',
    ROWCAST_ROLES: 'authenticated, editor',
    ROWCAST_ANON_ROLE: 'anon',
    ROWCAST_FUNCTIONS: 'public.*',
    ROWCAST_CHANNELS: 'private',
  });
  assert.doesNotMatch(covered, /moving.*ROWCAST_(TABLES|FUNCTIONS|ROLES|ANON_ROLE|CHANNELS)/);
});
