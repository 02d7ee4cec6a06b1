// Changes that are undone before the server looks, and leave no row behind in the catalog.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, bob, openTable, ownedTable, until, withServer } from '../support/index.js';

const schema = `
  ${ownedTable('notes')}
  CREATE POLICY staff ON notes TO pg_monitor USING (true);
  INSERT INTO notes VALUES (1, '${bob.sub}');
  ${openTable('events', 'id int PRIMARY KEY', 'PARTITION BY RANGE (id)')}
  CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (100);
  CREATE TABLE late (id int PRIMARY KEY);
  INSERT INTO late VALUES (100);`;

// What is read, the change, and the change back.
const LAPSES = {
  'a role was a member': [
    'notes',
    'GRANT pg_monitor TO authenticated',
    'REVOKE pg_monitor FROM authenticated',
  ],
  'a role bypassed policies': [
    'notes',
    'ALTER ROLE authenticated BYPASSRLS',
    'ALTER ROLE authenticated NOBYPASSRLS',
  ],
  'a partition was attached': [
    'events',
    'ALTER TABLE events ATTACH PARTITION late FOR VALUES FROM (100) TO (200)',
    'ALTER TABLE events DETACH PARTITION late',
  ],
};

withServer('lapses', { schema, env: { ROWCAST_TABLES: 'notes,events' } }, (app) => {
  /** Only the server's look at the schema reads this table. A rollback lets it go on. */
  async function blindServer() {
    const session = await app.db.session('postgres');
    await session.query('BEGIN; LOCK pg_subscription_rel');
    const isWaiting = `SELECT count(*) > 0 FROM pg_locks
                       WHERE relation = 'pg_subscription_rel'::regclass AND NOT granted`;
    await until(() => app.db.value(isWaiting), 'a look at the schema');
    return session;
  }

  for (const [lapse, [table, begin, end]] of Object.entries(LAPSES)) {
    test(`what was read while ${lapse} is put right`, async (t) => {
      if ((await app.db.value('SHOW server_version_num')) < 150000) return t.skip('needs 15');
      const client = await app.connect(alice);
      const blinding = await blindServer();
      const admin = await app.db.session('postgres');
      await admin.query(begin);
      const result = await client.subscribe(`${table}?select=id`);
      await admin.query(end);
      await admin.end(); // which reports its statistics at once
      assert.equal(result.rows.length, 1);
      await blinding.query('ROLLBACK');
      await result.becomes([]);
    });
  }
});
