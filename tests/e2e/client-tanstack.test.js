// The entry points for TanStack DB and TanStack Query, with the real packages and the real server.
import assert from 'node:assert/strict';
import { webcrypto } from 'node:crypto';
import { beforeEach, test } from 'node:test';
import { createCollection, createLiveQueryCollection, eq } from '@tanstack/db';
import { QueryClient, QueryObserver, dehydrate, hydrate } from '@tanstack/query-core';
import { rowcastCollectionOptions } from 'rowcast/tanstack-db';
import { liveQueries } from 'rowcast/tanstack-query';
import { alice, bob, eventually, signToken, until, withServer } from '../support/index.js';
import { libraryClients, supabaseFor } from '../support/library.js';

// TanStack DB needs this global, which Node 18 lacks.
globalThis.crypto ??= webcrypto;

const schema = `
  CREATE TABLE todos (id int PRIMARY KEY, owner uuid DEFAULT '${alice.sub}', title text, done bool DEFAULT false);
  ALTER TABLE todos ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON todos USING (owner = auth.uid());
  GRANT ALL ON todos TO authenticated`;

withServer('TanStack', { schema }, (app) => {
  const open = libraryClients();
  const connect = () => open(app.server.url, { token: signToken(alice) });
  const titles = (rows) => rows?.map(({ title }) => title).join('');
  beforeEach(() =>
    app.db.query(`DELETE FROM todos;
                  INSERT INTO todos (id, title) VALUES (1, 'a'), (2, 'b');
                  INSERT INTO todos VALUES (9, '${bob.sub}', 'z')`),
  );

  test("a collection follows the database, its own writes and the client's user", async (t) => {
    const rowcast = connect();
    const table = () => supabaseFor(app.server, alice).from('todos');
    const todos = createCollection(
      rowcastCollectionOptions({
        rowcast,
        query: table().select('id, title, done'),
        getKey: (todo) => todo.id,
        onInsert: ({ transaction }) =>
          table().insert(transaction.mutations[0].changes).throwOnError(),
      }),
    );
    const open = createLiveQueryCollection((q) =>
      q
        .from({ todos })
        .where((row) => eq(row.todos.done, false))
        .orderBy((row) => row.todos.id),
    );
    t.after(async () => (await open.cleanup(), todos.cleanup()));
    const shows = (text) => eventually(() => assert.equal(titles(open.toArray), text));
    await open.preload();
    assert.equal(titles(open.toArray), 'ab');

    await app.db.query(`UPDATE todos SET title = 'B' WHERE id = 2; DELETE FROM todos WHERE id = 1`);
    await shows('B');

    const seen = new Set();
    open.subscribeChanges(() => seen.add(titles(open.toArray)));
    await todos.insert({ id: 3, title: 'c', done: false }).isPersisted.promise;
    assert.equal(titles(todos.utils.result().rows), 'Bc');
    assert.deepEqual([...seen], ['Bc']);
    await assert.rejects(todos.insert({ id: 9, title: 'x', done: false }).isPersisted.promise);
    await shows('Bc');

    rowcast.setToken(null);
    assert.equal(titles(open.toArray), '');
    await until(() => todos.utils.result().status === 'error');
    rowcast.setToken(signToken(bob));
    await shows('z');
  });

  test('a collection whose query is refused fails its preload', async () => {
    const options = { rowcast: connect(), query: 'todos?select=nope', getKey: ({ id }) => id };
    const todos = createCollection(rowcastCollectionOptions(options));
    await assert.rejects(todos.preload(), { code: 'unknown_column' });
    await todos.cleanup();
  });

  function cacheFor(t, rowcast) {
    const queryClient = new QueryClient();
    const live = liveQueries(rowcast, queryClient);
    t.after(() => (live.close(), queryClient.clear()));
    const observe = (query, options) => {
      const observer = new QueryObserver(queryClient, { ...live.options(query), ...options });
      const stop = observer.subscribe(() => {});
      const now = () => observer.getCurrentResult();
      const shows = (...expected) =>
        eventually(() =>
          assert.deepEqual([now().data?.status, titles(now().data?.rows)], expected),
        );
      return { observer, stop, now, shows };
    };
    return { queryClient, live, observe };
  }

  test('a query is live while it is observed, and no user sees the last one', async (t) => {
    const rowcast = connect();
    const { queryClient, live, observe } = cacheFor(t, rowcast);
    const [all, first] = [observe('todos'), observe('todos?limit=1')];
    const disabled = observe('todos?limit=2', { enabled: false });
    await all.shows('live', 'ab');
    await app.db.query(`UPDATE todos SET title = 'A' WHERE id = 1`);
    await all.shows('live', 'Ab');
    await first.shows('live', 'A');
    assert.equal(rowcast.sent('subscribe').length, 2);
    disabled.observer.setOptions(live.options('todos?limit=2'));
    await disabled.shows('live', 'Ab');

    const cachedFirst = () => queryClient.getQueryData(live.options('todos?limit=1').queryKey);
    first.stop();
    await until(() => rowcast.sent('unsubscribe').length === 1);
    assert.equal(cachedFirst().status, 'stale');

    rowcast.setToken(null);
    assert.deepEqual([all.now().data, cachedFirst()], [undefined, undefined]);
    await until(() => all.now().error?.code === 'unauthenticated');
    rowcast.setToken(signToken(bob));
    await all.shows('live', 'z');
    assert.equal(all.now().error, null);
  });

  test('a query that a server prefetched shows at once, and then goes live', async (t) => {
    const server = cacheFor(t, connect());
    await server.queryClient.prefetchQuery(server.live.options('todos'));
    const state = JSON.parse(JSON.stringify(dehydrate(server.queryClient)));
    await app.db.query('DELETE FROM todos WHERE id = 1');

    const browser = cacheFor(t, connect());
    hydrate(browser.queryClient, state);
    const todos = browser.observe('todos');
    assert.deepEqual([todos.now().data.status, titles(todos.now().data.rows)], ['stale', 'ab']);
    await todos.shows('live', 'b');
  });
});
