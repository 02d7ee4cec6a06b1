// Under row security PostgreSQL will not use the index of a numeric key, so rows are read by ctid.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, bob, inEachMode } from '../support/index.js';

// A scan would meet the tripwire, and fail.
const schema = `
  CREATE TABLE bills (id numeric PRIMARY KEY, owner_id uuid, note text);
  CREATE FUNCTION spare(note text) RETURNS boolean LANGUAGE plpgsql STABLE COST 0.01 AS $$
  BEGIN
      IF note = 'tripwire' THEN
          RAISE 'the table was scanned';
      END IF;
      RETURN true;
  END $$;
  ALTER TABLE bills ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON bills USING (spare(note) AND owner_id = auth.uid());
  GRANT SELECT ON bills TO authenticated`;

inEachMode('keys that are not leakproof', { schema, env: { ROWCAST_TABLES: 'bills' } }, (app) => {
  test('only the changed rows are looked at', async () => {
    const hers = await (await app.connect(alice)).subscribe('bills?select=id,note');
    await app.db.query(`INSERT INTO bills VALUES (0, $1, 'tripwire')`, [bob.sub]);
    await hers.client.sync();

    await app.db.query(`INSERT INTO bills VALUES (1.5, $1, 'rent')`, [alice.sub]);
    await hers.becomes([{ id: 1.5, note: 'rent' }]);
    await app.db.query(`UPDATE bills SET note = 'paid' WHERE id = 1.5`);
    await hers.becomes([{ id: 1.5, note: 'paid' }]);
    await app.db.query('DELETE FROM bills WHERE id = 1.5');
    await hers.becomes([]);
    assert.equal((await app.server.metrics()).full_reads_total, 1);
  });
});
