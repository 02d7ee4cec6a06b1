// `rowcast types`, checked by compiling an application against what it prints.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { ROOT, createDatabase, run, runRowcast, tempDir } from '../support/index.js';

const schema = `
  CREATE TYPE mood AS ENUM ('calm', 'it''s "odd"');
  CREATE DOMAIN moods AS mood[];
  CREATE DOMAIN amount AS numeric NOT NULL DEFAULT 0;
  CREATE TABLE users (id uuid PRIMARY KEY, name text NOT NULL, history moods, boss uuid REFERENCES users);
  CREATE TABLE secrets (id int PRIMARY KEY);
  CREATE TABLE posts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    author uuid NOT NULL REFERENCES users,
    secret int REFERENCES secrets,
    title text NOT NULL,
    size int GENERATED ALWAYS AS (length(title)) STORED,
    mood mood NOT NULL DEFAULT 'calm',
    price amount,
    tags text[] NOT NULL DEFAULT '{}',
    meta jsonb,
    "2 */ odd" boolean);
  CREATE VIEW titles WITH (security_barrier) AS SELECT id, title FROM posts;
  CREATE FUNCTION search(words text, most int DEFAULT 10) RETURNS SETOF posts STABLE
    LANGUAGE sql AS 'SELECT * FROM posts';
  CREATE FUNCTION tally() RETURNS TABLE (feeling mood, total bigint) STABLE
    LANGUAGE sql AS 'SELECT mood, count(*) FROM posts GROUP BY mood';
  CREATE FUNCTION twice(n int) RETURNS int LANGUAGE sql AS 'SELECT 2 * n';
  CREATE FUNCTION twice(word text) RETURNS text LANGUAGE sql AS 'SELECT word || word';
  CREATE FUNCTION shout(posts) RETURNS text STABLE LANGUAGE sql AS 'SELECT upper($1.title)';
  CREATE FUNCTION unlisted() RETURNS void LANGUAGE sql AS '';
  CREATE SCHEMA app;
  CREATE TABLE app."Größe" (at timestamptz PRIMARY KEY);
  GRANT USAGE ON SCHEMA app TO authenticated;
  GRANT ALL ON ALL TABLES IN SCHEMA public, app TO authenticated`;

const APPLICATION = `
  import { createClient } from '@supabase/supabase-js';
  import { createCollection } from '@tanstack/db';
  import { useQuery, QueryClient } from '@tanstack/react-query';
  import { Rowcast, paged, type Query } from 'rowcast';
  import { useLiveList, useLiveQuery } from 'rowcast/react';
  import { rowcastCollectionOptions } from 'rowcast/tanstack-db';
  import { liveQueries } from 'rowcast/tanstack-query';
  import type { Database, Json } from './database.js';

  type Equal<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
  declare function typeOf<A>(value: A): { is<B>(...proof: Equal<A, B> extends true ? [] : [never]): void };
  const db = createClient<Database>('', '');
  const rowcast = new Rowcast('');
  const rowOf = <Row>(query: Query<Row>) => useLiveQuery(rowcast, query).rows[0];
  type Mood = 'calm' | 'it\\'s "odd"';

  typeOf(rowOf(db.from('posts').select())).is<{
    id: number; author: string; secret: number | null; title: string; size: number | null; mood: Mood;
    price: number; tags: string[]; meta: Json; '2 */ odd': boolean | null;
  }>();
  typeOf(rowOf(db.from('posts').select('users(history)')).users.history).is<Mood[] | null>();
  typeOf(rowOf(db.from('users').select('posts(id)')).posts).is<{ id: number }[]>();
  typeOf(rowOf(db.from('titles').select('title'))).is<{ title: string | null }>();
  typeOf(rowOf(db.schema('app').from('Größe').select())).is<{ at: string }>();
  typeOf(null! as Database['public']['Enums']['mood']).is<Mood>();

  typeOf(rowOf(db.rpc('search', { words: '' }).select('id, users(name)')).users.name).is<string>();
  typeOf(rowOf(db.rpc('tally'))).is<{ feeling: Mood; total: number }>();
  typeOf(useLiveQuery(rowcast, db.rpc('twice', { n: 1 })).row!).is<number>();
  typeOf(useLiveQuery(rowcast, db.rpc('twice', { word: '' })).row!).is<string>();
  typeOf(rowOf(db.from('posts').select('shout')).shout!).is<string>();
  // @ts-expect-error: the words are missing
  db.rpc('search', { most: 1 });

  const names = () => db.from('users').select('name', { count: 'exact' });
  typeOf(useLiveQuery(rowcast, names().single()).row?.name).is<string | undefined>();
  typeOf(useLiveQuery(rowcast, names().maybeSingle()).row?.name).is<string | undefined>();
  typeOf(useLiveList(rowcast, paged(names(), 20)).rows[0].name).is<string>();
  typeOf(useQuery(liveQueries(rowcast, new QueryClient()).options(names())).data!.rows[0].name).is<string>();
  const users = createCollection(rowcastCollectionOptions({ rowcast, query: names(), getKey: (user) => user.name }));
  typeOf(users.toArray[0].name).is<string>();
  void rowcast.optimistic(names(), (rows) => [...rows, { name: '' }], () => db.from('users').insert({ id: '', name: '' }));

  db.from('posts').insert({ author: '', title: '' });
  db.from('posts').update({ mood: 'calm' });
  // @ts-expect-error: the title is missing
  db.from('posts').insert({ author: '' });
  // @ts-expect-error: the size is generated
  db.from('posts').update({ size: 1 });
  // @ts-expect-error: it is not listed
  db.from('secrets');`;

test('rowcast types prints what builders, hooks and adapters take their types from', async (t) => {
  const db = await createDatabase({ schema });
  t.after(() => db.close());
  const env = {
    DATABASE_URL: db.url,
    ROWCAST_TABLES: 'users, posts, titles, app."Größe"',
    ROWCAST_FUNCTIONS: 'search, tally, twice, shout',
  };
  const { code, stdout, stderr } = await runRowcast(['types'], { env });
  assert.equal(code, 0, stderr);
  assert.doesNotMatch(stdout, /secrets|unlisted/);

  const folder = tempDir();
  fs.symlinkSync(`${ROOT}/node_modules`, `${folder}/node_modules`);
  fs.writeFileSync(`${folder}/package.json`, '{"type": "module"}');
  fs.writeFileSync(`${folder}/database.ts`, stdout);
  fs.writeFileSync(`${folder}/application.ts`, APPLICATION);
  const options = ['--noEmit', '--strict', '--skipLibCheck', '--module', 'nodenext'];
  await run(`${ROOT}/node_modules/.bin/tsc`, [...options, 'application.ts'], { cwd: folder });

  const nothing = await runRowcast(['types'], {
    env: { DATABASE_URL: db.url, ROWCAST_TABLES: 'missing' },
  });
  assert.deepEqual([nothing.code, nothing.stdout], [2, '']);
  assert.match(nothing.stderr, /ROWCAST_TABLES/);
});
