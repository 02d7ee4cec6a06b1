// Cost follows the audience: a write makes the server read only for those who can see it.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { guardedTable, inEachMode, openTable, sleep, user } from '../support/index.js';

const COLUMNS = 'id serial PRIMARY KEY, owner_id uuid, room_id int, org text, public boolean';
const MY_ROOMS = 'SELECT room_id FROM members WHERE user_id = auth.uid()';

/** User `n` is alone in room `n` and in organisation `n`. */
const USERS = Array.from({ length: 20 }, (_, n) => ({ ...user(n), app: { org: `org ${n}` } }));

/** Policies as people write them. Under each, only user 1 sees the row that the test inserts. */
const POLICIES = [
  'owner_id = auth.uid()',
  '(SELECT auth.uid()) = owner_id',
  `owner_id::text = auth.jwt() ->> 'sub'`,
  `org = auth.jwt() -> 'app' ->> 'org'`,
  `owner_id = auth.uid() OR (auth.jwt() ->> 'staff')::boolean`,
  'public OR owner_id = auth.uid()',
  `room_id IN (${MY_ROOMS})`,
  `room_id = ANY (ARRAY(${MY_ROOMS}))`,
  'room_id IN (SELECT my_rooms())',
  'EXISTS (SELECT FROM members m WHERE m.room_id = TABLE_NAME.room_id AND m.user_id = auth.uid())',
];

const schema = `
  ${openTable('members', 'room_id int, user_id uuid, PRIMARY KEY (room_id, user_id)')}
  INSERT INTO members VALUES ${USERS.map(({ sub }, n) => `(${n}, '${sub}')`)};
  CREATE FUNCTION my_rooms() RETURNS SETOF int LANGUAGE sql STABLE SECURITY DEFINER
  AS $$ ${MY_ROOMS} $$;
  ${POLICIES.map((policy, i) => guardedTable(`t${i}`, COLUMNS, policy.replace('TABLE_NAME', `t${i}`))).join('')}
  ${openTable('news', COLUMNS)}`;

const env = { ROWCAST_TABLES: 'public.*, news' };

const insert = (table) =>
  `INSERT INTO ${table} (owner_id, room_id, org, public) VALUES ('${user(1).sub}', 1, 'org 1', false)`;

inEachMode('routing', { schema, env }, (app) => {
  const watchAll = (query) =>
    Promise.all(USERS.map(async (claims, n) => (await app.connect(claims)).subscribe(query(n))));

  /** Runs `sql`, and checks who then has rows, and that it took `most` reads at most. */
  async function assertReaches(subscriptions, sql, audience, most = 2) {
    const reads = await app.server.readsCausedBy(sql);
    assert.deepEqual(
      subscriptions.flatMap(({ rows }, n) => (rows.length ? n : [])),
      audience,
    );
    assert.ok(reads <= most, `${sql} took ${reads} reads`);
  }

  for (const [i, policy] of POLICIES.entries()) {
    test(`under the policy ${policy}`, async () => {
      const subscriptions = await watchAll(() => `t${i}?order=id.desc&limit=50`);
      await assertReaches(subscriptions, insert(`t${i}`), [1]);
      await assertReaches(subscriptions, `UPDATE t${i} SET id = id + 100`, [1]);
      if (policy.includes('room_id')) {
        const [room, newcomer] = [1, `'${user(2).sub}'`];
        await assertReaches(
          subscriptions,
          `INSERT INTO members VALUES (${room}, ${newcomer})`,
          [1, 2],
        );
        await assertReaches(
          subscriptions,
          `DELETE FROM members WHERE (room_id, user_id) = (${room}, ${newcomer})`,
          [1],
        );
      }
      await assertReaches(subscriptions, `DELETE FROM t${i}`, []);
    });
  }

  test('a count is read again only for its audience', async () => {
    const subscriptions = await watchAll(() => 't0?select=room_id,count()');
    await assertReaches(subscriptions, insert('t0'), [1]);
    await assertReaches(subscriptions, 'DELETE FROM t0', []);
  });

  test('an equality filter routes where there is no policy', async () => {
    const subscriptions = await watchAll((n) => `news?room_id=eq.${n}`);
    await assertReaches(subscriptions, insert('news'), [1]);
    await assertReaches(subscriptions, 'UPDATE news SET room_id = 2', [2]);
    await assertReaches(subscriptions, 'DELETE FROM news', []);
  });

  test('one read serves everybody where there is no policy', async () => {
    const subscriptions = await watchAll(() => 'news');
    await assertReaches(subscriptions, insert('news'), [...USERS.keys()], 1);
  });

  test('an idle server with 10,000 subscriptions reads nothing', async () => {
    const clients = await Promise.all(USERS.map((claims) => app.connect(claims)));
    const subscriptions = clients.flatMap((client) =>
      Array.from({ length: 500 }, (_, id) => client.start(`t0?id=eq.${id}`)),
    );
    for (const subscription of subscriptions) await subscription.becomes([]);

    const { cluster } = app.db;
    const logStatements = async (which) => {
      await cluster.query(`ALTER SYSTEM SET log_statement = '${which}'`);
      await cluster.query('SELECT pg_reload_conf()');
    };
    const [before, logStart] = [await app.server.readsSoFar(), cluster.log.length];
    await logStatements('all');
    // That nothing happens can only be shown by waiting: here, longer than the clock's recheck.
    await sleep(4000);
    await logStatements('none');

    assert.equal(await app.server.readsSoFar(), before);
    const statements = cluster.log.slice(logStart).match(/LOG: {2}(statement|execute)/g);
    assert.ok(statements.length < 200, `${statements.length} statements`);
  });
});
