// The real supabase-js, given only an address and a key.
import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import { createClient } from '@supabase/supabase-js';
import WebSocket from 'ws';
import { alice, guardedTable, openTable, signToken, withServer } from '../support/index.js';

const schema = `
  ${openTable('lists', 'id int PRIMARY KEY, name text')}
  ${guardedTable(
    'todos',
    `id serial PRIMARY KEY, list_id int REFERENCES lists, title text UNIQUE, tags text[], meta jsonb,
     done boolean DEFAULT false, owner_id uuid DEFAULT auth.uid()`,
    'owner_id = auth.uid()',
  )}
  GRANT USAGE ON todos_id_seq TO authenticated;
  CREATE SCHEMA shop;
  GRANT USAGE ON SCHEMA shop TO authenticated;
  ${openTable('shop.todos', 'sku text PRIMARY KEY')}`;

const env = { ROWCAST_TABLES: 'lists, todos, shop.todos', ROWCAST_ANON_ROLE: 'anon' };

withServer("supabase-js's from()", { schema, env }, (app) => {
  let supabase;
  const todos = () => supabase.from('todos');
  const titles = async (request) => (await request.throwOnError()).data.map((row) => row.title);

  beforeEach(async () => {
    supabase = createClient(app.server.url, signToken({ role: 'anon' }), {
      accessToken: async () => signToken(alice),
      realtime: { transport: WebSocket },
    });
    await app.db.query(`
      TRUNCATE lists, todos RESTART IDENTITY;
      INSERT INTO lists VALUES (1, 'home'), (2, 'work');
      INSERT INTO todos (list_id, title, tags, meta, done, owner_id) VALUES
        (1, 'milk', '{shop}', '{"n": 1}', true, '${alice.sub}'),
        (1, 'eggs, six (large)', '{shop,farm}', '{"n": 2}', false, '${alice.sub}'),
        (2, 'report', NULL, NULL, false, '${alice.sub}'),
        (2, 'not hers', NULL, NULL, false, NULL)`);
  });

  test('filters and modifiers', async () => {
    const eggs = 'eggs, six (large)';
    const cases = [
      [(q) => q.match({ done: false, list_id: 1 }), [eggs]],
      [(q) => q.in('title', [eggs, 'milk']).order('title'), [eggs, 'milk']],
      [(q) => q.not('tags', 'is', null).neq('title', 'milk'), [eggs]],
      [(q) => q.ilike('title', '%SIX (%'), [eggs]],
      [(q) => q.likeAnyOf('title', ['m%', 'r%']), ['milk', 'report']],
      [(q) => q.contains('tags', ['farm', 'shop']).contains('meta', { n: 2 }), [eggs]],
      [(q) => q.eq('meta->>n', 1), ['milk']],
      [(q) => q.or('done.is.true,list_id.gt.1'), ['milk', 'report']],
      [(q) => q.textSearch('title', 'egg', { type: 'websearch', config: 'english' }), [eggs]],
      [(q) => q.order('done').order('id', { ascending: false }).range(1, 2), [eggs, 'milk']],
    ];
    for (const [refine, expected] of cases)
      assert.deepEqual(await titles(refine(todos().select('title'))), expected, `${refine}`);
  });

  test('embeddings', async () => {
    const { data } = await supabase
      .from('lists')
      .select(`name, open:todos!inner ( title ), all:todos ( count )`)
      .eq('open.done', false)
      .order('title', { referencedTable: 'open' })
      .limit(1, { referencedTable: 'open' })
      .order('name', { ascending: false });
    assert.deepEqual(data, [
      { name: 'work', open: [{ title: 'report' }], all: [{ count: 1 }] },
      { name: 'home', open: [{ title: 'eggs, six (large)' }], all: [{ count: 2 }] },
    ]);
  });

  test('single, maybeSingle and counts', async () => {
    assert.deepEqual((await todos().select('id').eq('id', 1).single()).data, { id: 1 });
    assert.equal((await todos().select().eq('id', 4).single()).error.code, 'PGRST116');
    const none = await todos().select().eq('id', 4).maybeSingle();
    assert.deepEqual([none.data, none.error], [null, null]);
    const head = await todos().select('*', { count: 'exact', head: true });
    assert.deepEqual([head.data, head.count], [null, 3]);
    const page = await todos().select('id', { count: 'estimated' }).limit(1);
    assert.deepEqual([page.data, page.count], [[{ id: 1 }], 3]);
  });

  test('insert, upsert, update and delete', async () => {
    const quiet = await todos().insert({ title: 'a' });
    assert.deepEqual([quiet.status, quiet.data, quiet.error], [201, null, null]);
    const rows = [{ title: 'b', done: true }, { title: 'c' }];
    const added = await todos().insert(rows, { defaultToNull: false }).select('done');
    assert.deepEqual(added.data, [{ done: true }, { done: false }]);

    const merged = await todos()
      .upsert({ title: 'milk', done: false }, { onConflict: 'title' })
      .select('id, done, lists(name)')
      .single();
    assert.deepEqual(merged.data, { id: 1, done: false, lists: { name: 'home' } });
    const ignored = todos().upsert([{ id: 1, title: 'x' }], { ignoreDuplicates: true });
    assert.deepEqual(await titles(ignored.select()), []);

    const updated = await todos().update({ done: true }, { count: 'exact' }).eq('list_id', 2);
    assert.deepEqual([updated.status, updated.count], [204, 1]);
    const removed = todos().delete().is('done', true).select().order('title');
    assert.deepEqual(await titles(removed), ['b', 'report']);
  });

  test('schemas and errors', async () => {
    const shop = supabase.schema('shop');
    await shop.from('todos').insert({ sku: 's' }).throwOnError();
    assert.deepEqual((await shop.from('todos').select()).data, [{ sku: 's' }]);

    assert.equal((await todos().insert({ title: 'milk' })).error.code, '23505');
    assert.match((await todos().delete()).error.message, /requires a WHERE clause/);
    assert.match((await supabase.rpc('anything')).error.hint, /ROWCAST_FUNCTIONS/);
  });
});
