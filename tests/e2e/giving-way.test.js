// A migration is never the victim of a deadlock with Rowcast, whichever way Rowcast reads or writes.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import {
  alice,
  guardedTable,
  openTable,
  sleep,
  startPgBouncer,
  until,
  withServer,
} from '../support/index.js';

const helper = (name, body) => `
  CREATE FUNCTION ${name}() RETURNS bool STABLE LANGUAGE plpgsql AS $$ BEGIN ${body} END $$;`;

const schema = `
  ${openTable('parents', 'id int PRIMARY KEY')}
  ${openTable('children', 'id int PRIMARY KEY, parent_id int REFERENCES parents')}
  ${openTable('deferred', 'id int PRIMARY KEY, parent_id int REFERENCES parents INITIALLY DEFERRED')}
  ${helper('trapping', 'RETURN EXISTS (TABLE parents); EXCEPTION WHEN OTHERS THEN RETURN false;')}
  ${guardedTable('trapped', 'id int PRIMARY KEY', 'trapping()')}
  CREATE SEQUENCE pace MINVALUE 0; -- seconds, whatever the snapshot
  GRANT SELECT ON pace TO authenticated;
  ${helper('slowly', 'PERFORM pg_sleep(last_value) FROM pace; RETURN EXISTS (TABLE parents);')}
  ${guardedTable('slow', 'id int PRIMARY KEY', 'slowly()')}
  INSERT INTO parents VALUES (1);
  INSERT INTO children VALUES (1, 1);
  INSERT INTO trapped VALUES (1);
  INSERT INTO slow VALUES (1);`;

const DEADLOCK_TIMEOUT_MS = 600;
const postgres = { deadlock_timeout: DEADLOCK_TIMEOUT_MS };
const common = { ROWCAST_TABLES: 'parents,children,deferred,trapped,slow', ROWCAST_QUERY_TIMEOUT: '30s' };

let bouncer;
after(() => bouncer.stop());

const ENVS = {
  directly: common,
  'behind a pooler, with another login for the direct URL': async ({ db }) => {
    await db.superuser('CREATE ROLE listener LOGIN NOINHERIT IN ROLE app_owner; ALTER ROLE listener SET role = app_owner');
    bouncer = await startPgBouncer(db);
    return { ...common, DATABASE_URL: bouncer.url, DATABASE_DIRECT_URL: db.urlFor({ user: 'listener' }) };
  },
};

for (const [name, env] of Object.entries(ENVS)) {
  withServer(`giving way, ${name}`, { schema, env, postgres }, (app) => {
    const rest = (method, query, body) => app.server.rest(method, query, { as: alice, body });

    test('to a migration that alters a parent, works a while, and alters its children', async () => {
      const client = await app.connect(alice);
      const migration = await app.db.session();
      await migration.query('BEGIN; ALTER TABLE parents ADD name text');
      const answers = Promise.all([
        rest('GET', 'children?select=id,parents(id)&id=eq.1'),
        rest('GET', 'trapped?select=id'),
        rest('POST', 'children', { id: 2, parent_id: 1 }),
        rest('POST', 'deferred', { id: 2, parent_id: 1 }),
      ]);
      const live = ['children?select=parents(id)&id=eq.1', 'trapped?select=id'].map((query) => client.start(query));

      // A backend that waited all this time would have had its one look for a deadlock.
      await sleep(DEADLOCK_TIMEOUT_MS * 1.5);
      for (const table of ['children', 'trapped', 'deferred']) await migration.query(`ALTER TABLE ${table} ADD note text`);
      await migration.query('COMMIT');

      const [embedded, trapped, ...writes] = await answers;
      assert.deepEqual([embedded.json, trapped.json], [[{ id: 1, parents: { id: 1 } }], [{ id: 1 }]]);
      assert.deepEqual(writes.map(({ status }) => status), [201, 201]);
      await live[0].becomes([{ parents: { id: 1 } }]);
      await live[1].becomes([{ id: 1 }]);
    });

    test('in a slow read, before the migration looks for a deadlock', async () => {
      const client = await app.connect(alice);
      await app.db.query(`SELECT setval('pace', 25)`);
      const answer = rest('GET', 'slow?select=id');
      const live = client.start('slow?select=id');
      const areSlow = `SELECT count(*) = 2 FROM pg_stat_activity
                       WHERE wait_event = 'PgSleep' AND clock_timestamp() - query_start > '0.4 s'`;
      await until(() => app.db.value(areSlow));

      await app.db.query(`
        SET LOCAL lock_timeout = '5s';
        SELECT setval('pace', 0); ALTER TABLE parents ADD age int; ALTER TABLE slow ADD note text`);
      assert.deepEqual((await answer).json, [{ id: 1 }]);
      await live.becomes([{ id: 1 }]);
    });

    test('but a write waits its turn for a row', async () => {
      const holder = await app.db.session();
      await holder.query('BEGIN; SELECT FROM children FOR UPDATE');
      const answer = rest('PATCH', 'children?id=eq.1', { parent_id: 1 });
      await until(() => app.db.value(`SELECT count(*) > 0 FROM pg_locks WHERE clock_timestamp() - waitstart > '0.3 s'`));
      await holder.query('COMMIT');
      assert.equal((await answer).status, 204);
    });
  });
}
