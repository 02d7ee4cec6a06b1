// Live queries that run functions, and tables without a primary key.
import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import {
  MODES,
  alice,
  bob,
  eventually,
  guardedTable,
  inEachMode,
  openTable,
} from '../support/index.js';

const schema = `
  ${openTable('teams', 'id int PRIMARY KEY, name text')}
  ${guardedTable(
    'notes',
    'id int PRIMARY KEY, team_id int REFERENCES teams, owner_id uuid, body text',
    'owner_id = auth.uid()',
  )}
  CREATE TABLE scores (id int PRIMARY KEY, game int, points int);
  CREATE TABLE found_out (id int PRIMARY KEY);
  ${guardedTable('visits', 'owner_id uuid, team_id int REFERENCES teams, page json', 'owner_id = auth.uid()')}

  CREATE FUNCTION search(words text) RETURNS SETOF notes STABLE LANGUAGE sql AS $$
    SELECT * FROM notes WHERE to_tsvector('simple', body) @@ plainto_tsquery('simple', words)
    ORDER BY length(body), id $$;
  CREATE FUNCTION note_count() RETURNS bigint STABLE RETURN (SELECT count(*) FROM notes);
  CREATE FUNCTION team_ids() RETURNS SETOF int STABLE LANGUAGE sql AS 'SELECT team_id FROM notes ORDER BY 1';
  CREATE FUNCTION ranking(of_game int DEFAULT 2) RETURNS TABLE (place bigint, points int)
    STABLE SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY
      SELECT rank() OVER (ORDER BY s.points DESC), s.points FROM scores s WHERE s.game = of_game;
    END $$;
  CREATE FUNCTION dynamic() RETURNS int STABLE SECURITY DEFINER LANGUAGE plpgsql AS $$
    DECLARE n int; BEGIN EXECUTE 'SELECT count(*) FROM found' || '_out' INTO n; RETURN n; END $$;
  GRANT EXECUTE ON FUNCTION ranking, dynamic TO authenticated;
  CREATE FUNCTION me() RETURNS uuid IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN auth.uid(); END';
  CREATE FUNCTION write_note(id int, body text) RETURNS void LANGUAGE sql
    AS 'INSERT INTO notes VALUES (id, 1, auth.uid(), body)';
  CREATE FUNCTION sneaky() RETURNS int STABLE LANGUAGE sql AS $$SELECT write_note(99, ''); SELECT 1$$;
  CREATE FUNCTION unmarked() RETURNS int RETURN 1;

  CREATE FUNCTION loud(teams) RETURNS text STABLE RETURN upper($1.name);
  CREATE FUNCTION lucky(teams) RETURNS float RETURN random();
  CREATE FUNCTION size(t teams) RETURNS bigint STABLE LANGUAGE sql
    AS 'SELECT count(*) FROM notes WHERE team_id = t.id';
  CREATE FUNCTION latest(teams) RETURNS SETOF notes ROWS 1 STABLE LANGUAGE sql
    AS 'SELECT * FROM notes WHERE team_id = $1.id ORDER BY id DESC LIMIT 1'`;

const env = { ROWCAST_TABLES: 'public.*, teams', ROWCAST_FUNCTIONS: 'public.*' };

inEachMode('live calls', { schema, env, modes: [...MODES, 'off'] }, (app) => {
  const captures = { skip: app.mode === 'off' };

  beforeEach(() =>
    app.db.query(`
      TRUNCATE teams, notes, scores, visits;
      INSERT INTO teams VALUES (1, 'red'), (2, 'blue');
      INSERT INTO notes VALUES (1, 1, '${alice.sub}', 'a long cat'), (2, 1, '${bob.sub}', 'his cat')`),
  );

  test("a call follows another call's writes, under each user's policies", async () => {
    const [hers, his] = await Promise.all([app.connect(alice), app.connect(bob)]);
    const query = 'rpc/search?words=cat&select=id';
    const [herNotes, hisNotes] = [await hers.subscribe(query), await his.subscribe(query)];
    const count = await hers.subscribe('rpc/note_count');
    const teamIds = await hers.subscribe('rpc/team_ids');

    await app.server.rest('POST', 'rpc/write_note', { as: alice, body: { id: 3, body: 'cat' } });
    await herNotes.becomes([{ id: 3 }, { id: 1 }]);
    await count.becomes([2]);
    await teamIds.becomes([1, 1]);
    await his.sync();
    assert.deepEqual([hisNotes.rows, hisNotes.messages.length], [[{ id: 2 }], 1]);
    assert.deepEqual(herNotes.entries.map(({ key }) => key), ['3', '1']);

    for (const client of [hers, his])
      await (await client.subscribe('rpc/me')).becomes([client.claims.sub]);
  });

  test('what could write cannot be live', async () => {
    const client = await app.connect(alice);
    for (const [query, code, pattern] of [
      ['rpc/unmarked', 'unsupported', /unmarked is VOLATILE/],
      ['teams?select=lucky', 'unsupported', /lucky is VOLATILE/],
      ['rpc/write_note?id=1&body=', 'unsupported', /returns nothing/],
      ['rpc/sneaky', 'query_failed', /read-only/],
      ['rpc/search', 'unknown_function', /search\(\)/],
    ]) {
      const error = await client.refused(query);
      assert.equal(error.code, code, query);
      assert.match(error.message, pattern);
    }
  });

  test('writes are routed by policies and by arguments', captures, async () => {
    const client = await app.connect(alice);
    const found = await client.subscribe('rpc/search?words=cat&select=body,teams(name)');
    const ranking = await client.subscribe('rpc/ranking?of_game=1');
    const { server } = app;
    assert.equal(await server.readsCausedBy(`UPDATE notes SET body = 'cat' WHERE id = 2`), 0);
    assert.equal(await server.readsCausedBy('INSERT INTO scores VALUES (1, 2, 50)'), 0);

    const byDefault = await client.subscribe('rpc/ranking');
    await app.db.query(`INSERT INTO scores VALUES (2, 1, 10), (3, 1, 20), (4, 2, 60);
                        UPDATE teams SET name = 'green'`);
    await ranking.matches('SELECT * FROM ranking(1)');
    await byDefault.matches('SELECT * FROM ranking()');
    await found.becomes([{ body: 'a long cat', teams: { name: 'green' } }]);

    await app.db.query('UPDATE scores SET game = 3 WHERE id = 3; DELETE FROM notes');
    await ranking.becomes([{ place: 1, points: 10 }]);
    await found.becomes([]);
  });

  test('computed columns and relationships follow their own tables', captures, async () => {
    const client = await app.connect(alice);
    const loud = await client.subscribe('teams?select=loud&loud=neq.RED&order=loud');
    const teams = await client.subscribe('teams?select=id,size,latest(body)&order=size.desc');
    await app.db.query(`
      UPDATE teams SET name = 'amber' WHERE id = 1;
      INSERT INTO notes VALUES (3, 2, '${alice.sub}', 'old'), (4, 2, '${alice.sub}', 'new')`);
    await loud.becomes([{ loud: 'AMBER' }, { loud: 'BLUE' }]);
    await teams.becomes([
      { id: 2, size: 2, latest: { body: 'new' } },
      { id: 1, size: 1, latest: { body: 'a long cat' } },
    ]);
    assert.equal(await app.server.readsCausedBy(`UPDATE notes SET body = '' WHERE id = 2`), 0);
  });

  test('a table without a primary key is live, and takes every write', captures, async () => {
    const client = await app.connect(alice);
    const visits = await client.subscribe('visits?select=team_id,page');
    const teams = await client.subscribe('teams?select=visits(count)');
    const visit = { owner_id: alice.sub, team_id: 1, page: { n: 1 } };
    const rest = (method, query, body) => app.server.rest(method, query, { as: alice, body });
    assert.equal((await rest('POST', 'visits', [visit, visit])).status, 201);
    await app.db.query(`INSERT INTO visits VALUES ('${bob.sub}', 1, '{}')`);
    await visits.becomes(Array(2).fill({ team_id: 1, page: { n: 1 } }));

    await app.db.query(`UPDATE visits SET team_id = 2 WHERE ctid = '(0,1)'`);
    await teams.becomes(Array(2).fill({ visits: [{ count: 1 }] }));
    assert.equal((await rest('DELETE', 'visits?team_id=eq.1')).status, 204);
    await visits.becomes([{ team_id: 2, page: { n: 1 } }]);
  });

  if (app.mode !== 'trigger') return;

  test('tables that dynamic SQL reads are found and captured', async () => {
    const count = await (await app.connect(alice)).subscribe('rpc/dynamic');
    const triggers = `SELECT count(*)::int FROM pg_trigger WHERE tgrelid = 'found_out'::regclass`;
    await eventually(async () => assert.ok(await app.db.value(triggers)));
    await app.db.query('INSERT INTO found_out VALUES (1)');
    await count.becomes([1]);
  });

  test('a replaced function is followed, and a revoked one ends its calls', async () => {
    const count = await (await app.connect(alice)).subscribe('rpc/note_count');
    await app.db.query(`CREATE OR REPLACE FUNCTION note_count() RETURNS bigint STABLE
                        RETURN (SELECT count(*) FROM teams)`);
    await count.becomes([2]);
    await app.db.query(`INSERT INTO teams VALUES (3, '')`);
    await count.becomes([3]);
    await app.db.query('REVOKE EXECUTE ON FUNCTION note_count FROM PUBLIC');
    assert.equal((await count.failure()).code, 'permission_denied');
  });
});
