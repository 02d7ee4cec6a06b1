// Shapes that real applications have cost no reads beyond those whose results change.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, bob, guardedTable, inEachMode, openTable, runRowcast } from '../support/index.js';

const IN_OPEN_ROOM = `EXISTS (SELECT FROM rooms r JOIN members m ON m.room = r.id
  WHERE r.id = messages.room AND NOT r.archived AND m.who = auth.uid())`;

/** For each type that pages can go by: three values in order, as SQL takes them. */
const ORDERED = {
  bigint: ['-9223372036854775808', '0', '9223372036854775807'],
  numeric: ['-1e400', '1e-400', 'NaN'],
  timestamptz: ['-infinity', '2024-05-01T12:00:00.000001Z', 'infinity'],
  date: ['0001-01-01', '2024-05-01', '500000-01-01'],
  uuid: ['0', '8', 'f'].map((digit) => digit.repeat(32)),
};

const schema = `
  ${openTable('orgs', 'id int PRIMARY KEY, name text, seen int')}
  ${openTable('people', 'id bigint PRIMARY KEY, org int REFERENCES orgs, name text, active bool, seen int')}
  ${openTable('rooms', 'id int PRIMARY KEY, archived bool DEFAULT false, visits int')}
  ${openTable('members', 'room int, who uuid, read_up_to int, PRIMARY KEY (who, room)')}
  ${guardedTable('messages', 'id int PRIMARY KEY, room int REFERENCES rooms, author int REFERENCES people, body text, views int', IN_OPEN_ROOM)}
  CREATE INDEX ON messages (author);
  INSERT INTO orgs VALUES (1, 'acme');
  INSERT INTO people SELECT n, 1, 'person ' || n, true FROM generate_series(1, 3) n;
  INSERT INTO rooms VALUES (1), (2);
  INSERT INTO members VALUES (1, '${alice.sub}'), (1, '${bob.sub}');
  INSERT INTO messages SELECT n, 1, 1, 'old' FROM generate_series(1, 6000) n;
  INSERT INTO messages VALUES (6001, 1, 2, 'new'), (6002, 2, 3, 'elsewhere');

  CREATE VIEW signed AS
  SELECT m.id, m.room, m.body, p.name, o.name AS org
  FROM messages m JOIN people p ON p.id = m.author LEFT JOIN orgs o ON o.id = p.org WHERE p.active;
  CREATE VIEW headcounts AS
  SELECT o.id, o.name, count(p.id) FROM orgs o LEFT JOIN people p ON p.org = o.id GROUP BY o.id;
  CREATE VIEW staff AS SELECT o.id, p.name FROM orgs o JOIN people p ON p.org = o.id;
  GRANT SELECT ON signed, headcounts, staff TO authenticated;

  ${Object.keys(ORDERED).map((type) => openTable(`by_${type}`, `id int PRIMARY KEY, at ${type}`)).join('')}
  ALTER ROLE app_owner SET extra_float_digits = 0`;

const env = { ROWCAST_TABLES: 'public.*, orgs, people, signed, headcounts, staff' };
for (const type of Object.keys(ORDERED)) env.ROWCAST_TABLES += `, by_${type}`;

inEachMode('cost', { schema, env }, (app) => {
  const watch = async (query, claims = alice) => (await app.connect(claims)).subscribe(query);

  /** Runs `sql`, and checks the reads that it takes. Then each result must be a new subscriber's. */
  async function assertCosts(sql, expected, ...subscriptions) {
    const settle = () => Promise.all(subscriptions.map(({ client }) => client.sync()));
    await settle();
    const before = await app.server.metrics();
    await app.db.query(sql);
    await settle();
    const after = await app.server.metrics();
    const [keyed, full] = ['keyed_reads_total', 'full_reads_total'].map((n) => after[n] - before[n]);
    if (expected) assert.deepEqual({ keyed, full }, { keyed: 0, full: 0, ...expected }, sql);

    for (const { client, query, rows } of subscriptions) {
      const fresh = await client.subscribe(query);
      assert.deepEqual(rows, fresh.rows, `${query} after ${sql}`);
      await fresh.unsubscribe();
    }
  }

  test('an update of a column that no policy reads costs no read', async () => {
    const page = await watch('messages?select=id&order=id.desc&limit=2');
    await assertCosts('UPDATE rooms SET visits = 1', {}, page);
    await assertCosts('UPDATE members SET read_up_to = 1', {}, page);
    await assertCosts('UPDATE rooms SET archived = true WHERE id = 1', { full: 1 }, page);
    assert.deepEqual(page.rows, []);
    await assertCosts('UPDATE rooms SET archived = false, visits = 2', { full: 1 }, page);
  });

  test('nor does one of a column that no embedding or aggregate reads', async () => {
    const results = [
      await watch('messages?select=id,people(name,orgs(name))&order=id.desc&limit=2'),
      await watch('orgs?select=name,people(name)'),
      await watch('people?select=org,count()'),
    ];
    await assertCosts('UPDATE people SET seen = 1', {}, ...results);
    await assertCosts(`UPDATE people SET name = NULL WHERE id = 2`, { keyed: 2 }, ...results);
    await assertCosts(`UPDATE people SET name = '' WHERE id = 2`, { keyed: 2 }, ...results);
  });

  test('a parent with thousands of children is read only where one of them shows', async () => {
    const select = 'select=id,people(name,orgs(name))&order=id.desc';
    const results = [
      await watch(`messages?${select}&limit=3`),
      await watch(`messages?${select}&limit=1`),
      await watch(`messages?select=id,people!inner(name)&people.active=is.true&order=id.desc&limit=3`),
    ];
    await assertCosts(`UPDATE people SET name = 'renamed' WHERE id = 1`, { keyed: 2 }, ...results);
    await assertCosts(`UPDATE orgs SET name = 'renamed'`, { keyed: 2 }, ...results);
    await assertCosts('UPDATE people SET active = false WHERE id = 1', null, ...results);
    await assertCosts('UPDATE people SET active = true', null, ...results);
  });

  test('a row that moves to a parent of the same name follows that one', async () => {
    await app.db.query(`UPDATE people SET name = 'twin' WHERE id IN (2, 3)`);
    const page = await watch('messages?select=id,people(name)&order=id.desc&limit=1');
    await assertCosts('UPDATE messages SET author = 3 WHERE id = 6001', { keyed: 1 }, page);
    await assertCosts(`UPDATE people SET name = 'former' WHERE id = 2`, {}, page);
    await assertCosts(`UPDATE people SET name = 'present' WHERE id = 3`, { keyed: 1 }, page);
  });

  test("a view that shows its base table's key is read by that key", async () => {
    const pages = [
      await watch('signed?room=eq.1&order=id.desc&limit=2'),
      await watch('signed?room=eq.2&order=id.desc&limit=2'),
    ];
    await assertCosts(`INSERT INTO messages VALUES (7000, 2, 2, 'hi')`, { keyed: 1 }, ...pages);
    await assertCosts(`UPDATE people SET name = 'joined' WHERE id = 2`, { keyed: 1 }, ...pages);
    await assertCosts('UPDATE people SET seen = 5', {}, ...pages);
    await assertCosts('UPDATE people SET active = false WHERE id = 2', null, ...pages);
    await assertCosts('UPDATE people SET active = true WHERE id = 2', { keyed: 1 }, ...pages);
    await assertCosts(`UPDATE orgs SET name = 'far'`, null, ...pages);
  });

  test('so is one that groups by it, but not one that repeats it', async () => {
    const [counts, staff] = [await watch('headcounts'), await watch('staff')];
    const both = { keyed: 1, full: 1 };
    await assertCosts(`INSERT INTO people VALUES (9, 1, 'new')`, both, counts, staff);
    await assertCosts('DELETE FROM people WHERE id = 9', both, counts, staff);
  });

  for (const [type, values] of Object.entries(ORDERED)) {
    test(`pages by ${type} hear only of their own rows`, async () => {
      const [low, middle, high] = values.map(encodeURIComponent);
      const pages = [
        await watch(`by_${type}?select=id&at=lte.${low}`),
        await watch(`by_${type}?select=id&at=gte.${middle}&at=lte.${middle}`),
        await watch(`by_${type}?select=id&or=(at.gt.${high},and(at.eq.${high},id.gt.0))`),
      ];
      await assertCosts(`INSERT INTO by_${type} VALUES (1, NULL)`, null, ...pages);
      for (const [i, value] of values.entries()) {
        await assertCosts(`UPDATE by_${type} SET at = '${value}'`, { keyed: i ? 2 : 1 }, ...pages);
        assert.deepEqual(pages[i].rows, [{ id: 1 }]);
      }
    });
  }

  test('doctor and the inspector say why a query is expensive', async () => {
    const query = 'orgs?select=name,people(name)&offset=1';
    const doctor = (text) => runRowcast(['doctor', '--query', text], { env: app.server.env });
    const { stdout } = await doctor(query);
    assert.match(stdout, /warning +index +a join scans public.people, because no index starts with org/);
    assert.match(stdout, /fix: CREATE INDEX CONCURRENTLY ON .*people.* \("org"\)/);
    assert.match(stdout, /cannot be read by key/);
    assert.match((await doctor('people?select=name,orgs(name)')).stdout, /Nothing in its shape/);
    assert.match((await doctor('nothing')).stderr, /could not find the table/);

    await watch(query);
    const status = await (await fetch(`${app.server.adminUrl}/status`)).json();
    assert.match(status.slowest_views[0].reasons.join(), /no index starts with org/);
  });
});
