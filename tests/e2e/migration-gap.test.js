// PostgreSQL plans by the latest catalog, which may be newer than Rowcast's and than a snapshot.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { alice, bob, ownedTable, startProxy, until, withServer } from '../support/index.js';

const uid = (name, volatility) => `
  CREATE OR REPLACE FUNCTION ${name}() RETURNS uuid LANGUAGE plpgsql ${volatility}
  AS 'BEGIN RETURN auth.uid(); END';`;
const frozen = (name) => uid(name, 'IMMUTABLE');
// Not routed, so each user is asked about each row.
const owns = (who) => `NOT owner_id <> ${who}`;

// Each leaves every user with their own rows, unless a plan keeps the first user's id.
const CASES = {
  policy_altered: {
    migration: `${frozen('a')} ALTER POLICY main ON policy_altered USING (owner_id = a())`,
  },
  policy_created: {
    migration: `${frozen('b')} CREATE POLICY more ON policy_created USING (owner_id = b())`,
  },
  function_replaced: { setup: uid('c', 'STABLE'), who: 'c()', migration: frozen('c') },
  function_altered: {
    setup: uid('d', 'STABLE'),
    who: 'd()',
    migration: 'ALTER FUNCTION d IMMUTABLE',
  },
  view_replaced: {
    setup: 'CREATE VIEW me AS SELECT auth.uid(); GRANT SELECT ON me TO authenticated;',
    who: '(TABLE me)',
    migration: `${frozen('e')} CREATE OR REPLACE VIEW me AS SELECT e() AS uid`,
  },
  role_granted: { migration: 'GRANT pg_monitor TO authenticated' },
};

const schema = `
  ${Object.entries(CASES)
    .map(([table, { setup = '', who = 'auth.uid()' }]) => setup + ownedTable(table, owns(who)))
    .join('')}
  ${frozen('f')}
  CREATE POLICY dormant ON role_granted TO pg_monitor USING (owner_id = f());`;

const HAS_SNAPSHOT = `
  SELECT count(*) > 0 FROM pg_stat_activity
  WHERE state = 'idle in transaction' AND query ~ 'pg_current_snapshot'`;

let listenerLink;
after(() => listenerLink.close());

async function env({ db }) {
  listenerLink = await startProxy(db.cluster.port);
  return { DATABASE_DIRECT_URL: db.urlFor({ port: listenerLink.port }) };
}

withServer('a migration between a snapshot and its reads', { schema, env }, (app) => {
  /** A round takes its snapshot, and then waits for its watermark. */
  async function assertOwnRowsAcross(table, migration) {
    const clients = await Promise.all([alice, bob].map(app.connect));
    const results = await Promise.all(clients.map((c) => c.subscribe(`${table}?select=body`)));
    await clients[0].refused('missing'); // the server has seen the migrations so far
    await clients[0].sync();

    listenerLink.stall();
    await app.db.query(`INSERT INTO ${table} VALUES (1, $1, 'hers'), (2, $2, 'his')`, [
      alice.sub,
      bob.sub,
    ]);
    const synced = clients[0].sync();
    await until(() => app.db.value(HAS_SNAPSHOT), 'a round');
    await app.db.superuser(migration);
    listenerLink.resume();
    await synced;

    await results[0].becomes([{ body: 'hers' }]);
    await results[1].becomes([{ body: 'his' }]);
    assert.doesNotMatch(clients[0].raw, /"his"/);
    assert.doesNotMatch(clients[1].raw, /"hers"/);
  }

  for (const [table, { migration }] of Object.entries(CASES)) {
    test(`no plan keeps another user's id (${table})`, () => assertOwnRowsAcross(table, migration));
  }

  test('the check needs no right of the clients', async () => {
    await app.db.superuser(`
      REVOKE SELECT ON pg_proc, pg_policy, pg_rewrite FROM PUBLIC;
      GRANT SELECT ON pg_proc, pg_policy, pg_rewrite TO app_owner`);
    const client = await app.connect(alice);
    const result = await client.subscribe('view_replaced?select=id');
    await result.becomes([{ id: 1 }]);
  });
});
