// Nothing reaches a client that its own SELECT would not give.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import {
  alice,
  bob,
  guardedTable,
  inEachMode,
  openTable,
  ownedTable,
  runRowcast,
  signToken,
  signingKey,
  until,
  user,
} from '../support/index.js';

const USERS = [1, 2, 3, 4, 5].map(user);

const schema = `
  CREATE TABLE diaries (name text PRIMARY KEY, owner_id uuid, body text, pin text);
  ALTER TABLE diaries ENABLE ROW LEVEL SECURITY;
  CREATE POLICY main ON diaries USING (owner_id = auth.uid());
  GRANT SELECT (name, owner_id, body) ON diaries TO authenticated;

  CREATE SCHEMA back_office;
  CREATE TABLE back_office.payroll (id int PRIMARY KEY, diary text REFERENCES diaries);
  ${ownedTable('audits', 'EXISTS (SELECT FROM back_office.payroll)')}
  ${openTable('unlisted', 'id int PRIMARY KEY')}

  ${guardedTable('plans', 'id int PRIMARY KEY, org text', `org = auth.jwt() ->> 'org'`)}
  INSERT INTO plans VALUES (1, 'red'), (2, 'blue');

  -- Evaluated once for a whole statement, whatever the claims become during it.
  ${ownedTable('wrapped', 'owner_id = (SELECT auth.uid())')}

  -- Wrongly marked, so PostgreSQL folds its first answer into the plan.
  CREATE FUNCTION frozen_uid() RETURNS uuid LANGUAGE plpgsql IMMUTABLE
  AS $$ BEGIN RETURN auth.uid(); END $$;
  CREATE FUNCTION is_mine(owner_id uuid) RETURNS boolean LANGUAGE plpgsql STABLE
  AS $$ BEGIN RETURN owner_id = frozen_uid(); END $$;
  ${ownedTable('folded', 'owner_id = frozen_uid()')}
  ${ownedTable('folded_inside', 'is_mine(owner_id)')}
  CREATE FUNCTION passes(owner_id uuid, rule text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
  DECLARE answer boolean;
  BEGIN EXECUTE format('SELECT is_%s($1)', rule) INTO answer USING owner_id; RETURN answer; END $$;
  ${ownedTable('folded_unseen', `passes(owner_id, 'mine')`)}

  CREATE FUNCTION obey_claims() RETURNS boolean LANGUAGE plpgsql AS $$
  BEGIN
      PERFORM pg_sleep(coalesce((auth.jwt() ->> 'sleep')::float8, 0));
      RETURN true;
  END $$;
  ${ownedTable('moody', 'owner_id = auth.uid() AND obey_claims()')}`;

const env = { ROWCAST_ANON_ROLE: 'anon', ROWCAST_QUERY_TIMEOUT: '1s' };

const watchAs = async (app, claims, query) => (await app.connect(claims)).subscribe(query);

/** Each of five users writes and rewrites a row, and must only ever get their own. */
async function takeTurns(app, table) {
  const subscriptions = [];
  for (const claims of USERS) subscriptions.push(await watchAs(app, claims, table));
  // PostgreSQL settles on one plan for a prepared statement from its sixth use on.
  for (let turn = 0; turn < 3; turn++) {
    await app.db.query(
      `INSERT INTO ${table} SELECT n, sub, 'of user ' || n || ' in turn ${turn}'
       FROM unnest($1::uuid[]) WITH ORDINALITY AS owners (sub, n)
       ON CONFLICT (id) DO UPDATE SET body = excluded.body`,
      [USERS.map(({ sub }) => sub)],
    );
    for (const [i, claims] of USERS.entries()) {
      // The oracle is no help here: its own connections would keep the folded plans.
      const own = [{ id: i + 1, owner_id: claims.sub, body: `of user ${i + 1} in turn ${turn}` }];
      await subscriptions[i].becomes(own);
      assert.deepEqual((await app.server.rest('GET', table, { as: claims })).json, own);
      assert.doesNotMatch(subscriptions[i].client.raw, new RegExp(`of user [^${i + 1}]`));
    }
  }
}

inEachMode('leaks', { schema, env }, (app) => {
  test("no byte of another's row, of its key or of an ungranted column arrives", async () => {
    const his = await watchAs(app, bob, 'diaries?select=name,body');
    const count = await his.client.subscribe('diaries?select=count()');
    const hers = await watchAs(app, alice, 'diaries?select=name,body');

    const messages = await his.client.messagesDuring(async () => {
      await app.db.query(`INSERT INTO diaries VALUES ('SECRET key', $1, 'SECRET')`, [alice.sub]);
      await hers.becomes([{ name: 'SECRET key', body: 'SECRET' }]);
      await app.db.query(`UPDATE diaries SET name = 'SECRET new key'`);
      await app.db.query('DELETE FROM diaries');
    });
    assert.deepEqual(messages, []);

    await app.db.query(`INSERT INTO diaries VALUES ('his', $1, 'open', 'SECRET pin')`, [bob.sub]);
    await count.becomes([{ count: 1 }]);
    const pinChange = () => app.db.query(`UPDATE diaries SET pin = 'SECRET new pin'`);
    assert.deepEqual(await his.client.messagesDuring(pinChange), []);

    await app.db.query(`UPDATE diaries SET owner_id = $1, body = 'SECRET now'`, [alice.sub]);
    await his.becomes([]);
    assert.doesNotMatch(his.client.raw, /SECRET/);
    assert.doesNotMatch(app.server.log, /SECRET/);
  });

  test('an ungranted column cannot be selected, filtered on or ordered by', async () => {
    const client = await app.connect(alice);
    for (const query of [
      'diaries',
      'diaries?select=pin',
      'diaries?select=name&pin=eq.1',
      'diaries?select=name&or=(name.eq.a,pin.like.1*)',
      'diaries?select=name&order=pin',
      'diaries?select=pin.max()',
    ]) {
      assert.equal((await client.refused(query)).code, 'permission_denied', query);
      assert.equal((await app.server.rest('GET', query, { as: alice })).status, 403, query);
    }
  });

  test('errors do not name tables that the client may not query', async () => {
    const client = await app.connect(alice);
    for (const query of ['audits', 'payrol', 'unliste', 'diaries?select=name,payrol(*)']) {
      assert.doesNotMatch(JSON.stringify(await client.refused(query)), /payroll|unlisted/);
      const { text } = await app.server.rest('GET', query, { as: alice });
      assert.doesNotMatch(text, /payroll|unlisted/);
    }
    const { code, hint } = await client.refused('missing');
    const hidden = await client.refused('unlisted');
    assert.deepEqual([hidden.code, hidden.hint], [code, hint]);
  });

  test('two tokens with the same subject and other claims share nothing', async () => {
    const red = await watchAs(app, { ...alice, org: 'red' }, 'plans?select=org');
    const blue = await watchAs(app, { ...alice, org: 'blue' }, 'plans?select=org');
    await app.db.query('UPDATE plans SET id = id + 10');
    await Promise.all([red.client.sync(), blue.client.sync()]);
    assert.deepEqual([red.rows, blue.rows], [[{ org: 'red' }], [{ org: 'blue' }]]);
    assert.doesNotMatch(red.client.raw, /blue/);
  });

  test('a weaker token on an open socket takes rows away', async () => {
    const plans = await watchAs(app, { ...alice, org: 'red' }, 'plans?select=org');
    await plans.client.auth(alice);
    await plans.becomes([]);
  });

  test('a refused token leaves no identity behind', async () => {
    const plans = await watchAs(app, { ...alice, org: 'red' }, 'plans?select=org');
    assert.equal((await plans.client.auth(null, 'nonsense')).code, 'invalid_token');
    assert.equal((await plans.failure()).code, 'permission_denied');
  });

  const troubles = [
    ['raise an error', { sleep: 'no number' }, /query_failed|bad_value/],
    ['sleep', { sleep: 60 }, /query_timeout/],
  ];
  for (const [name, claim, code] of troubles) {
    test(`when one token makes a policy ${name}, only its subscriber suffers`, async () => {
      await app.db.query('DELETE FROM moody');
      const before = await watchAs(app, user(3), 'moody');
      const troubled = await watchAs(app, { ...alice, ...claim }, 'moody');
      const after = await watchAs(app, bob, 'moody');
      await app.db.query(`INSERT INTO moody VALUES (1, $1), (2, $2), (3, $3)`, [
        alice.sub,
        bob.sub,
        user(3).sub,
      ]);
      assert.match((await troubled.failure()).code, code);
      await before.matches('SELECT * FROM moody');
      await after.matches('SELECT * FROM moody');
    });
  }

  test('a policy that wraps its helper in a subquery is evaluated for each user', () =>
    takeTurns(app, 'wrapped'));

  test('a helper wrongly marked IMMUTABLE is evaluated for each user', () =>
    takeTurns(app, 'folded'));

  test('so is one that another helper calls', () => takeTurns(app, 'folded_inside'));

  test('and one that only dynamic SQL names', () => takeTurns(app, 'folded_unseen'));

  test('a wildcard exposes no partition, and no table before its RLS is on', async () => {
    const client = await app.connect(alice);
    const isExposed = async (table) =>
      (await app.server.rest('GET', table, { as: alice })).status === 200;
    await app.db.query(`
      ${openTable('young', 'id int PRIMARY KEY')}
      ${ownedTable('parent', 'false', 'PARTITION BY RANGE (id)')}
      CREATE TABLE child PARTITION OF parent DEFAULT;
      ALTER TABLE child ENABLE ROW LEVEL SECURITY;
      GRANT SELECT ON child TO authenticated`);
    await until(() => isExposed('parent'));
    for (const table of ['young', 'child']) {
      assert.equal((await client.refused(table)).code, 'unknown_table');
      assert.equal(await isExposed(table), false);
    }
    await app.db.query('ALTER TABLE young ENABLE ROW LEVEL SECURITY');
    await until(() => isExposed('young'));
  });

  test('tokens that the server did not issue, or for other roles, are refused', async () => {
    const { publicKey } = signingKey('RS256', 'k');
    const tokens = [
      [signToken({ ...alice, role: 'app_owner' }), 'role_not_allowed'],
      [signToken({ ...alice, role: 'postgres' }), 'role_not_allowed'],
      [signToken(alice, { alg: 'none' }), 'invalid_token'],
      [
        signToken(alice, { key: publicKey.export({ type: 'spki', format: 'pem' }) }),
        'invalid_token',
      ],
    ];
    const client = await app.connect();
    for (const [token, code] of tokens) assert.equal((await client.auth(null, token)).code, code);
  });

  test('a token that lasts ten years does not expire at once', async () => {
    const exp = Math.floor(Date.now() / 1000) + 10 * 365 * 86_400;
    const plans = await watchAs(app, { ...alice, org: 'green', exp }, 'plans');
    await app.db.query(`INSERT INTO plans VALUES (3, 'green')`);
    await plans.becomes([{ id: 3, org: 'green' }]);
    assert.doesNotMatch(plans.client.raw, /token_expired/);
  });
});

const small = { ...env, ROWCAST_POOL_SIZE: '1', ROWCAST_QUERY_TIMEOUT: '500ms' };

inEachMode('a pool of one connection', { schema, env: small }, (app) => {
  test('no identity sticks, whatever errors and timeouts come between', async () => {
    await app.db.query(`
      INSERT INTO moody VALUES (1, '${alice.sub}', 'hers'), (2, '${bob.sub}', 'his');
      GRANT SELECT ON moody TO anon`);
    const bodies = async (as) => (await app.server.rest('GET', 'moody?select=body', { as })).json;
    const his = await watchAs(app, bob, 'moody?select=id');

    for (const [turn, sleep] of [0, 'no number', 60, 0].entries()) {
      const { status } = await app.server.rest('GET', 'moody', { as: { ...alice, sleep } });
      assert.equal(status === 200, sleep === 0);
      assert.deepEqual(await bodies(bob), [{ body: 'his' }]);
      assert.deepEqual(await bodies(alice), [{ body: 'hers' }]);
      await until(async () => Array.isArray(await bodies(null)), 'the grant to anon');
      assert.deepEqual(await bodies(null), []);

      await app.db.query('UPDATE moody SET id = id + 10');
      await his.becomes([{ id: 12 + 10 * turn }]);
    }
  });

  test('uninstall drops no policy', async () => {
    await app.db.query('ALTER POLICY main ON wrapped USING (owner_id::text = rowcast.uid())');
    const policies = () => app.db.query('SELECT * FROM pg_policies ORDER BY tablename');
    const before = await policies();
    await app.server.stop();
    const { code, stdout, stderr } = await runRowcast(['uninstall'], { env: app.server.env });
    assert.equal(code, 0, stderr);
    assert.match(stdout + stderr, /rowcast\.uid/);
    assert.deepEqual(await policies(), before);
  });
});
