// Results follow migrations, with no restart and no superuser. The server polls for these, so the
// cases run side by side, each on a table of its own.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, bob, eventually, inEachMode, ownedTable } from '../support/index.js';

const filled = (name, policy, options = '', partitions = '') => `
  ${ownedTable(name, policy, options)} ${partitions}
  INSERT INTO ${name} VALUES (1, '${alice.sub}', '1'), (2, '${bob.sub}', '2'), (101, '${alice.sub}', '3');`;

const partitioned = (name) =>
  filled(
    name,
    undefined,
    'PARTITION BY RANGE (id)',
    `
     CREATE TABLE ${name}_low PARTITION OF ${name} FOR VALUES FROM (0) TO (100);
     CREATE TABLE ${name}_high PARTITION OF ${name} FOR VALUES FROM (100) TO (200);`,
  );

const helper = (name, body) =>
  `CREATE OR REPLACE FUNCTION ${name}() RETURNS uuid LANGUAGE sql STABLE AS $$ SELECT ${body} $$;`;

/** Migrations that change Alice's result. Each is `[setup, migration]` for the table `t`. */
const CHANGES = {
  'ALTER POLICY': (t) => [filled(t), `ALTER POLICY main ON ${t} USING (owner_id <> auth.uid())`],
  'a further policy': (t) => [filled(t), `CREATE POLICY more ON ${t} USING (id > 1)`],
  'a restrictive policy': (t) => [
    filled(t),
    `CREATE POLICY less ON ${t} AS RESTRICTIVE USING (id > 1)`,
  ],
  'a replaced helper': (t) => [
    helper(`${t}_user`, 'auth.uid()') + filled(t, `owner_id = ${t}_user()`),
    helper(`${t}_user`, `'${bob.sub}'::uuid`),
  ],
  'a replaced helper of a helper': (t) => [
    helper(`${t}_inner`, 'auth.uid()') +
      helper(`${t}_user`, `${t}_inner()`) +
      filled(t, `owner_id = ${t}_user()`),
    helper(`${t}_inner`, `'${bob.sub}'::uuid`),
  ],
  'an added column': (t) => [filled(t), `ALTER TABLE ${t} ADD extra int DEFAULT 7`],
  'a renamed column': (t) => [filled(t), `ALTER TABLE ${t} RENAME body TO "Text"`],
  'a retyped column': (t) => [filled(t), `ALTER TABLE ${t} ALTER body TYPE int USING body::int`],
  'a rewrite that keeps the type': (t) => [
    filled(t),
    `ALTER TABLE ${t} ALTER body TYPE text USING body || '!'`,
  ],
  'a retyped key': (t) => [filled(t), `ALTER TABLE ${t} ALTER id TYPE numeric(6, 1)`],
  'a dropped column': (t) => [filled(t), `ALTER TABLE ${t} DROP body`],
  'a recreated table': (t) => [
    filled(t),
    `DROP TABLE ${t}; ${filled(t)} DELETE FROM ${t} WHERE id = 1`,
  ],
  'a swap of two tables': (t) => [
    filled(t) + filled(`${t}_next`, 'true'),
    `ALTER TABLE ${t} RENAME TO ${t}_old; ALTER TABLE ${t}_next RENAME TO ${t}`,
  ],
  'a detached partition': (t) => [partitioned(t), `ALTER TABLE ${t} DETACH PARTITION ${t}_high`],
  'a dropped partition': (t) => [partitioned(t), `DROP TABLE ${t}_high`],
  'a truncated partition': (t) => [partitioned(t), `TRUNCATE ${t}_high`],
  'an attached partition': (t) => [
    `${partitioned(t)} CREATE TABLE ${t}_top (LIKE ${t}); INSERT INTO ${t}_top VALUES (201, '${alice.sub}');`,
    `ALTER TABLE ${t} ATTACH PARTITION ${t}_top FOR VALUES FROM (200) TO (300)`,
  ],
};

/** Migrations after which the query cannot run: `[migration, error code]`. */
const BREAKS = {
  REVOKE: (t) => [`REVOKE SELECT ON ${t} FROM authenticated`, 'permission_denied'],
  'dropping its column': (t) => [`ALTER TABLE ${t} DROP body`, 'unknown_column'],
  'renaming its column': (t) => [`ALTER TABLE ${t} RENAME body TO text`, 'unknown_column'],
  'renaming its table': (t) => [`ALTER TABLE ${t} RENAME TO ${t}_renamed`, 'unknown_table'],
  'dropping its table': (t) => [`DROP TABLE ${t}`, 'unknown_table'],
  'turning off the RLS that a wildcard asks for': (t) => [
    `ALTER TABLE ${t} DISABLE ROW LEVEL SECURITY`,
    'unknown_table',
  ],
};

const schema = [
  ...Object.values(CHANGES).map((change, i) => change(`changed_${i}`)[0]),
  ...Object.keys(BREAKS).map((_, i) => filled(`broken_${i}`)),
  filled('bystander'),
  filled('reborn'),
  filled('ungranted'),
  'REVOKE ALL ON ungranted FROM authenticated;',
].join('');

const forEachOf = (rows) => `DO $$ DECLARE command text; BEGIN
  FOR command IN ${rows} LOOP EXECUTE command; END LOOP; END $$`;
const ourTriggers = `FROM pg_trigger WHERE tgrelid = 'todos'::regclass`;

const SABOTAGE = {
  trigger: {
    'disabled triggers': 'ALTER TABLE todos DISABLE TRIGGER USER',
    'dropped triggers': forEachOf(
      `SELECT format('DROP TRIGGER %I ON todos', tgname) ${ourTriggers}`,
    ),
  },
  wal: {
    'a table taken out of the publication': forEachOf(
      `SELECT format('ALTER PUBLICATION %I DROP TABLE todos', pubname)
       FROM pg_publication_tables WHERE tablename = 'todos'`,
    ),
    'a dropped publication': forEachOf(
      `SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication`,
    ),
  },
};

const watch = async (app, query) => (await app.connect(alice)).subscribe(query);
const everything = (table) => `SELECT * FROM ${table} ORDER BY id`;

/** The result must catch up, and capture must cover the table as it now is. */
async function assertFollows({ db }, subscription, table) {
  await subscription.matches(everything(table));
  await db.query(`UPDATE ${table} SET id = id + 10`);
  await subscription.matches(everything(table));
}

inEachMode('schema changes', { schema, sideBySide: true }, (app) => {
  for (const [i, [name, change]] of Object.entries(CHANGES).entries()) {
    test(`a result follows ${name}, and others get nothing`, async () => {
      const table = `changed_${i}`;
      const subscription = await watch(app, table);
      const bystander = await subscription.client.subscribe('bystander');
      const before = subscription.rows;
      await app.db.query(change(table)[1]);
      assert.notDeepEqual(await app.db.selectAs(alice, everything(table)), before);
      await assertFollows(app, subscription, table);
      assert.equal(bystander.messages.length, 1);
    });
  }

  for (const [i, [name, change]] of Object.entries(BREAKS).entries()) {
    test(`${name} ends a query with one error`, async () => {
      const [migration, code] = change(`broken_${i}`);
      const subscription = await watch(app, `broken_${i}?select=id,body`);
      await app.db.query(migration);
      assert.equal((await subscription.failure()).code, code);
      await subscription.client.sync();
      assert.deepEqual(
        subscription.messages.map(({ type }) => type),
        ['rows', 'error'],
      );
    });
  }

  test('a table that is recreated as it was causes no patch', async () => {
    const subscription = await watch(app, 'reborn?select=id');
    const witness = await subscription.client.subscribe('reborn?select=id,body');
    await app.db.query(`DROP TABLE reborn; ${filled('reborn')} UPDATE reborn SET body = 'new'`);
    await witness.matches('SELECT id, body FROM reborn ORDER BY id');
    await subscription.client.sync();
    assert.ok(subscription.messages.every(({ type }) => type === 'rows'));
  });

  test('a GRANT, and a new table that the wildcard matches, open queries', async () => {
    assert.equal((await (await app.connect(alice)).refused('ungranted')).code, 'permission_denied');
    await app.db.query(`GRANT SELECT ON ungranted TO authenticated; ${filled('newcomer')}`);
    for (const table of ['ungranted', 'newcomer']) {
      await assertFollows(app, await eventually(() => watch(app, table)), table);
    }
  });
});

inEachMode('damaged capture', { schema: filled('todos') }, (app) => {
  for (const [name, sql] of Object.entries(SABOTAGE[app.mode])) {
    test(`it recovers from ${name}, and what it missed arrives`, async () => {
      const todos = await watch(app, 'todos');
      await app.db.query(`${sql}; UPDATE todos SET body = body || '!'`);
      await assertFollows(app, todos, 'todos');
    });
  }
});
