// Rowcast locks no partition that the application's own SELECT would leave alone. Another session
// holds one of them exclusively, so any statement that reached for it would never get through.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, bob, guardedTable, inEachMode, openTable } from '../support/index.js';

const PARTITIONS = process.env.ROWCAST_TEST_BULK ? 5000 : 20;
const PLANS_BEFORE_GENERIC = 5;

const schema = `
  ${openTable('people', 'id int PRIMARY KEY, name text')}
  INSERT INTO people VALUES (1, 'Ada');
  ${guardedTable(
    'events',
    `id int, day date, kind text, owner_id uuid, person_id int, score int,
     PRIMARY KEY (id, day, kind)`,
    'owner_id = auth.uid()',
    'PARTITION BY RANGE (day)',
  )}
  ${process.env.ROWCAST_TEST_BULK ? '' : 'ALTER TABLE events ADD FOREIGN KEY (person_id) REFERENCES people;'}
  CREATE TABLE first_day PARTITION OF events FOR VALUES FROM ('2030-01-01') TO ('2030-01-02')
    PARTITION BY LIST (kind);
  CREATE TABLE clicks PARTITION OF first_day FOR VALUES IN ('a "click"');
  CREATE TABLE held_kind PARTITION OF first_day FOR VALUES IN ('held');

  CREATE PROCEDURE add_days(count int) LANGUAGE plpgsql AS $$ BEGIN
    FOR n IN 1 .. count LOOP
      EXECUTE format('CREATE TABLE day_%s PARTITION OF events FOR VALUES FROM (%L) TO (%L)',
                     n, '2030-01-01'::date + n, '2030-01-02'::date + n);
      IF n % 100 = 0 THEN COMMIT; END IF;
    END LOOP;
  END $$`;

const FILTER = 'day=eq.2030-01-01&kind=neq.held';
const WHERE = "WHERE day = '2030-01-01' AND kind <> 'held'";
const insert = (id, owner = alice) =>
  `INSERT INTO events VALUES (${id}, '2030-01-01', 'a "click"', '${owner.sub}', 1, ${id})`;

async function env(app) {
  await app.db.query(`CALL add_days(${PARTITIONS})`);
  return { ROWCAST_TABLES: 'events, people' };
}

inEachMode('many partitions', { schema, env }, (app) => {
  async function holdOthers() {
    await app.db.query('TRUNCATE clicks');
    const holder = await app.db.session();
    await holder.query('BEGIN; LOCK day_2, held_kind');
  }

  test('reads, locating and the checks around them keep to the partitions in question', async () => {
    await holdOthers();
    const client = await app.connect(alice);
    const rows = await client.subscribe(`events?${FILTER}&order=id.desc&limit=2`);
    const total = await client.subscribe(`events?${FILTER}&select=count(),score.sum()`);

    // Each deletion makes the window need a full read.
    for (let id = 0; id < 3 * (PLANS_BEFORE_GENERIC + 2); id += 3) {
      for (const sql of [
        `${insert(id)}; ${insert(id + 1)}; ${insert(id + 2, bob)}`,
        `DELETE FROM clicks WHERE id = ${id}`,
      ]) {
        await app.db.query(sql);
        await rows.matches(`SELECT * FROM events ${WHERE} ORDER BY id DESC LIMIT 2`);
        await total.matches(`SELECT count(*), sum(score) FROM events ${WHERE}`);
      }
    }
  });

  test('so do embeddings', { skip: PARTITIONS > 100 }, async () => {
    await holdOthers();
    const client = await app.connect(alice);
    const filter = FILTER.replace(/\w+=/g, 'events.$&');
    const people = await client.subscribe(`people?select=name,events(id)&${filter}`);
    const events = await client.subscribe(`events?select=id,people(name)&${FILTER}`);

    for (let id = 0; id < PLANS_BEFORE_GENERIC + 2; id++) {
      await app.db.query(`${insert(id)}; UPDATE people SET name = 'name ${id}'`);
      const ids = Array.from({ length: id + 1 }, (_, i) => ({ id: i }));
      await people.becomes([{ name: `name ${id}`, events: ids }]);
      await events.becomes(ids.map((row) => ({ ...row, people: { name: `name ${id}` } })));
    }
  });

  test('so does REST, however often it is asked', async () => {
    await holdOthers();
    const event = { day: '2030-01-01', kind: 'a "click"', owner_id: alice.sub };
    for (let id = 0; id < 3 * PLANS_BEFORE_GENERIC; id++) {
      for (const [method, query, body, status] of [
        ['POST', 'events', { id, ...event }, 201],
        ['PATCH', `events?${FILTER}&id=eq.${id}`, { score: 1 }, 204],
        ['GET', `events?${FILTER}`, undefined, 200],
      ]) {
        const response = await app.server.rest(method, query, { as: alice, body });
        assert.equal(response.status, status, response.text);
      }
    }
  });

  test('a migration is noticed, and capture is checked, with those partitions locked', async () => {
    await holdOthers();
    await app.db.query('ALTER TABLE people ADD age int');
    const client = await app.connect(alice);
    await client.subscribe('people?select=age');

    const rows = await client.subscribe(`events?${FILTER}&select=id`);
    await app.db.query(insert(1));
    await rows.becomes([{ id: 1 }]);
  });

  test('a row that moves to another partition moves in the result', async () => {
    await app.db.query(`TRUNCATE clicks; ${insert(1)}; ${insert(2)}`);
    const client = await app.connect(alice);
    const rows = await client.subscribe('events?day=lt.2030-01-05&select=id,day&order=day');
    for (const day of ['2030-01-03', '2030-01-09', '2030-01-01']) {
      await app.db.query(`UPDATE events SET day = '${day}' WHERE id = 1 AND day < '2030-01-10'`);
      await rows.matches("SELECT id, day FROM events WHERE day < '2030-01-05' ORDER BY day, id");
    }
  });
});
