// A shared result always equals each user's own: random policies, helpers, claims and migrations.
// ROWCAST_SEED picks another run, and ROWCAST_STEPS a longer one.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Random } from '../model/random.js';
import { guardedTable, user, withServer } from '../support/index.js';

const SEED = process.env.ROWCAST_SEED || 'sharing';
const STEPS = Number(process.env.ROWCAST_STEPS || 24);
const [TABLE_COUNT, HELPER_COUNT, CLIENT_COUNT] = [16, 6, 6];

const random = new Random(SEED);
const oneOf = (...makers) => random.pick(makers)();
const KEYS = ['a', 'A', 'b', 'sub'];
const key = () => random.pick(KEYS);

/** Few values, so that users often agree on some claims and differ in others. */
function randomClaims() {
  const leaf = () => random.pick(['x', 'x', 'y', '', null, 1, true, ['x'], undefined, undefined]);
  const object = (value) => ({ a: value(), A: value(), b: value() });
  const member = () => (random.chance(0.4) ? object(leaf) : leaf());
  return { ...object(member), ...user(random.between(1, 3)), iat: random.between(1, 1000) };
}

/** A helper calls only those with lower numbers, which are the ones `below` allows. */
function json(depth, below) {
  const setting = `current_setting('request.jwt.claims', true)`;
  if (depth === 0) return random.pick(['auth.jwt()', `nullif(${setting}, '')::jsonb`]);
  const inner = () => json(depth - 1, below);
  return oneOf(
    () => json(0),
    () => json(0),
    () => `(${inner()} -> '${key()}')`,
    () => `(${inner()} #> '{${key()}}')`,
    () => `(SELECT ${inner()})`,
    () => `(SELECT ${inner()} WHERE ${truth(depth - 1, below)})`,
    () => `coalesce(${inner()} -> '${key()}', ${inner()})`,
    () => `(${inner()})::text::json::jsonb`,
    () => `member(${inner()}, '${key()}')`,
    () => `claim('${key()}')`,
    () => (below ? `document${random.between(0, below - 1)}()` : inner()),
    () => `(${inner()})['${key()}']`,
    () => `nullif(${inner()}, '{}')`,
    () => `jsonb_strip_nulls(${inner()})`,
    () => `CASE WHEN ${truth(depth - 1, below)} THEN ${inner()} END`,
  );
}

function text(depth, below) {
  const of = () => json(depth, below);
  return oneOf(
    () => `(${of()} ->> '${key()}')`,
    () => `(${of()} ->> '${key()}')`,
    () => `(${of()} #>> '{${key()},${random.pick([key(), 0])}}')`,
    () => `jsonb_extract_path_text(${of()}, '${key()}', '${key()}')`,
    () => `nullif(${of()} ->> '${key()}', '${random.pick(['', 'x'])}')`,
    () => `coalesce(${of()} ->> '${key()}', ${of()} ->> '${key()}')`,
    () => 'auth.uid()::text',
  );
}

function truth(depth, below) {
  return oneOf(
    () => `${text(depth, below)} IS ${random.pick(['', 'NOT'])} NULL`,
    () => `nullif(${text(depth, below)}, '${random.pick(['', 'x'])}') IS NULL`,
    () => `${json(depth, below)} -> '${key()}' IS ${random.pick(['', 'NOT'])} NULL`,
    () => `${text(depth, below)} = '${random.pick(['x', '', '1', user(1).sub])}'`,
    () => `${json(depth, below)} ? '${random.pick([key(), key(), key(), 'x'])}'`,
    () => `length(${text(depth, below)}) % 2 = 1`,
    () => `jsonb_typeof(${json(depth, below)} -> '${key()}') = 'string'`,
  );
}

/** Most rows come and go by a hash of what was read, so that any difference in it shows. */
function policy() {
  // One use of the claims as a whole hides any mistake beside it, so most policies are shallow.
  const depth = random.pick([0, 0, 0, 1, 1, 2]);
  const test = () => `(${truth(depth, HELPER_COUNT)}) IS TRUE = (id % 2 = 0)`;
  const atom = () =>
    oneOf(
      test,
      test,
      test,
      () => `tag = ${text(depth, HELPER_COUNT)}`,
      () => `(hashtext(coalesce(${text(depth, HELPER_COUNT)}, '-')) >> id) % 2 = 0`,
      () => `EXISTS (SELECT FROM lookup l WHERE l.id % 4 = tag_length % 4)`,
    );
  return oneOf(
    atom,
    atom,
    atom,
    () => `(${atom()}) OR (${atom()})`,
    () => `NOT coalesce(${atom()}, false)`,
  );
}

function helper(n) {
  const value = () => json(2, n);
  const plpgsql = (body) => `LANGUAGE plpgsql AS $$ ${body} $$`;
  const definition = oneOf(
    () => `LANGUAGE sql AS $$ SELECT ${value()} $$`,
    () => `LANGUAGE sql SECURITY DEFINER AS $$ SELECT 1; SELECT ${value()} $$`,
    () => `LANGUAGE sql RETURN ${value()}`,
    () => plpgsql(`BEGIN RETURN ${value()}; END`),
    () => plpgsql(`BEGIN IF (${truth(1, n)}) THEN RETURN ${value()}; END IF; RETURN ${value()}; END`),
    () => plpgsql(`DECLARE c jsonb := ${value()}; BEGIN RETURN c -> '${key()}'; END`),
    () => plpgsql(`BEGIN LOOP RETURN ${value()}; END LOOP; END`),
  );
  return `CREATE OR REPLACE FUNCTION document${n}() RETURNS jsonb STABLE ${definition};`;
}

const TABLES = Array.from({ length: TABLE_COUNT }, (_, i) => `t${i}`);
const tag = () => `'${random.pick(['x', 'y', '', '1', user(1).sub, user(2).sub])}'`;
const lookupPolicy = () => `(${truth(1, HELPER_COUNT)}) IS TRUE = (id = 1)`;

let lastId = 0;

/** Each row is new, so one that a user gets by mistake cannot have been theirs before. */
function write() {
  const row = `(${++lastId % 30}, ${tag()}, ${random.between(0, 3)}, 'row-${lastId}-')`;
  return TABLES.map(
    (table) => `DELETE FROM ${table} WHERE id = ${lastId % 30}; INSERT INTO ${table} VALUES ${row};`,
  ).join('');
}

const newPolicies = () =>
  TABLES.map((table) => `ALTER POLICY main ON ${table} USING (${policy()});`).join('');

const migration = () =>
  oneOf(
    newPolicies,
    newPolicies,
    newPolicies,
    () => helper(random.between(0, HELPER_COUNT - 1)),
    () => `ALTER POLICY main ON lookup USING (${lookupPolicy()});`,
    () => `ALTER TABLE ${random.pick(['lookup', 't0'])} ${random.pick(['ENABLE', 'DISABLE'])} ROW LEVEL SECURITY;`,
  );

const schema = `
  CREATE FUNCTION member(document jsonb, name text) RETURNS jsonb LANGUAGE sql RETURN document -> name;
  CREATE FUNCTION claim(name text) RETURNS jsonb LANGUAGE sql STABLE AS 'SELECT auth.jwt() -> name';
  ${Array.from({ length: HELPER_COUNT }, (_, n) => helper(n)).join('')}
  ${guardedTable('lookup', 'id int PRIMARY KEY', lookupPolicy())}
  INSERT INTO lookup VALUES (1), (2);
  ${TABLES.map((table) => guardedTable(table, 'id int PRIMARY KEY, tag text, tag_length int, mark text', policy())).join('')}
  ${Array.from({ length: 6 }, write).join('')}`;

const env = { ROWCAST_TABLES: TABLES.join() };

const ORACLE = `SELECT ${TABLES.map((t) => `ARRAY(SELECT mark FROM ${t} ORDER BY id) AS ${t}`)}`;
const RULES = `
  SELECT string_agg(rule, E'\\n') FROM (
    SELECT qual FROM pg_policies WHERE tablename IN ($1, 'lookup')
    UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE proname ~ '^document') r (rule)`;

withServer(`random claims under random policies (seed ${SEED})`, { schema, env }, (app) => {
  /** `from` counts each subscription's messages before the step, which may have sent no more. */
  async function assertOwn(client, from, step) {
    const [expected] = await app.db.selectAs(client.claims, ORACLE);
    for (const [i, table] of TABLES.entries()) {
      const subscription = client.subscriptions.get(table);
      try {
        await subscription.becomes(expected[table].map((mark) => ({ mark })));
        const sent = JSON.stringify(subscription.messages.slice(from[i])).match(/row-\d+-/g) ?? [];
        assert.deepEqual(sent.filter((mark) => !expected[table].includes(mark)), [], 'a leak');
      } catch (cause) {
        const rules = await app.db.value(RULES, [table]);
        const who = JSON.stringify(client.claims);
        throw new Error(`step ${step}, ${table} as ${who}: ${cause.message}\n${rules}`, { cause });
      }
    }
  }

  test("every result is that user's own", async () => {
    const clients = await Promise.all(
      Array.from({ length: CLIENT_COUNT }, () => app.connect(randomClaims())),
    );
    for (const client of clients)
      await Promise.all(TABLES.map((table) => client.subscribe(`${table}?select=mark`, table)));

    let fewestViews = Infinity;
    for (let step = 0; step < STEPS; step++) {
      await Promise.all(clients.map((client) => client.sync()));
      const counts = clients.map((c) => TABLES.map((t) => c.subscriptions.get(t).messages.length));
      const [client, claims] = [random.pick(clients), randomClaims()];
      const oneClaim = random.pick([...KEYS, 'iat']);
      await oneOf(
        () => app.db.query(write()),
        () => app.db.query(migration() + write()).then(() => client.refused('missing')),
        () => app.db.query(migration() + write()).then(() => client.refused('missing')),
        () => client.auth(claims),
        () => client.auth({ ...client.claims, [oneClaim]: claims[oneClaim] }),
      );

      for (const [n, each] of clients.entries()) {
        await each.sync();
        await assertOwn(each, counts[n], step);
      }
      fewestViews = Math.min(fewestViews, (await app.server.metrics()).views);
    }
    assert.ok(fewestViews < TABLE_COUNT * CLIENT_COUNT, 'no read was ever shared');
  });
});
