// Reads that share a round trip stay apart, and a write that takes one is as safe as with two.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import net from 'node:net';
import { after, test } from 'node:test';
import { Hopeless, alice, bob, guardedTable, openTable, ownedTable, signToken, startPgBouncer, until, user, withServer } from '../support/index.js';

const USERS = 12;
const everyone = Array.from({ length: USERS }, (_, i) => i + 1);
const ownRows = (table) => `INSERT INTO ${table} VALUES ${everyone.map((n) => `(${n}, '${user(n).sub}')`)};`;

const schema = `
  CREATE FUNCTION me() RETURNS uuid STABLE LANGUAGE plpgsql AS 'BEGIN RETURN auth.uid(); END';
  ${ownedTable('notes')} ${ownRows('notes')}
  ${ownedTable('diaries', 'owner_id = me()')} ${ownRows('diaries')}
  ${guardedTable('tenants', 'id int PRIMARY KEY', `id::text = current_setting('request.jwt.claim.tenant', true)`)}
  INSERT INTO tenants VALUES (1);
  ${guardedTable('laborious', 'id int PRIMARY KEY', `(SELECT count(*) FROM generate_series(1, (auth.jwt() ->> 'work')::int)) >= 0`)}
  INSERT INTO laborious VALUES (1);
  ${openTable('days', 'id int PRIMARY KEY, at date')}
  INSERT INTO days VALUES (1, '2020-01-01');
  CREATE VIEW beginnings AS SELECT now()::text AS at;
  GRANT SELECT ON beginnings TO authenticated;

  ${openTable('orders', 'id int PRIMARY KEY, status text')}
  CREATE SEQUENCE runs;
  GRANT USAGE ON runs TO authenticated;
  CREATE FUNCTION respond() RETURNS trigger LANGUAGE plpgsql AS $$
  BEGIN
      PERFORM nextval('runs'), set_config('response.status', NEW.status, true);
      RETURN NULL;
  END $$;
  CREATE TRIGGER respond AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION respond();
  ${openTable('counters', 'id int PRIMARY KEY, n int')}
  INSERT INTO counters VALUES (1, 0), (2, 0);`;

const tables = { ROWCAST_TABLES: 'notes, diaries, tenants, laborious, days, beginnings, orders, counters' };

let bouncer;
after(() => bouncer?.stop());

const ENVS = {
  directly: tables,
  async 'behind a pooler'({ db }) {
    bouncer = await startPgBouncer(db);
    return { ...tables, DATABASE_URL: bouncer.url, DATABASE_DIRECT_URL: db.url };
  },
};

for (const [name, env] of Object.entries(ENVS)) {
  withServer(`batches of reads, ${name}`, { schema, env }, (app) => {
    const get = (query, as) => app.server.rest('GET', query, { as });
    const batched = async () => (await app.server.metrics()).rest_batched_reads_total;

    /** Repeats `reads` until `count` of them come from batches. They must pass each time. */
    const untilBatched = (count, reads) =>
      until(async () => {
        const before = await batched();
        await reads().catch((cause) => Promise.reject(new Hopeless(cause.message, { cause })));
        return (await batched()) - before >= count;
      }, 'reads in a batch');

    const eachSeesOwn = (table) =>
      Promise.all(everyone.map(async (n) => assert.deepEqual((await get(`${table}?select=id`, user(n))).json, [{ id: n }])));

    /** Holds up the server's look at the schema until the test ends. */
    async function blindServer() {
      await (await app.connect(alice)).refused('missing');
      await (await app.db.session('postgres')).query('BEGIN; LOCK pg_enum');
    }

    test("several users' reads share a transaction", () =>
      until(async () => {
        const answers = await Promise.all(everyone.map((n) => get('beginnings', user(n))));
        return new Set(answers.map(({ json }) => json[0].at)).size < USERS - 2;
      }));

    test("no read finds another's claims or settings", () =>
      untilBatched(USERS, async () => {
        const tenants = everyone.map(async (n) => {
          const { json } = await get('tenants', { ...user(n), ...(n % 2 && { tenant: 1 }) });
          assert.equal(json.length, n % 2);
        });
        await Promise.all([eachSeesOwn('notes'), ...tenants]);
      }));

    test('a read that fails, or outlasts its trial, gets its own answer and leaves the others theirs', async () => {
      const laborious = (n, work) => get('laborious', { ...user(n), work });
      await untilBatched(2, () => Promise.all([laborious(100, 1), get('notes?id=eq.1', alice)]));

      const [bad, slow] = await Promise.all([get('notes?id=eq.x', user(101)), laborious(102, 1_500_000), eachSeesOwn('notes')]);
      assert.deepEqual([bad.status, bad.json.code], [400, '22P02']);
      assert.deepEqual(slow.json, [{ id: 1 }]);

      const before = await batched();
      assert.deepEqual((await laborious(103, 1_500_000)).json, [{ id: 1 }]);
      assert.equal(await batched(), before);
    });

    test('a kept plan is not used once its helper folds claims', async () => {
      await untilBatched(USERS / 2, () => eachSeesOwn('diaries'));
      await blindServer();
      await app.db.query('ALTER FUNCTION me IMMUTABLE');

      const before = await batched();
      for (let turn = 0; turn < 3; turn++) await eachSeesOwn('diaries');
      assert.equal(await batched(), before);
    });

    test("a filter's value follows its column's type at once", async () => {
      const noon = () => get('days?select=id&at=lt.2020-01-01T12:00', bob);
      await blindServer();
      for (let turn = 0; turn < 5; turn++) await untilBatched(1, async () => assert.deepEqual((await noon()).json, []));
      await app.db.query('ALTER TABLE days ALTER at TYPE timestamp');
      assert.deepEqual((await noon()).json, [{ id: 1 }]);
    });

    test('no batch answers while the rights differ from those that its plans were made under', async (t) => {
      await untilBatched(USERS / 2, () => eachSeesOwn('notes'));
      await blindServer();
      await app.db.superuser('ALTER ROLE authenticated BYPASSRLS');
      t.after(() => app.db.superuser('ALTER ROLE authenticated NOBYPASSRLS'));
      assert.equal((await get('notes?select=id', alice)).json.length, USERS);

      await app.db.superuser('ALTER ROLE authenticated NOBYPASSRLS');
      await eachSeesOwn('notes');
    });
  });
}

/** The flights to the database that name a REST write's rows or its savepoint, as their texts. */
const flights = [];
let relay;
after(() => relay?.close());

async function throughRelay({ db }) {
  relay = net.createServer({ noDelay: true }, (near) => {
    const far = net.connect({ host: '127.0.0.1', port: db.cluster.port, noDelay: true });
    let flight = '';
    near.on('data', (bytes) => {
      flight += bytes.toString('latin1');
      if (!flight.endsWith('S\0\0\0\x04')) return; // Sync
      if (/written/.test(flight)) flights.push(flight);
      flight = '';
    });
    near.on('error', () => {}).on('close', () => far.destroy());
    far.on('error', () => {}).on('close', () => near.destroy());
    near.pipe(far).pipe(near);
  });
  await once(relay.unref().listen(0, '127.0.0.1'), 'listening');
  const url = `${db.urlFor({ port: relay.address().port })}?sslmode=disable&gssencmode=disable`;
  return { ...tables, DATABASE_URL: url, DATABASE_DIRECT_URL: db.url };
}

withServer('a write in one round trip', { schema, env: throughRelay }, (app) => {
  const single = { accept: 'application/vnd.pgrst.object+json' };
  const counters = () => app.db.value('SELECT array_agg(n ORDER BY id) FROM counters');

  async function write(method, query, body, headers) {
    flights.length = 0;
    const response = await app.server.rest(method, query, { as: alice, body, headers });
    return { ...response, trips: flights.length };
  }

  test('commits or rolls back as its counts and preferences demand', async () => {
    const cases = [
      ['PATCH', 'id=gt.0', { n: 1 }, {}, 204, [1, 1]],
      ['PATCH', 'id=eq.1', { n: 2 }, single, 204, [2, 1]],
      ['PATCH', 'id=gt.0', { n: 3 }, single, 406, [2, 1]],
      ['PATCH', 'id=gt.0', { n: 4 }, { ...single, prefer: 'return=representation' }, 406, [2, 1]],
      ['PATCH', 'id=gt.0', { n: 5 }, { prefer: 'max-affected=1' }, 400, [2, 1]],
      ['PATCH', 'id=gt.0', { n: 6 }, { prefer: 'max-affected=2' }, 204, [6, 6]],
      ['PATCH', 'id=gt.0', { n: 7 }, { prefer: 'tx=rollback' }, 204, [6, 6]],
      ['PUT', 'id=eq.1', { id: 2, n: 8 }, {}, 400, [6, 6]],
      ['PUT', 'id=eq.1', { id: 1, n: 9 }, {}, 204, [9, 6]],
    ];
    for (const [method, filter, body, headers, status, stored] of cases) {
      const response = await write(method, `counters?${filter}`, body, headers);
      assert.deepEqual([body, response.status, response.trips, await counters()], [body, status, 1, stored]);
    }
  });

  test('one that shapes its response is checked before it commits, and runs once', async () => {
    const statuses = [];
    for (const [id, status] of ['', 'bad', '202', '202', 'bad', '', ''].entries())
      statuses.push((await write('POST', 'orders', { id, status })).status);
    assert.deepEqual(statuses, [201, 500, 202, 202, 500, 201, 201]);
    assert.deepEqual(await app.db.value('SELECT array_agg(id ORDER BY id) FROM orders'), [0, 2, 3, 5, 6]);
    assert.equal(await app.db.value('SELECT last_value::int FROM runs'), statuses.length);
  });

  test('one whose client hangs up while it waits for a row is not committed', async () => {
    const holder = await app.db.session();
    await holder.query('BEGIN; SELECT FROM counters FOR UPDATE');
    const before = await counters();
    const waits = () => app.db.value(`SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()`);
    const hangUp = new AbortController();
    const call = fetch(`${app.server.url}/rest/v1/counters?id=eq.1`, {
      method: 'PATCH',
      body: '{"n":-1}',
      headers: { authorization: `Bearer ${signToken(alice)}`, 'content-type': 'application/json' },
      signal: hangUp.signal,
    });
    await until(waits);
    hangUp.abort();
    await assert.rejects(call);
    await until(async () => !(await waits()));
    await holder.query('COMMIT');
    assert.deepEqual(await counters(), before);
  });
});
