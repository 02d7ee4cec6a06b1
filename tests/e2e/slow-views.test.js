// A query that takes long does not hold back the others on its socket, and the client is told.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, openTable, until, withServer } from '../support/index.js';

// The view's count takes for ever while the gate is shut.
const schema = `
  ${openTable('notes', 'id int PRIMARY KEY')}
  CREATE SEQUENCE gate;
  GRANT ALL ON gate TO authenticated;
  CREATE FUNCTION pass_gate() RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
    WHILE pg_sequence_last_value('gate') = 2 LOOP PERFORM pg_sleep(0.01); END LOOP;
    RETURN true;
  END $$;
  CREATE VIEW slow AS SELECT count(*) FROM notes HAVING pass_gate();
  GRANT SELECT ON slow TO authenticated`;
const env = { ROWCAST_TABLES: 'notes, slow', ROWCAST_QUERY_TIMEOUT: '60s' };

withServer('a slow view', { schema, env }, (app) => {
  const shut = () => app.db.query("SELECT setval('gate', 2)");
  const open = () => app.db.query("SELECT setval('gate', 1)");
  const statuses = (client) => client.messages.filter(({ type }) => type === 'status');

  test('is overtaken only after a status, and a sync still waits for it', async () => {
    const client = await app.connect(alice);
    const notes = await client.subscribe('notes');
    const slow = await client.subscribe('slow');
    const from = client.messages.length;

    await shut();
    for (const id of [1, 2]) {
      await app.db.query('INSERT INTO notes VALUES ($1)', [id]);
      await notes.matches('SELECT * FROM notes ORDER BY id');
    }
    const heard = client.messages.slice(from).map(({ type, live }) => [type, live]);
    assert.deepEqual(heard, [['status', false], ['patch', undefined], ['patch', undefined]]);

    const synced = client.sync().then(() => slow.rows);
    await app.db.query('INSERT INTO notes VALUES (3)');
    await notes.matches('SELECT * FROM notes ORDER BY id');
    await open();
    assert.ok((await synced)[0].count >= 2);

    await until(() => statuses(client).at(-1).live, 'the status to be live');
    assert.deepEqual(slow.rows, [{ count: 3 }]);
  });

  test('that has shown nothing yet holds nothing back, and leaves the socket live', async () => {
    const client = await app.connect(alice);
    const notes = await client.subscribe('notes');
    await shut();
    const slow = client.start('slow');

    await app.db.query('INSERT INTO notes VALUES (4)');
    await notes.matches('SELECT * FROM notes ORDER BY id');
    assert.deepEqual(statuses(client), []);
    await open();
    await slow.matches('SELECT * FROM slow');
  });
});
