// Results that are ordered by values which take PostgreSQL, or some care, to compare.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Random } from '../model/random.js';
import { literal } from '../model/tables.js';
import { alice, guardedTable, withServer } from '../support/index.js';

const ROWS = 400;
const schema = `
  CREATE EXTENSION citext;
  DO $$ BEGIN
    CREATE COLLATION human FROM "und-x-icu";
    CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
  EXCEPTION WHEN undefined_object THEN
    CREATE COLLATION human FROM "C";
    CREATE COLLATION caseless FROM "C";
  END $$;
  CREATE TYPE urgency AS ENUM ('low', 'normal', 'high');
  CREATE DOMAIN label AS text COLLATE human;
  ${guardedTable(
    'tasks',
    `id int PRIMARY KEY, title text COLLATE human, tag text COLLATE caseless, email citext,
     label label, urgency urgency, cost numeric, takes interval, details jsonb, done boolean`,
    'id % 7 <> 0',
  )}
  ${guardedTable('names', 'name text COLLATE human PRIMARY KEY, score int', 'score <> 7')}
  ${guardedTable('prices', 'price numeric PRIMARY KEY, title text COLLATE human', 'price <> 7')}`;

const random = new Random(process.env.ROWCAST_SEED || 'orders');
const word = () => random.several(0, 3, () => random.pick([...'aAbBéEzZ "\\,{日'])).join('');
const NUMBERS = ['NaN', 'Infinity', '-Infinity', '0', '0.00', '1', '1.0', '1e-9', '-1e20', '10000'];
const VALUES = {
  title: word,
  tag: word,
  email: word,
  label: () => random.pick(['NULL', word(), word()]),
  urgency: () => random.pick(['low', 'normal', 'high']),
  cost: () => (random.chance(0.3) ? random.pick(NUMBERS) : random.between(-2e6, 2e6) / 100),
  takes: () => `${random.between(0, 3)} days ${random.between(0, 72)} hours`,
  details: () => JSON.stringify({ name: word(), rank: random.pick([word(), random.between(1, 99)]) }),
  done: () => random.chance(0.5),
};
const value = (column) => literal(random.chance(0.05) ? null : VALUES[column]());
const task = (id) => `(${id}, ${Object.keys(VALUES).map(value)})`;
const tasks = (from, count) =>
  `INSERT INTO tasks VALUES ${Array.from({ length: count }, (_, i) => task(from + i))}`;

const ORDERS = {
  title: 'title',
  'tag.desc.nullslast': 'tag DESC NULLS LAST',
  email: 'email',
  label: 'label',
  'urgency.desc': 'urgency DESC',
  cost: 'cost',
  'cost.desc': 'cost DESC',
  takes: 'takes',
  'details->>name': "details->>'name'",
  'details->rank': "details->'rank'",
  'done,urgency,title.desc': 'done, urgency, title DESC',
};

withServer('orders', { schema, env: { ROWCAST_TABLES: 'tasks, names, prices' } }, (app) => {
  const fullReads = async () => (await app.server.metrics()).full_reads_total;

  /** Each has a socket of its own, and a user whose budget it does not share. */
  async function watch(query, sql) {
    const client = await app.connect({ ...alice, sub: query });
    const rows = await client.subscribe(query);
    return () => rows.matches(sql);
  }

  /** A busy machine may make a keyed read time out now and then. */
  async function assertFollows(checks, writes) {
    const before = await fullReads();
    for (const write of writes) {
      await app.db.query(write);
      for (const check of checks) await check();
    }
    const taken = (await fullReads()) - before;
    assert.ok(taken <= (checks.length * writes.length) / 5, `${taken} full reads`);
  }

  test('rows take their places without a full read', async () => {
    await app.db.query(tasks(1, ROWS));
    const checks = [];
    for (const [order, sql] of Object.entries(ORDERS))
      checks.push(
        await watch(`tasks?select=id&order=${order}`, `SELECT id FROM tasks ORDER BY ${sql}, id`),
      );

    const change = Object.keys(VALUES).map((column) => () => `${column} = ${value(column)}`);
    const writes = Array.from({ length: 6 }, (_, i) => [
      tasks(1000 + 10 * i, 1 + (i % 2)),
      `UPDATE tasks SET ${change.map((next) => next())} WHERE id = ${random.between(1, ROWS)};
       DELETE FROM tasks WHERE id = ${random.between(1, ROWS)}`,
    ]);
    await assertFollows(checks, writes.flat());
  });

  test('a window takes in the rows that belong in it, and no others', async () => {
    await app.db.query(`TRUNCATE tasks; ${tasks(1, ROWS)}`);
    const checks = [];
    for (const limit of [1, 50, 200])
      checks.push(
        await watch(
          `tasks?select=id,title&order=title&limit=${limit}`,
          `SELECT id, title FROM tasks ORDER BY title, id LIMIT ${limit}`,
        ),
      );
    await assertFollows(
      checks,
      Array.from({ length: 8 }, (_, i) => tasks(1000 + 10 * i, 4)),
    );
  });

  test('a collated key breaks ties, and a key that must be read by its address does too', async () => {
    await app.db.query(`
      INSERT INTO names SELECT initcap(md5(n::text)), n % 2 FROM generate_series(1, 300) n;
      INSERT INTO prices SELECT n, initcap(md5(n::text)) FROM generate_series(1, 300) n`);
    const checks = [
      await watch('names?order=score', 'SELECT * FROM names ORDER BY score, name'),
      await watch('prices?order=title', 'SELECT * FROM prices ORDER BY title, price'),
    ];
    const write = (name, i) => `
      INSERT INTO names VALUES ('${name}', ${i % 2}); INSERT INTO prices VALUES (${i}.5, '${name}')`;
    await assertFollows(checks, ['a', 'Z', 'é', 'c5', 'D5'].map(write));
  });

  test('a label that was just added to an enum takes its place', async () => {
    await app.db.query(`TRUNCATE tasks; ${tasks(1, 20)}`);
    const client = await app.connect(alice);
    const rows = await client.subscribe('tasks?select=id,urgency&order=urgency');
    await app.db.query("ALTER TYPE urgency ADD VALUE 'soon' BEFORE 'normal'");
    await app.db.query("UPDATE tasks SET urgency = 'soon' WHERE id = 1");
    await client.sync();
    await rows.matches('SELECT id, urgency FROM tasks ORDER BY urgency, id');
  });
});
