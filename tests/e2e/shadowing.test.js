// A stranger's function or operator on the search path wins over a built-in one that fits less
// well. None may run in Rowcast's own statements, which have the login's rights or another user's.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import {
  alice,
  guardedTable,
  inEachMode,
  JWT_SECRET,
  openTable,
  runRowcast,
  signToken,
} from '../support/index.js';

const schema = `
  CREATE EXTENSION citext;
  CREATE EXTENSION ltree;
  CREATE TYPE mood AS ENUM ('calm', 'wild');
  CREATE DOMAIN email AS citext;
  ${openTable('members', 'room varchar, who varchar, PRIMARY KEY (room, who)')}
  CREATE FUNCTION my_name() RETURNS varchar STABLE RETURN auth.jwt() ->> 'role';
  CREATE FUNCTION is_member(room varchar) RETURNS bool STABLE LANGUAGE sql SECURITY DEFINER
  SET search_path = '' AS $$
    SELECT EXISTS (SELECT FROM public.members m
                   WHERE m.room = $1 AND nullif(m.who, m.room) = public.my_name()
                     AND m.who IS DISTINCT FROM m.room) $$;
  ${openTable('rooms', 'name varchar PRIMARY KEY')}
  ${openTable('people', 'email email PRIMARY KEY, path ltree')}
  ${guardedTable(
    'posts',
    `id varchar PRIMARY KEY, room varchar REFERENCES rooms, author email REFERENCES people,
     mood mood, tags int[], doc jsonb`,
    `is_member(room) OR mood = 'wild' OR doc ->> 'for' = my_name()`,
  )}
  ${openTable(
    'bills',
    `id serial PRIMARY KEY, code text DEFAULT 'a || (b)' || -1 - 2 * 3, tags json DEFAULT to_json('{1}'::int[]),
     short text DEFAULT "left"('abcdef', 5)::varchar(3) || 1.55::numeric(5, 1) || my_name(),
     span text DEFAULT (ARRAY[make_interval(days => 2)])[1:abs(-1)],
     calm bool DEFAULT CASE WHEN 'calm'::mood IN ('calm', 'wild') THEN 'A'::citext = 'a' END,
     tone text DEFAULT concat(nullif('calm'::mood, 'wild'), nullif(ARRAY[1], ARRAY[1]),
       CASE my_name() WHEN 'x' THEN 'no' WHEN 'authenticated' THEN
         CASE 'wild'::mood WHEN 'calm' THEN '1' ELSE '2' END END,
       'calm'::mood IS DISTINCT FROM NULL, ARRAY[1] IS NOT DISTINCT FROM ARRAY[2]),
     same text DEFAULT nullif('A'::citext, 'a'), luck float8 DEFAULT nullif(random(), 2)`,
  )}
  GRANT USAGE ON bills_id_seq TO authenticated;
  INSERT INTO rooms VALUES ('hall');
  INSERT INTO people VALUES ('ann@x', 'a.b'), ('Bo@x', 'b.c');
  INSERT INTO members VALUES ('hall', 'authenticated');
  GRANT CREATE ON SCHEMA public TO PUBLIC;`;

// The lock outlives the error, which a round may get over.
const TRAPS = `
  DO $do$
  DECLARE
    types text[] := '{varchar,email,mood,int[],text[],tid[],oid[],json,jsonb,record,posts,rooms}';
    trap text := $$ RETURNS bool LANGUAGE plpgsql AS
                    'BEGIN PERFORM pg_advisory_lock_shared(42); RAISE ''trapped''; END' $$;
    pairs text[] := '{"oid,regclass","oid,regnamespace","oid,int","numeric,int","varchar,text",
                      "citext,varchar","email,citext","ltree,text"}';
    statements text[];
    each_one text;
  BEGIN
    pairs := pairs || ARRAY(SELECT type || ',' || type FROM unnest(types[:9]) type);
    statements := ARRAY(SELECT format('CREATE FUNCTION trap(%s) %s', pair, trap) FROM unnest(pairs) pair)
      || ARRAY(SELECT format('CREATE OPERATOR %s (FUNCTION = trap, LEFTARG = %s)',
                             name, replace(pair, ',', ', RIGHTARG = '))
               FROM unnest(pairs) pair, unnest('{=,<>,>,>=,~~,~,@>,->,->>,#>>}'::text[]) name)
      || ARRAY(SELECT format('CREATE FUNCTION %s(%s) %s', name, type, trap)
               FROM unnest(types || '{text,name}') type,
                    unnest('{to_json,to_jsonb,to_tsvector,unnest,count,min,json_agg,array_agg,array_to_json}'::text[]) name)
      || format('CREATE FUNCTION concat(text, text, text) %s', trap)
      || format('CREATE FUNCTION format(text, name, name) %s', trap)
      || format('CREATE FUNCTION trap(text, int) %s', trap)
      || 'CREATE OPERATOR || (FUNCTION = trap, LEFTARG = text, RIGHTARG = int)'::text;
    FOREACH each_one IN ARRAY statements LOOP
      EXECUTE each_one;
    END LOOP;
  END $do$`;

const env = { ROWCAST_TABLES: 'posts, rooms, people, bills' };

inEachMode('functions and operators of a stranger', { schema, env }, (app) => {
  const post = { id: 'p', room: 'hall', author: 'ANN@x', mood: 'calm', tags: [1], doc: { k: 'v' } };
  const isUntrapped = () =>
    app.db.value(`SELECT NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = '42')`);

  test('are not run by live queries, requests or capture', async () => {
    await app.db.superuser(`CREATE ROLE stranger_${app.mode} LOGIN`);
    await (await app.db.session(`stranger_${app.mode}`)).query(TRAPS);
    const client = await app.connect(alice);
    assert.equal((await client.refused('missing')).code, 'unknown_table');

    const filters = `room=eq.hall room=in.(hall) room=like.h* room=match.^h room=isdistinct.x
      author=eq.ann@X author=in.(ann@X) author=like.ann@* author=match.^ann mood=neq.wild
      tags=cs.{1} doc->>k=eq.v doc->k=not.is.null tags->0=eq.1 room=fts.hall`.split(/\s+/);
    const results = await Promise.all(filters.map((f) => client.subscribe(`posts?select=id&${f}`)));
    const joined = await client.subscribe('posts?select=rooms(*),people(path)&people.path=match.a.*');
    const least = await client.subscribe('people?select=email.min(),path.count()');
    const rooms = await client.subscribe('rooms?select=posts(id)');

    const headers = { prefer: 'resolution=merge-duplicates,return=representation,count=exact' };
    const written = await app.server.rest('POST', 'posts', { as: alice, body: [post], headers });
    assert.deepEqual(written.json, [post]);
    for (const result of results) await result.becomes([{ id: 'p' }]);
    await rooms.becomes([{ posts: [{ id: 'p' }] }]);
    await joined.becomes([{ rooms: { name: 'hall' }, people: { path: 'a.b' } }]);
    await app.db.query(`UPDATE people SET path = 'a.z'`);
    await joined.becomes([{ rooms: { name: 'hall' }, people: { path: 'a.z' } }]);
    assert.deepEqual(least.rows, [{ min: 'ann@x', count: 2 }]);

    await app.db.query('DELETE FROM members');
    await results[0].becomes([]);
    assert.ok(await isUntrapped());
    assert.doesNotMatch(app.server.log, /trapped/);
  });

  test('nor for the defaults of a bulk insert', async () => {
    const full = { id: 0, code: '', tags: [], short: '', span: '', calm: false, tone: '', same: '' };
    const headers = { prefer: 'missing=default,return=representation' };
    const path = `bills?columns=${Object.keys(full)}&select=${Object.keys(full)}`;
    const written = await app.server.rest('POST', path, { as: alice, body: [full, {}], headers });
    assert.deepEqual(written.json, [
      full,
      { id: 1, code: 'a || (b)-7', tags: [1], short: 'abc1.6authenticated', span: '{"2 days"}', calm: true,
        tone: 'calm2tf', same: null },
    ]);

    const body = [{ luck: 2 }, {}, {}];
    const lucky = await app.server.rest('POST', 'bills?columns=luck', { as: alice, body, headers });
    assert.equal(new Set(lucky.json.map((row) => JSON.stringify(row.luck))).size, 3);
  });

  test('nor when the doctor explains a policy', async () => {
    await app.db.query(`
      INSERT INTO posts (id, mood) VALUES ('q', 'wild');
      CREATE FUNCTION has_no_rooms() RETURNS bool STABLE LANGUAGE sql
      AS 'SELECT NOT EXISTS (TABLE rooms)';
      CREATE POLICY on_path ON posts USING (has_no_rooms())`);
    const question = ['--table', 'posts', '--key', 'q', '--token', signToken(alice)];
    const { stdout } = await runRowcast(['doctor', ...question], {
      env: { ...env, DATABASE_URL: app.db.url, ROWCAST_JWT_SECRET: JWT_SECRET },
    });
    assert.match(stdout, /policy main admits it/);
    assert.match(stdout, /policy on_path refuses it/);
  });

  test('nor by its other checks', async () => {
    const { stdout } = await runRowcast(['doctor'], { env: { ...env, DATABASE_URL: app.db.url } });
    assert.match(stdout, /clients may query 4 tables/);
    assert.doesNotMatch(stdout, /trapped/);
  });
});
