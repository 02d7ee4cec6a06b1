// Routing never skips a view whose result changed: random policies, queries and transactions.
// ROWCAST_SEED picks another run.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Random } from '../model/random.js';
import { withServer } from '../support/index.js';
import { BY_CLAIMS, BY_CLOCK, BY_LOOKUP, BY_TABLES, TRAPS, policiesOn } from './policies/shapes.js';
import { MEMBER_TABLES, WORLD, docOf, docsTable, insertSql, person } from './policies/world.js';

const SEED = process.env.ROWCAST_SEED || 'policies';
const [TABLE_COUNT, STEPS] = [24, 60];
const NUMBERS = [0, 1, 2];
const ATOMS = [...BY_CLAIMS, ...BY_TABLES, ...BY_CLOCK, ...BY_LOOKUP].filter(
  (shape) => !Array.isArray(shape),
);
const ROW_TESTS = ['is_public', 'owner IS NULL', 'room > 0', `level = 'l1'`, 'is_staff()'];

const random = new Random(SEED);
const oneOf = (...makers) => random.pick(makers)();
const number = () => random.pick(NUMBERS);
const someone = () => `'${person(number()).sub}'`;

/** Most of it can be routed: a policy that cannot would hide the mistakes in its parts. */
function condition(depth) {
  const atom = () => random.pick(ATOMS);
  if (depth === 0)
    return oneOf(atom, atom, atom, atom, () => random.pick([...TRAPS, ...ROW_TESTS]));
  const part = () => `(${condition(depth - 1)})`;
  return oneOf(
    part,
    () => `${part()} AND ${part()}`,
    () => `${part()} OR ${part()}`,
    () => `${part()} OR ${part()}`,
    () => `${part()} AND NOT ${part()}`,
    () => `${part()} IS ${random.pick(['TRUE', 'TRUE', 'NOT FALSE'])}`,
    () => `coalesce(${part()}, ${part()})`,
    () => `CASE WHEN ${part()} THEN ${part()} ELSE ${part()} END`,
    () => `(SELECT ${part()})`,
  );
}

const policies = () =>
  oneOf(
    () => [condition(2)],
    () => [condition(1), condition(0)],
    () => [condition(1), `AS RESTRICTIVE USING (${condition(0)})`],
  );

/** As a query string, and as SQL. */
function filter() {
  const [a, b] = [number(), number()];
  return oneOf(
    () => ['', 'ORDER BY id'],
    () => ['', 'ORDER BY id'],
    () => ['&offset=1', 'ORDER BY id OFFSET 1'],
    () => [`&room=in.(${a},${b})`, `WHERE room IN (${a}, ${b}) ORDER BY id`],
    () => [`&amount=eq.${a}.5&limit=2`, `WHERE amount = ${a}.5 ORDER BY id LIMIT 2`],
    () => [`&email=eq.USER${a}@example.com`, `WHERE email = 'user${a}@example.com' ORDER BY id`],
  );
}

const tables = Array.from({ length: TABLE_COUNT }, (_, i) => {
  const [name, [query, sql]] = [`docs${i}`, filter()];
  return {
    name,
    policies: policiesOn(name, policies()),
    query: `${name}?select=id${query}`,
    oracle: `SELECT id FROM ${name} ${sql}`,
  };
});

/** Each column is someone's, or NULL. */
function doc(id) {
  const docs = [...NUMBERS.map((n) => docOf(n, id)), { is_public: true }];
  const columns = Object.keys(docs[0]).map((column) => [column, random.pick(docs)[column] ?? null]);
  return { ...Object.fromEntries(columns), id };
}

function writeDoc() {
  const row = doc(random.pick([1, 2, 3, 4, 5]));
  return tables
    .map(({ name }) => `DELETE FROM ${name} WHERE id = ${row.id}; ${insertSql(name, row)};`)
    .join('');
}

/** Removes the row if it is there, and adds it if not. */
const toggle = (table, columns, values) => `
  WITH gone AS (DELETE FROM ${table} WHERE (${columns}) = (${values}) RETURNING 1)
  INSERT INTO ${table} (${columns}) SELECT ${values} WHERE NOT EXISTS (TABLE gone);`;

const writeAccess = () =>
  oneOf(
    ...MEMBER_TABLES.map(
      (table) => () => toggle(table, 'room, who', `${number()}, ${someone()}::uuid`),
    ),
    () => toggle('teammates', 'team, who', `${number()}, ${someone()}::uuid`),
    () => toggle('staff', 'who', `${someone()}::uuid`),
    () =>
      `UPDATE hidden_members SET role = '${random.pick(['admin', 'guest'])}' WHERE room = ${number()};`,
    () => `UPDATE profiles SET org = 'o${number()}' WHERE id = ${someone()};`,
    () => `UPDATE rooms SET owner = ${someone()}, team = ${number()}, is_public = ${number() === 0}
           WHERE id = ${number()};`,
  );

const schema = `${WORLD}
  ${tables.map((table) => docsTable(table.name, ...table.policies)).join('')}
  INSERT INTO rooms (id) VALUES ${NUMBERS.map((n) => `(${n})`)};
  INSERT INTO profiles VALUES ${NUMBERS.map((n) => `('${person(n).sub}')`)};
  ${Array.from({ length: 15 }, writeAccess).join('')}`;

const ORACLE = `SELECT ${tables.map(({ name, oracle }) => `ARRAY(${oracle}) AS ${name}`)}`;

withServer(`random policies (seed ${SEED})`, { schema }, (app) => {
  test('every result follows every transaction', async () => {
    const clients = await Promise.all(NUMBERS.map((n) => app.connect(person(n))));
    const subscriptions = await Promise.all(
      clients.map((client) => Promise.all(tables.map(({ query }) => client.subscribe(query)))),
    );
    for (let step = 0; step < STEPS; step++) {
      const sql = oneOf(writeDoc, writeAccess, () => writeAccess() + writeAccess() + writeDoc());
      await app.db.query(sql);
      for (const [n, client] of clients.entries()) {
        await client.sync();
        const [expected] = await app.db.selectAs(client.claims, ORACLE);
        for (const [i, table] of tables.entries()) {
          const context = `step ${step}, user ${n}, ${table.query} under ${table.policies.join('; ')}`;
          assert.deepEqual(subscriptions[n][i].column('id'), expected[table.name], context);
        }
      }
    }
    const changed = subscriptions.flat().filter(({ messages }) => messages.length > 2);
    assert.ok(changed.length > TABLE_COUNT, `only ${changed.length} results ever changed`);
  });
});
