// The client library's results, against the real server.
import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import { PostgrestClient } from '@supabase/postgrest-js';
import { paged, readSnapshot } from 'rowcast';
import {
  alice,
  bob,
  eventually,
  keepDoing,
  signToken,
  until,
  withServer,
} from '../support/index.js';
import { follow, libraryClients, supabaseFor } from '../support/library.js';

const schema = `
  CREATE TABLE todos (id int PRIMARY KEY, owner uuid DEFAULT '${alice.sub}', title text, rank int);
  ALTER TABLE todos ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON todos USING (owner = auth.uid());
  CREATE TABLE tags (id int PRIMARY KEY, todo_id int REFERENCES todos ON DELETE CASCADE, name text);
  CREATE TABLE amounts (id bigint PRIMARY KEY, exact numeric, ratio float8, extra jsonb);
  CREATE TABLE checking AS SELECT 1 AS id, 100 AS balance;
  CREATE TABLE savings AS SELECT 1 AS id, 0 AS balance;
  ALTER TABLE checking ADD PRIMARY KEY (id);
  ALTER TABLE savings ADD PRIMARY KEY (id);
  CREATE FUNCTION ranked(least_rank int) RETURNS SETOF todos STABLE
    LANGUAGE sql AS 'SELECT * FROM todos WHERE rank >= coalesce(least_rank, 0) ORDER BY id';
  CREATE FUNCTION total() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT sum(rank) FROM todos';
  CREATE SCHEMA app;
  CREATE TABLE app."Größe" AS SELECT 1 AS id;
  ALTER TABLE app."Größe" ADD PRIMARY KEY (id);
  GRANT USAGE ON SCHEMA app TO authenticated;
  GRANT ALL ON ALL TABLES IN SCHEMA public, app TO authenticated`;

const env = {
  ROWCAST_TABLES: 'todos, tags, amounts, checking, savings, app."Größe"',
  ROWCAST_FUNCTIONS: 'ranked, total',
};

withServer('the client library', { schema, env }, (app) => {
  const open = libraryClients();
  const connect = (claims = alice) => open(app.server.url, { token: signToken(claims) });
  const insert = (values) => app.db.query(`INSERT INTO todos (id, title, rank) ${values}`);
  beforeEach(() => app.db.query('DELETE FROM todos'));

  test('rows follow writes, and unchanged rows stay the same objects', async () => {
    await insert(`VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3)`);
    const client = connect();
    const todos = follow(client, 'todos?select=id,title&order=rank');
    assert.deepEqual(todos.now, { rows: [], status: 'connecting', error: null });
    const { rows: before } = await todos.becomes('live');

    await app.db.query(`UPDATE todos SET rank = 9 WHERE id = 1;
                        UPDATE todos SET title = 'B' WHERE id = 2`);
    const { rows } = await todos.becomes('live', [{ id: 2, title: 'B' }, before[2], before[0]]);
    assert.equal(rows[1], before[2]);
    assert.equal(rows[2], before[0]);
    assert.equal(before[1].title, 'b');
    assert.equal(client.result('todos?select=id,title&order=rank'), todos.now);
  });

  test('a result at the row limit follows a large change', async () => {
    await insert(`SELECT n, 'row ' || n, n FROM generate_series(1, 10000) n`);
    const query = 'SELECT * FROM todos ORDER BY rank, id';
    const todos = follow(connect(), 'todos?order=rank');
    const { rows: before } = await todos.becomes('live');
    await app.db.query(`UPDATE todos SET rank = 10000 - rank WHERE id % 3 = 0;
                        DELETE FROM todos WHERE id % 7 = 0`);
    await until(() => todos.now.rows !== before);
    assert.deepEqual(todos.now.rows, await app.db.selectAs(alice, query));
    assert.ok(todos.now.rows.every((row) => row.id % 3 === 0 || row === before[row.id - 1]));
  });

  test("a socket's results change together", async () => {
    const client = connect();
    const accounts = ['checking', 'savings'];
    await Promise.all(accounts.map((account) => follow(client, account).becomes('live')));
    const totals = [];
    const balance = (account) => client.result(account).rows[0].balance;
    for (const account of accounts)
      client.subscribe(account, () => totals.push(balance('checking') + balance('savings')));
    for (let n = 0; n < 50; n++)
      await app.db.query(`UPDATE checking SET balance = balance - 1;
                          UPDATE savings SET balance = balance + 1`);
    await client.sync();
    assert.equal(balance('savings'), 50);
    assert.deepEqual([...new Set(totals)], [100]);
  });

  test('equal queries share a subscription until the last listener leaves', async () => {
    const client = connect();
    const builder = supabaseFor(app.server, alice).from('todos').select().limit(5).in('id', [1, 2]);
    const first = follow(client, 'todos?id=in.(1,2)&limit=5');
    await first.becomes('live');
    const second = follow(client, builder);
    assert.equal(second.now, first.now);

    first.unsubscribe();
    await insert(`VALUES (1, 'a', 1)`);
    await client.sync();
    assert.deepEqual([first.now.rows.length, second.now.rows.length], [0, 1]);
    assert.deepEqual([client.sent('subscribe').length, client.sent('unsubscribe').length], [1, 0]);
    second.unsubscribe();
    await until(() => client.sent('unsubscribe').length === 1);
  });

  test('a builder gives live what it gives when awaited', async () => {
    const awkward = 'a+b & c=d, (50%) "é"?#';
    await app.db.query(`INSERT INTO todos (id, title) VALUES (1, $1), (2, 'b')`, [awkward]);
    await app.db.query(`INSERT INTO tags VALUES (1, 1, 'x'), (2, 1, 'y')`);
    const postgrest = new PostgrestClient(`${app.server.url}/rest/v1`, {
      headers: { authorization: `Bearer ${signToken(alice)}` },
    });
    const client = connect();
    for (const db of [postgrest, supabaseFor(app.server, alice)]) {
      for (const builder of [
        db.from('todos').select('id, name:title').eq('title', awkward),
        db
          .from('todos')
          .select()
          .or('id.eq.1,id.eq.2')
          .order('id', { ascending: false })
          .range(1, 1),
        db.from('todos').select('id, tags!inner(name)').limit(1, { referencedTable: 'tags' }),
        db.from('todos').select('count()'),
        db.schema('app').from('Größe').select(),
      ]) {
        const { data } = await builder.throwOnError();
        assert.equal(data.length, 1);
        await follow(client, builder).becomes('live', data);
      }
    }
  });

  test('single() and maybeSingle() follow one row, and fail while there is not one', async () => {
    const client = connect();
    const titled = () => supabaseFor(app.server, alice).from('todos').select('id').eq('title', 'a');
    const [single, maybe] = [titled().single(), titled().maybeSingle()].map((q) =>
      follow(client, q),
    );
    const shown = () => [single, maybe].map(({ now }) => now.error?.code ?? now.row);
    await client.sync();
    assert.deepEqual(shown(), ['not_one_row', null]);

    for (const [sql, expected] of [
      [`INSERT INTO todos (id, title) VALUES (1, 'a')`, { id: 1 }],
      [`INSERT INTO todos (id, title) VALUES (2, 'a')`, 'not_one_row'],
      ['DELETE FROM todos WHERE id = 1', { id: 2 }],
    ]) {
      await app.db.query(sql);
      await client.sync();
      assert.deepEqual(shown(), [expected, expected]);
    }
    assert.equal(client.sent('subscribe').length, 1);
  });

  test('a count is live, and is what the builder gives when awaited', async () => {
    await insert(`SELECT n, 'row', n % 3 FROM generate_series(1, 9) n`);
    await app.db.query(
      `INSERT INTO tags SELECT n, n / 2, 'tag' || n % 2 FROM generate_series(2, 8) n`,
    );
    const client = connect();
    const db = supabaseFor(app.server, alice);
    const select = (columns, head) => db.from('todos').select(columns, { count: 'exact', head });
    const builders = [
      select('*'),
      select('*', true).gt('rank', 0),
      select('id').order('rank').range(1, 2),
      select('id, tags(count)').order('id').limit(2),
      select('id, t:tags!inner(name, todos(id))')
        .eq('t.name', 'tag1')
        .order('name', { referencedTable: 't' })
        .limit(2),
      select('rank, count()'),
      select('rank, id.sum()').limit(2),
      db.rpc('ranked', { least_rank: null }, { count: 'exact' }).gt('id', 1).limit(2),
      db.rpc('ranked', { least_rank: 1 }, { count: 'exact', head: true }),
      select('id, tags()').is('tags', null).limit(2),
      db
        .from('tags')
        .select('name, ...todos!inner(rank)', { count: 'exact' })
        .eq('todos.rank', 1)
        .limit(1),
    ];
    const followed = builders.map((builder) => follow(client, builder));
    for (const sql of ['SELECT', 'DELETE FROM todos WHERE id IN (1, 9)']) {
      await app.db.query(sql);
      await client.sync();
      for (const [at, builder] of builders.entries()) {
        const { data, count } = await builder.throwOnError();
        const { row, ...now } = followed[at].now;
        assert.deepEqual(now, {
          rows: data ?? [],
          count,
          status: 'live',
          error: null,
        });
      }
    }
  });

  test("a call's row is the value that it returns", async () => {
    const total = follow(connect(), supabaseFor(app.server, alice).rpc('total'));
    assert.equal((await total.becomes('live')).row, null);
    await insert(`VALUES (1, 'a', 2), (2, 'b', 3)`);
    await until(() => total.now.row === 5);
  });

  test('a paged list never blanks, doubles or skips a row while others write', async () => {
    await insert(`SELECT n, 'row', n % 7 FROM generate_series(1, 100) n`);
    const client = connect();
    const query = paged('todos?select=id,rank&order=rank.desc', 20);
    const list = follow(client, query);
    await list.becomes('live');
    for (let step = 1; list.now.hasMore; step++) {
      client.loadMore(query);
      client.loadMore(query);
      await app.db.query('UPDATE todos SET rank = (rank + 3) % 7 WHERE id % 9 = $1', [step]);
      await client.sync();
      const sql = `SELECT id, rank FROM todos ORDER BY rank DESC, id LIMIT ${20 + 20 * step}`;
      assert.deepEqual(list.now.rows, await app.db.selectAs(alice, sql));
    }
    assert.equal(list.now.rows.length, 100);
    assert.deepEqual(list.statuses, ['connecting', 'live']);
    for (const { rows } of list.history.slice(1))
      assert.ok(rows.length >= 20 && new Set(rows.map(({ id }) => id)).size === rows.length);
    assert.equal(client.sent('subscribe').length - client.sent('unsubscribe').length, 1);
  });

  test('an optimistic write neither flickers nor shows twice', async () => {
    const client = connect();
    const db = supabaseFor(app.server, alice);
    const todos = follow(client, 'todos?select=title');
    const other = follow(client, 'todos?select=id');
    await client.sync();
    const shown = () => todos.history.slice(2).map(({ rows }) => rows.map((r) => r.title).join(''));

    // Each write is answered only after its row has come over the socket.
    const add = (id, title) =>
      client.optimistic(
        'todos?select=title',
        (rows) => [...rows, { title }],
        async () => {
          const answer = await db.from('todos').insert({ id, title });
          await until(() => other.now.rows.some((row) => row.id === id));
          return answer;
        },
      );
    const writes = [add(1, 'a'), add(2, 'b')];
    assert.equal(todos.now.pending, true);
    await Promise.all(writes);
    assert.deepEqual([...new Set(shown())], ['a', 'ab']);
    assert.equal(todos.now.pending, undefined);

    assert.equal((await add(1, 'x')).error.code, '23505');
    assert.deepEqual(shown().slice(-2), ['abx', 'ab']);
    const failing = client.optimistic(
      'todos?select=title',
      () => [],
      async () => assert.fail('offline'),
    );
    await assert.rejects(failing, /offline/);
    assert.deepEqual(shown().slice(-2), ['', 'ab']);
  });

  test("a guess does not outlive its user, nor keep others' writes out for ever", async () => {
    await insert(`VALUES (1, 'a', 0)`);
    const client = connect();
    const query = 'todos?select=title,rank';
    const todos = follow(client, query);
    await todos.becomes('live');
    let clicks = 0;
    const click = () =>
      client.optimistic(
        query,
        ([row]) => [{ ...row, rank: row.rank + 1 }],
        () => app.db.query('UPDATE todos SET rank = rank + 1'),
      );
    const stop = keepDoing(3, () => (clicks++, click()));
    await app.db.query(`UPDATE todos SET title = 'b'`);
    await eventually(() =>
      assert.deepEqual([todos.now.rows[0].title, todos.now.pending], ['b', true]),
    );
    await stop();
    const ranks = todos.history.slice(1).map(({ rows }) => rows[0].rank);
    assert.deepEqual([...new Set(ranks)], [...Array(clicks + 1).keys()]);
    assert.deepEqual(
      ranks,
      [...ranks].sort((a, b) => a - b),
    );

    const last = click();
    client.setToken(signToken(bob));
    assert.deepEqual(todos.now.rows, []);
    await last;
    await todos.becomes('live', []);
  });

  test('a result that a hanging write holds back becomes stale', async (t) => {
    const client = connect();
    const todos = follow(client, 'todos');
    await todos.becomes('live');
    let answer;
    const write = client.optimistic(
      'todos',
      () => ['guess'],
      () => new Promise((resolve) => (answer = resolve)),
    );
    const now = Date.now;
    t.mock.method(Date, 'now', () => now() + 3000);
    await todos.becomes('stale', ['guess']);
    answer();
    await write;
    assert.deepEqual(todos.now, { rows: [], status: 'live', error: null });
  });

  test('a snapshot shows at once, but never to another user', async () => {
    await insert(`VALUES (1, 'a', 1)`);
    const query = 'todos?select=id';
    const initial = JSON.parse(JSON.stringify(await connect().preload(query, 'checking')));
    const stale = { rows: [{ id: 1 }], status: 'stale', error: null };
    assert.deepEqual(readSnapshot(initial, query), stale);
    await assert.rejects(connect().preload(query, 'nothing'), { code: 'unknown_table' });

    const own = follow(connect(), query, { initial });
    assert.deepEqual(own.now, stale);
    assert.equal((await own.becomes('live')).rows, own.history[0].rows);

    const client = connect(bob);
    const foreign = follow(client, query, { initial });
    await client.refreshToken();
    assert.deepEqual(foreign.now.rows, []);
    foreign.unsubscribe();
    await client.sync();
    assert.deepEqual(follow(client, query, { initial }).now.rows, []);
  });

  test('a builder that cannot be live is refused by name', () => {
    const db = supabaseFor(app.server, alice);
    const todos = () => db.from('todos');
    for (const [builder, message] of [
      [todos().delete().eq('id', 1).select(), /a write/],
      [todos().select().csv(), /csv/],
      [todos().select('*', { head: true }), /head/],
      [{ data: [] }, /string or a query builder/],
      [undefined, /string or a query builder/],
    ]) {
      assert.throws(() => follow(connect(), builder), { name: 'RowcastError', message });
    }
  });

  test('numbers are never rounded, in first rows or in patches', async () => {
    const long = '1234567890123456789012345678901234567890.5';
    const add = (id) =>
      app.db.query(`INSERT INTO amounts VALUES (${id}, ${long}, 0.1::float8 + 0.2,
                    '{"big": [${id}], "price": 12.30, "text": ": ${id}"}')`);
    const row = (id) => ({
      id,
      exact: long,
      ratio: 0.1 + 0.2,
      extra: { big: [id], price: 12.3, text: `: ${id}` },
    });
    await add('9007199254740992');
    const amounts = follow(connect(), 'amounts');
    await amounts.becomes('live', [row('9007199254740992')]);
    await add('9007199254740993');
    await amounts.becomes('live', [row('9007199254740992'), row('9007199254740993')]);
  });

  test('after sync() the results hold the write', async () => {
    const client = connect();
    const db = supabaseFor(app.server, alice);
    const todos = follow(client, 'todos');
    for (let id = 1; id <= 20; id++) {
      if (id % 2) await db.from('todos').insert({ id }).throwOnError();
      else await insert(`VALUES (${id}, 'a', 1)`);
      await client.sync();
      assert.equal(todos.now.rows.length, id);
    }
  });

  test('a refused query gets its error, and the others go on', async () => {
    const client = connect();
    const [bad, good] = [follow(client, 'todos?titel=eq.1'), follow(client, 'todos')];
    const { error } = await bad.becomes('error', []);
    assert.equal(error.code, 'unknown_column');
    assert.match(error.hint, /title/);
    await good.becomes('live');
  });

  test('switching user or signing out drops the rows at once', async () => {
    await app.db.query(`INSERT INTO todos (id, owner) VALUES (1, $1), (2, $2)`, [
      alice.sub,
      bob.sub,
    ]);
    const client = connect();
    const todos = follow(client, 'todos?select=id');
    await todos.becomes('live', [{ id: 1 }]);

    client.setToken(signToken(bob));
    assert.deepEqual(todos.now, { rows: [], status: 'connecting', error: null });
    await todos.becomes('live', [{ id: 2 }]);

    client.setToken(null);
    assert.deepEqual(todos.now.rows, []);
    assert.equal((await todos.becomes('error', [])).error.code, 'unauthenticated');
    await assert.rejects(client.sync(), { code: 'unauthenticated' });

    let current = alice;
    client.setToken(async () => signToken(current));
    await todos.becomes('live', [{ id: 1 }]);
    current = bob;
    await client.refreshToken();
    assert.deepEqual(todos.now.rows, []);
    await todos.becomes('live', [{ id: 2 }]);
  });

  test('close() rejects a waiting sync, and the client can start again', async () => {
    const client = connect();
    const waiting = client.sync();
    client.close();
    await assert.rejects(waiting, { code: 'closed' });
    await follow(client, 'todos').becomes('live', []);
  });
});
