// Rows appear and vanish when access changes, with no write to the table that is watched.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, bob, guardedTable, inEachMode, ownedTable } from '../support/index.js';

/** Ways to say "in one of my rooms". Each has a membership table of its own, which is not listed. */
const MEMBERSHIPS = {
  'a subquery': (members) => ({
    policy: `room_id IN (SELECT room_id FROM ${members} WHERE user_id = auth.uid())`,
    setup: `GRANT SELECT ON ${members} TO authenticated`,
  }),
  'a view': (members) => ({
    policy: `room_id IN (TABLE ${members}_mine)`,
    setup: `CREATE VIEW ${members}_mine AS SELECT room_id FROM ${members} WHERE user_id = auth.uid();
            GRANT SELECT ON ${members}_mine TO authenticated`,
  }),
  'a SECURITY DEFINER function in SQL': (members) => ({
    policy: `room_id IN (SELECT ${members}_rooms())`,
    setup: `CREATE FUNCTION ${members}_rooms() RETURNS SETOF int LANGUAGE sql STABLE SECURITY DEFINER
            AS $$ SELECT room_id FROM ${members} WHERE user_id = auth.uid() $$`,
  }),
  'a SECURITY DEFINER function in PL/pgSQL': (members) => ({
    policy: `${members}_has(room_id)`,
    setup: `CREATE FUNCTION ${members}_has(room int) RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER
            AS $$ BEGIN RETURN EXISTS (SELECT FROM ${members} WHERE room_id = room AND user_id = auth.uid()); END $$`,
  }),
  'dynamic SQL': (members) => ({
    policy: `room_id IN (SELECT ${members}_rooms())`,
    setup: `CREATE FUNCTION ${members}_rooms() RETURNS SETOF int LANGUAGE plpgsql STABLE SECURITY DEFINER
            AS $$ BEGIN RETURN QUERY EXECUTE 'SELECT room_id FROM ${members} WHERE user_id = auth.uid()'; END $$`,
  }),
};

function roomTables(describe, i) {
  const { policy, setup } = describe(`members_${i}`);
  return `
    CREATE TABLE members_${i} (invitation text PRIMARY KEY, room_id int, user_id uuid);
    ${setup};
    ${guardedTable(`posts_${i}`, 'id int PRIMARY KEY, room_id int', policy)}
    INSERT INTO posts_${i} VALUES (1, 1), (2, 2);`;
}

const schema = `
  ${Object.values(MEMBERSHIPS).map(roomTables).join('')}
  CREATE TABLE bans (user_id uuid);
  GRANT SELECT ON bans TO authenticated;
  ${ownedTable('forum', 'NOT EXISTS (SELECT FROM bans WHERE user_id = auth.uid())')}
  INSERT INTO forum VALUES (1);
  CREATE TABLE guests (user_id uuid PRIMARY KEY);
  CREATE FUNCTION is_listed_in(prefix text) RETURNS SETOF uuid LANGUAGE plpgsql STABLE SECURITY DEFINER
  AS $$ BEGIN RETURN QUERY EXECUTE format('TABLE %I', prefix || 's'); END $$;
  ${ownedTable('party', `auth.uid() IN (SELECT is_listed_in('guest'))`)}
  INSERT INTO party VALUES (1);
  ${guardedTable('stories', 'id int PRIMARY KEY, span tstzrange', 'span @> now()')}`;

inEachMode('access', { schema, sideBySide: true }, (app) => {
  for (const [i, name] of Object.keys(MEMBERSHIPS).entries()) {
    test(`a membership that a policy reads through ${name}`, async () => {
      const hers = await (await app.connect(alice)).subscribe(`posts_${i}?select=id`);
      const his = await (await app.connect(bob)).subscribe(`posts_${i}?select=id`);
      const listener = await app.db.session();
      let overheard = '';
      listener.on('notification', ({ payload }) => (overheard += payload));
      await listener.query('LISTEN rowcast_cdc');

      await app.db.query(`INSERT INTO members_${i} VALUES ('SECRET', 1, $1)`, [alice.sub]);
      await hers.becomes([{ id: 1 }]);

      // A sync covers row changes only, so from here on no timer can be what does the work.
      for (const [write, forAlice, forBob] of [
        [`UPDATE members_${i} SET room_id = 2`, [2], []],
        [`UPDATE members_${i} SET user_id = '${bob.sub}'`, [], [2]],
        [`DELETE FROM members_${i}`, [], []],
      ]) {
        await app.db.query(write);
        await Promise.all([hers.client.sync(), his.client.sync()]);
        assert.deepEqual([hers.column('id'), his.column('id')], [forAlice, forBob], write);
      }
      assert.equal((await his.client.refused(`members_${i}`)).code, 'unknown_table');
      assert.doesNotMatch(overheard, /SECRET/);
    });
  }

  test('a policy may read a table that has no key', async () => {
    const forum = await (await app.connect(alice)).subscribe('forum?select=id');
    await app.db.query('INSERT INTO bans VALUES ($1)', [alice.sub]);
    await forum.becomes([]);
    await app.db.query('DELETE FROM bans');
    await forum.becomes([{ id: 1 }]);
  });

  test('a table whose name a policy works out as it runs is followed too', async () => {
    const party = await (await app.connect(alice)).subscribe('party?select=id');
    await app.db.query('INSERT INTO guests VALUES ($1)', [alice.sub]);
    await party.becomes([{ id: 1 }]);
  });

  test('a policy that reads the clock takes effect unprompted', async () => {
    const stories = await (await app.connect(alice)).subscribe('stories?select=id');
    await app.db.query(`
      INSERT INTO stories VALUES (1, tstzrange(NULL, now() + '1 s')), (2, tstzrange(now() + '1 s', NULL))`);
    await stories.becomes([{ id: 2 }]);
  });
});

const twoPhase = { schema: ownedTable('todos'), postgres: { max_prepared_transactions: 4 } };

inEachMode('two-phase commit', twoPhase, (app) => {
  test('rows arrive at COMMIT PREPARED, and never after ROLLBACK PREPARED', async () => {
    const todos = await (await app.connect(alice)).subscribe('todos?select=id');
    const insert = (id) => `INSERT INTO todos VALUES (${id}, '${alice.sub}')`;
    for (const id of [1, 2])
      await app.db.query(`BEGIN; ${insert(id)}; PREPARE TRANSACTION '${id}'`);
    await app.db.query(insert(3));
    await todos.becomes([{ id: 3 }]);

    await app.db.query(`ROLLBACK PREPARED '1'`);
    await app.db.query(`COMMIT PREPARED '2'`);
    await todos.becomes([{ id: 2 }, { id: 3 }]);
  });
});
