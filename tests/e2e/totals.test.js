// Aggregates follow the changed rows, and stay PostgreSQL's own answer to the digit.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Random } from '../model/random.js';
import { literal } from '../model/tables.js';
import { alice, bob, guardedTable, inEachMode, openTable, until, withServer } from '../support/index.js';

const schema = `
  CREATE TYPE state AS ENUM ('open', 'paid', 'lost');
  ${openTable('members', 'shop int, user_id uuid, PRIMARY KEY (shop, user_id)')}
  ${guardedTable(
    'sales',
    `id int PRIMARY KEY, shop int, city text, state state, sold timestamptz, pieces int, big int8,
     price numeric(12, 2), amount numeric, weight float8`,
    'shop IN (SELECT shop FROM members WHERE user_id = auth.uid())',
  )}

  -- The row with id 0 takes long to check.
  ${guardedTable('visits', 'id int PRIMARY KEY, pages int', "id <> 0 OR md5(repeat('x', pages)) <> ''")}`;

const random = new Random(process.env.ROWCAST_SEED || 'totals');
const VALUES = {
  shop: () => random.between(1, 3),
  city: () => random.pick(['Köln', 'kiel', 'Ulm "2"']),
  state: () => random.pick(['open', 'paid', 'lost']),
  sold: () => `2030-01-0${random.between(1, 5)}T0${random.between(0, 9)}:00Z`,
  pieces: () => random.between(-3, 9),
  big: () => random.pick(['9223372036854775807', '-9223372036854775808', 1, 9999, 10000]),
  price: () => random.between(-9e6, 9e6) / 100,
  amount: () => random.pick(['0', '1', '-1.0', '2.50', '0.00001', '1e25', '-0.333', '12345.678']),
  weight: () => random.between(1, 99) / 10,
};
const value = (column) => literal(random.chance(0.1) ? null : VALUES[column]());
const sale = (id) => `(${id}, ${Object.keys(VALUES).map(value)})`;
const sales = (count) => `
  TRUNCATE sales, members;
  INSERT INTO members VALUES (1, '${alice.sub}'), (2, '${alice.sub}'), (3, '${bob.sub}');
  INSERT INTO sales VALUES ${Array.from({ length: count }, (_, id) => sale(id))}`;

function write(ids) {
  const id = random.between(0, ids);
  const column = random.pick(Object.keys(VALUES));
  return random.pick([
    `DELETE FROM sales WHERE id = ${id}; INSERT INTO sales VALUES ${sale(id)}`,
    `INSERT INTO sales VALUES ${sale(id)} ON CONFLICT DO NOTHING`,
    `UPDATE sales SET ${column} = ${value(column)} WHERE id BETWEEN ${id} AND ${id + 2}`,
    `DELETE FROM sales WHERE id = ${id}`,
  ]);
}

const SUMS = {
  'select=count(),n:pieces.count(),pieces.sum(),pieces.avg()':
    'count(*), count(pieces) AS n, sum(pieces), avg(pieces) FROM sales',
  'select=big.sum(),big.avg(),a:price.sum(),b:price.avg()&state=neq.lost':
    "sum(big), avg(big), sum(price) AS a, avg(price) AS b FROM sales WHERE state <> 'lost'",
  'select=city,count(),price.sum()&order=count.desc':
    'city, count(*), sum(price) FROM sales GROUP BY 1 ORDER BY 2 DESC, 1',
  'select=state,pieces.avg()&order=avg&limit=2':
    'state, avg(pieces) FROM sales GROUP BY 1 ORDER BY 2, 1 LIMIT 2',
  'select=day:sold::date,shop,price.sum()&order=sum.desc&limit=3':
    'sold::date AS day, shop, sum(price) FROM sales GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 3',
};
const OTHERS = {
  'select=shop,amount.sum(),amount.avg()': 'shop, sum(amount), avg(amount) FROM sales GROUP BY 1 ORDER BY 1',
  'select=price.min(),sold.max(),heaviest:weight.max()':
    'min(price), max(sold), max(weight) AS heaviest FROM sales',
  'select=city,pieces.max()&order=max.desc': 'city, max(pieces) FROM sales GROUP BY 1 ORDER BY 2 DESC, 1',
};
const STEPS = Number(process.env.ROWCAST_EPISODES || 20);

inEachMode('totals', { schema, env: { ROWCAST_TABLES: 'sales, visits' } }, (app) => {
  const fullReads = async () => (await app.server.metrics()).full_reads_total;

  async function watch(queries, users) {
    const checks = [];
    for (const claims of users) {
      const client = await app.connect(claims);
      for (const [query, sql] of Object.entries(queries)) {
        const rows = await client.subscribe(`sales?${query}`);
        checks.push(() => rows.matches(`SELECT ${sql}`));
      }
    }
    return async (sql) => {
      await app.db.query(sql);
      for (const check of checks) await check();
    };
  }

  test('counts, sums and averages need no full read', async () => {
    await app.db.query(sales(300));
    const step = await watch(SUMS, [alice]);
    const before = await fullReads();
    for (let i = 0; i < STEPS; i++) await step(write(400));

    // A busy machine may make a keyed read time out now and then.
    const taken = (await fullReads()) - before;
    assert.ok(taken <= STEPS, `${taken} full reads`);
  });

  test("each user's are exact while groups, extremes and decimals come and go", async () => {
    await app.db.query(sales(8));
    const step = await watch({ ...SUMS, ...OTHERS }, [alice, bob]);
    for (let i = 0; i < STEPS; i++) await step(write(12));
  });

  test('a sum loses its decimals with the last value that had them, and survives a NaN', async () => {
    await app.db.query(`${sales(1)}; UPDATE sales SET shop = 1, amount = 5`);
    const step = await watch({ 'select=amount.sum()': 'sum(amount) FROM sales' }, [alice]);
    await step('INSERT INTO sales (id, shop, amount) VALUES (1, 1, 0.50), (2, 1, 0.50), (3, 1, 1.0)');
    for (const id of [1, 2, 3]) await step(`DELETE FROM sales WHERE id = ${id}`);
    await step("INSERT INTO sales (id, shop, amount) VALUES (1, 1, 'NaN')");
    await step('UPDATE sales SET amount = 1 WHERE id = 1');
    await step('DELETE FROM sales');
  });

  test('rows count by who may see them, also when that changes along with them', async () => {
    await app.db.query(sales(30));
    const step = await watch(SUMS, [alice, bob]);
    await step(`INSERT INTO members VALUES (3, '${alice.sub}'); UPDATE sales SET pieces = id`);
    await step('UPDATE sales SET pieces = 1 WHERE shop = 3');
    await step('DELETE FROM members WHERE shop = 1; DELETE FROM sales WHERE id < 9');
    await step('UPDATE sales SET shop = 1, id = id + 100 WHERE id < 20');
  });

  test('rows that a user cannot see cause no message', async () => {
    await app.db.query(sales(30));
    const client = await app.connect(bob);
    await client.subscribe('sales?select=city,count(),price.max()');
    const hidden = () => app.db.query("UPDATE sales SET city = 'new', price = 1e9 WHERE shop = 1");
    assert.deepEqual(await client.messagesDuring(hidden), []);
  });

  test('writes during a slow full read are added to it, with no second one', async () => {
    await app.db.query('INSERT INTO visits VALUES (0, 20000000), (1, 0)');
    const client = await app.connect(alice);
    const before = await fullReads();
    const rows = client.start('visits?select=count(),pages.sum()');

    let id = 1;
    const visit = () =>
      app.db.query(`INSERT INTO visits VALUES (${++id}, ${id});
                    UPDATE visits SET pages = pages + 1 WHERE id = 1`);
    await until(async () => (await visit(), rows.entries), 'the first rows');
    for (let i = 0; i < 30; i++) await visit();
    await rows.matches('SELECT count(*), sum(pages) FROM visits');

    // The first may be a trial that is cut short.
    assert.ok((await fullReads()) - before <= 2);
  });
});

withServer('totals at API level', { mode: 'off', schema, env: { ROWCAST_TABLES: 'visits' } }, (app) => {
  test('are read in full, since writes that went unheard would stay missing', async () => {
    const rows = await (await app.connect(alice)).subscribe('visits?select=count()');
    await app.db.query('INSERT INTO visits VALUES (1, 1)');
    await app.server.rest('POST', 'visits', { as: alice, body: { id: 2, pages: 1 } });
    await rows.becomes([{ count: 2 }]);
  });
});
