// Each shape of policy gives the right rows, and those that can be routed cost only their audience.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runRowcast, withServer } from '../support/index.js';
import { BY_CLAIMS, BY_CLOCK, BY_LOOKUP, BY_TABLES, TRAPS, policiesOn } from './policies/shapes.js';
import { MEMBER_TABLES, WORLD, docOf, docsTable, insertSql, person } from './policies/world.js';

const PEOPLE = [0, 1, 2, 3, 4].map(person);
const SHAPES = [...BY_CLAIMS, ...BY_TABLES, ...BY_CLOCK, ...BY_LOOKUP, ...TRAPS];
const tableOf = (shape) => `docs${SHAPES.indexOf(shape)}`;

/** Puts user `n` at home in `room`, by every means that a policy may look at. */
const settleSql = (n, room) => {
  const who = `'${person(n).sub}'`;
  return `${MEMBER_TABLES.map((table) => `INSERT INTO ${table} VALUES (${room}, ${who});`).join('')}
    INSERT INTO teammates VALUES (${room}, ${who});
    INSERT INTO profiles VALUES (${who}, 'o${room}') ON CONFLICT (id) DO UPDATE SET org = excluded.org;`;
};

const unsettleSql = (n, room) =>
  `${MEMBER_TABLES.map((table) => `DELETE FROM ${table} WHERE (room, who) = (${room}, '${person(n).sub}');`).join('')}
   DELETE FROM teammates WHERE (team, who) = (${room}, '${person(n).sub}');
   UPDATE profiles SET org = 'o${n}' WHERE id = '${person(n).sub}';`;

const schema = `${WORLD}
  ${SHAPES.map((shape) => docsTable(tableOf(shape), ...policiesOn(tableOf(shape), shape))).join('')}
  ${PEOPLE.map(({ sub }, n) => `${settleSql(n, n)} INSERT INTO rooms VALUES (${n}, '${sub}', ${n});`).join('')}
  ${docsTable('crowd', 'room IN (SELECT id FROM rooms WHERE is_public)')}
  ${docsTable('picky', `CASE WHEN is_public THEN room = (auth.jwt() ->> 'org')::int ELSE owner = auth.uid() END`)}
  ALTER ROLE app_owner SET DateStyle = 'German, DMY'`;

// Routing does not depend on how changes are captured, so one mode is enough.
withServer('policies', { schema }, (app) => {
  const watchAll = (query) =>
    Promise.all(PEOPLE.map(async (claims) => (await app.connect(claims)).subscribe(query)));

  /** Runs `sql`, checks every result against PostgreSQL's, and gives the number of reads it took. */
  async function write(subscriptions, table, sql) {
    const reads = await app.server.readsCausedBy(sql);
    for (const subscription of subscriptions) {
      const rows = await app.db.selectAs(
        subscription.client.claims,
        `SELECT id FROM ${table} ORDER BY id`,
      );
      assert.deepEqual(subscription.rows, rows, sql);
    }
    return reads;
  }

  const audienceOf = (subscriptions) =>
    subscriptions.flatMap(({ rows }, n) => (rows.length ? n : []));

  for (const shape of SHAPES) {
    const [table, isTrap] = [tableOf(shape), TRAPS.includes(shape)];
    test(`${isTrap ? 'is not fooled by' : 'routes'} ${String(shape).replace(/\s+/g, ' ')}`, async () => {
      const subscriptions = await watchAll(`${table}?select=id`);
      // Each `sync` rereads the results that depend on the clock, whatever was written.
      const rechecks = BY_CLOCK.includes(shape) ? PEOPLE.length : 0;
      const reads = (await write(subscriptions, table, insertSql(table, docOf(1, 1)))) - rechecks;
      if (!isTrap) {
        assert.deepEqual(audienceOf(subscriptions), [1]);
        assert.ok(reads <= 1, `one user's row took ${reads} reads`);
      }
      if (BY_CLAIMS.includes(shape)) return;

      for (const sql of [settleSql(2, 1), unsettleSql(2, 1)]) {
        const rereads = (await write(subscriptions, table, sql)) - rechecks;
        if (!isTrap) assert.ok(rereads <= 1, `one user's membership took ${rereads} reads`);
      }
    });
  }

  test('a list that everyone shares still routes rightly when it is too long to hold', async () => {
    const subscriptions = await watchAll('crowd?select=id');
    const publish = (rooms) =>
      `INSERT INTO rooms (id, is_public) SELECT generate_series(${rooms}), true`;
    await write(subscriptions, 'crowd', publish('100, 109'));
    assert.equal(
      await write(subscriptions, 'crowd', 'INSERT INTO crowd (id, room) VALUES (1, 1)'),
      0,
    );
    await write(subscriptions, 'crowd', publish('110, 999'));
    await write(subscriptions, 'crowd', 'INSERT INTO crowd (id, room) VALUES (2, 100), (3, 999)');
    assert.deepEqual(subscriptions[0].column('id'), [2, 3]);
  });

  test('a claim that a term cannot digest leaves its user with the right rows', async () => {
    const subscriptions = await watchAll('picky?select=id');
    await write(subscriptions, 'picky', insertSql('picky', docOf(3, 1)));
    assert.deepEqual(audienceOf(subscriptions), [3]);
  });

  test('a filter and a policy on one column route together', async () => {
    const table = tableOf(BY_TABLES[0]);
    for (const [id, filter] of ['eq.3', 'in.(3,2)'].entries()) {
      await app.db.query(`DELETE FROM ${table}`);
      const subscriptions = await watchAll(`${table}?select=id&room=${filter}`);
      assert.equal(await write(subscriptions, table, insertSql(table, docOf(3, id))), 1);
      assert.deepEqual(audienceOf(subscriptions), [3]);
      app.server.closeClients();
    }
  });

  test("Rowcast's own helpers are routed, and need no recheck", async () => {
    await app.db.query(
      docsTable('own_helpers', `owner::text = rowcast.uid() OR org = rowcast.jwt() ->> 'org'`),
    );
    const env = { ...app.server.env, ROWCAST_TABLES: 'own_helpers' };
    const { stdout } = await runRowcast(['doctor'], { env });
    assert.match(stdout, /looks up public.own_helpers by owner/);
    assert.doesNotMatch(stdout, /routing|recheck/);
  });

  test('a user in 20,000 rooms is routed', async () => {
    const table = tableOf('is_member(room)');
    await app.db.query(
      `INSERT INTO hidden_members SELECT generate_series(10000, 29999), '${person(4).sub}'`,
    );
    const subscriptions = await watchAll(`${table}?select=id`);
    assert.equal(
      await write(subscriptions, table, `INSERT INTO ${table} (id, room) VALUES (2, 29999)`),
      1,
    );
    assert.equal(
      await write(subscriptions, table, `INSERT INTO ${table} (id, room) VALUES (3, 30000)`),
      0,
    );
  });
});
