// Resuming, compression and patches of single columns.
import assert from 'node:assert/strict';
import { beforeEach, test } from 'node:test';
import {
  alice,
  bob,
  eventually,
  inEachMode,
  signToken,
  startProxy,
  startServer,
  until,
} from '../support/index.js';
import { follow, libraryClients } from '../support/library.js';

const schema = `
  CREATE TABLE notes (id int PRIMARY KEY, owner uuid DEFAULT '${alice.sub}', rank int,
                      price numeric, body text, extra jsonb);
  ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON notes USING (owner = auth.uid());
  CREATE VIEW bodies WITH (security_barrier) AS SELECT rank % 2 AS parity, left(body, 90) || rank / 2 AS body FROM notes;
  GRANT SELECT ON notes, bodies TO authenticated`;
const env = { ROWCAST_TABLES: 'notes, bodies' };

const QUERY = 'notes?order=rank';
const SQL = 'SELECT * FROM notes ORDER BY rank, id';
const WIDE = `repeat('wide "é", ', 5000)`;

// Capture has no part in any of this, so one mode will do.
inEachMode('sending less', { schema, env, modes: ['trigger'] }, (app) => {
  const open = libraryClients();
  beforeEach(() =>
    app.db.query(`DELETE FROM notes;
                  INSERT INTO notes (id, rank, price, body, extra)
                  SELECT n, n, 12.30, 'note é😀 ' || n, '{"big": [9007199254740993]}'
                  FROM generate_series(1, 200) n`),
  );

  const subscribe = async (options, { as = alice, query = QUERY, server = app.server } = {}) =>
    (await server.connect(as)).subscribe(query, 'a', options);
  const types = (subscription) => subscription.messages.map(({ type }) => type);
  const withSecondServer = async (t, settings) => {
    const server = await startServer(app.db, { ...env, ...settings });
    t.after(() => server.stop());
    return server;
  };

  test('another instance has nothing to send, for tables, views and aggregates', async (t) => {
    const server = await withSecondServer(t);
    for (const query of [
      QUERY,
      'bodies',
      'notes?select=count()',
      'notes?select=price,rank.sum()',
    ]) {
      const first = await subscribe({}, { query });
      const second = await subscribe({ held: first.held }, { query, server });
      assert.deepEqual(second.messages, [{ type: 'resumed', id: 'a' }]);
    }
  });

  test('changed, moved, lost and new rows are the whole answer, and patches follow', async () => {
    const { held } = await subscribe({});
    await app.db.query(`UPDATE notes SET body = 'edited' WHERE id = 5;
                        UPDATE notes SET owner = '${bob.sub}' WHERE id = 7;
                        UPDATE notes SET rank = 0 WHERE id = 200;
                        INSERT INTO notes (id, rank) VALUES (201, 100)`);
    const resumed = await subscribe({ held });
    await resumed.matches(SQL);
    assert.deepEqual(types(resumed), ['differs', 'resumed']);
    const { drop, put } = resumed.messages[1];
    assert.deepEqual(
      [drop, put.map(({ key }) => key)],
      [
        [4, 6, 199],
        ['200', '5', '201'],
      ],
    );

    await app.db.query('DELETE FROM notes WHERE id = 1');
    await resumed.matches(SQL);
  });

  test('the digests cover the order', async () => {
    const query = 'notes?select=id,body,extra&order=rank';
    const { held } = await subscribe({}, { query });
    await app.db.query('UPDATE notes SET rank = 999 WHERE id = 1');
    const resumed = await subscribe({ held }, { query });
    await resumed.matches('SELECT id, body, extra FROM notes ORDER BY rank');
    assert.equal(resumed.messages.at(-1).put.length, 1);
  });

  test("the true digests of another user's rows get the same answer as false ones", async () => {
    const { held } = await subscribe({});
    await app.db.query(`UPDATE notes SET owner = '${bob.sub}' WHERE id > 150`);
    const answers = [];
    for (const text of [undefined, '{"guess":1}']) {
      const guesses = held.map((row) => ({ ...row, text: text ?? row.text }));
      const resumed = await subscribe({ held: guesses }, { as: bob });
      await resumed.matches(SQL);
      answers.push(resumed.messages);
    }
    assert.deepEqual(answers[0], answers[1]);
  });

  test('many who each hold another row of a large result share its whole rows', async () => {
    await app.db.query(`UPDATE notes SET body = repeat(md5(id::text), 160)`);
    const { held } = await subscribe({});
    const client = await app.connect(alice);

    // The lock makes them all wait for one read.
    const session = await app.db.session();
    await session.query('BEGIN; LOCK notes');
    const crowd = held.slice(0, 40).map((row, n) => client.subscribe(QUERY, `n${n}`, { held: [row], compress: true }));
    await client.request({ type: 'ping' }, ({ type }) => type === 'pong');
    await session.query('COMMIT');

    const answers = (await Promise.all(crowd)).map((each) => types(each).at(-1));
    assert.ok(answers.filter((type) => type === 'rows').length >= 16, `${answers}`);
    await (await crowd.at(-1)).matches(SQL);
  });

  test('a malformed resume is refused, and one over a limit gets the whole result', async (t) => {
    const client = await app.connect(alice);
    const digest = 'A'.repeat(24);
    for (const resume of [
      'x',
      {},
      { digest: 'short', count: 1 },
      { digest },
      { digest, count: -1 },
      { digest, rows: 'odd' },
      { digest, rows: [] },
    ]) {
      const answer = await client.request(
        { type: 'subscribe', id: 'bad', query: QUERY, resume },
        ({ id }) => id === 'bad',
      );
      assert.equal(answer.code, 'bad_message', JSON.stringify(resume));
    }

    const { held } = await subscribe({});
    await app.db.query('DELETE FROM notes WHERE id > 100');
    const server = await withSecondServer(t, {
      ROWCAST_MAX_ROWS: '150',
      ROWCAST_MAX_MESSAGE_BYTES: '3000',
    });
    for (const options of [{ held, byRows: true }, { held: held.slice(0, 140) }])
      assert.deepEqual(types(await subscribe(options, { server })), ['rows']);
  });

  test('each subscriber of one view gets the forms that it asked for, and no others', async () => {
    await app.db.query(`UPDATE notes SET body = ${WIDE} WHERE id = 1`);
    const all = [];
    for (const options of [
      undefined,
      { compress: true },
      { columns: true },
      { compress: true, columns: true },
    ]) {
      const client = await app.connect(alice);
      const binary = [];
      client.socket.on('message', (_, isBinary) => binary.push(isBinary));
      all.push({ binary, subscription: await client.subscribe(QUERY, 'a', options) });
    }
    await eventually(async () => assert.equal((await app.server.metrics()).views, 1));

    await app.db.query('UPDATE notes SET price = 1.50 WHERE id = 1');
    for (const { subscription } of all) await subscription.matches(SQL);
    assert.deepEqual(
      all.map(({ binary, subscription }) => [
        ...binary,
        Object.keys(subscription.messages[1].put[0]).at(-1),
      ]),
      [
        [false, false, 'row'],
        [true, true, 'row'],
        [false, false, 'set'],
        [true, false, 'set'],
      ],
    );
    assert.ok(
      all[3].subscription.client.raw.includes('[{"key":"1","index":0,"set":{"price":1.50}}]'),
    );
  });

  test('a wide row comes whole when its columns are others, or share a name', async (t) => {
    await app.db.query(`UPDATE notes SET body = ${WIDE} WHERE id = 1`);
    const notes = await subscribe({ columns: true });
    const twice = await subscribe(
      { columns: true },
      { query: 'notes?select=a:rank,a:id,price,body&id=eq.1' },
    );
    await app.db.query('UPDATE notes SET rank = -1, price = 0 WHERE id = 1');
    await twice.client.sync();
    assert.deepEqual([twice.rows[0].a, twice.rows[0].price], [1, 0]);

    await app.db.query('ALTER TABLE notes RENAME extra TO other');
    t.after(() => app.db.query('ALTER TABLE notes RENAME other TO extra'));
    await notes.matches(SQL);
  });

  test('the library resumes from rows that it has patched by columns', async (t) => {
    await app.db.query(`UPDATE notes SET body = ${WIDE} WHERE id = 1`);
    const proxy = await startProxy(app.server.port);
    t.after(() => proxy.close());
    const client = open(`http://127.0.0.1:${proxy.port}`, { token: signToken(alice) });
    const notes = follow(client, QUERY);
    const { rows: before } = await notes.becomes('live');
    const received = async (action) => {
      const from = client.received.length;
      await action();
      await client.sync();
      return client.received
        .slice(from)
        .filter((message) => message.id && message.type !== 'synced');
    };
    const reconnectAfter = (sql) =>
      received(async () => {
        proxy.refuse();
        await until(() => notes.now.status === 'stale');
        await app.db.query(sql);
        proxy.resume();
      });

    const [patch] = await received(() =>
      app.db.query('UPDATE notes SET price = 7.10, rank = 500 WHERE id = 1'),
    );
    assert.deepEqual(patch.put[0].set, { rank: 500, price: 7.1 });
    assert.deepEqual(notes.now.rows.at(-1), { ...before[0], rank: 500, price: 7.1 });
    assert.equal(notes.now.rows.at(-1).extra, before[0].extra);

    const { rows } = notes.now;
    assert.deepEqual((await reconnectAfter('SELECT')).map(Object.keys), [['type', 'id']]);
    assert.equal(notes.now.rows, rows);

    const { drop, put } = (await reconnectAfter(`UPDATE notes SET body = '' WHERE id = 2`)).at(-1);
    assert.deepEqual([drop, put.length, notes.now.status], [[0], 1, 'live']);
    assert.deepEqual(notes.now.rows, [{ ...rows[0], body: '' }, ...rows.slice(1)]);
  });
});
