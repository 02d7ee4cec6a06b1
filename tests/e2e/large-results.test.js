// Large results are made on a thread, sent in fragments, and paced while others have work.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, bob, guardedTable, openTable, until, withServer } from '../support/index.js';

const schema = `
  ${openTable('pages', 'id int PRIMARY KEY, title text, body text')}
  ${openTable('ticks', 'id int PRIMARY KEY, count int')}
  ${guardedTable('costly', 'id int PRIMARY KEY', '(SELECT pg_sleep(0.15) IS NOT NULL)')}
  INSERT INTO costly VALUES (1), (2), (3), (4);
  INSERT INTO pages SELECT n, md5(n::text), repeat('é🙂', 100) FROM generate_series(1, 2000) n;
  INSERT INTO ticks VALUES (1, 0)`;
const env = { ROWCAST_TABLES: 'pages, ticks, costly', ROWCAST_MAX_SOCKET_QUEUE_BYTES: '16MB' };

withServer('large results', { schema, env }, (app) => {
  /** Runs `work` while `sql` is written again and again. */
  async function whileWriting(sql, work) {
    let done = false;
    const write = async () => {
      while (!done) await app.db.query(sql);
    };
    const [result] = await Promise.all([work().finally(() => (done = true)), write()]);
    return result;
  }

  test('those who join and leave during reloads get the right rows', async () => {
    const query = 'pages?order=title&offset=1';
    const stayers = await whileWriting(
      `UPDATE pages SET title = md5(title) WHERE id = (SELECT 1 + floor(random() * 2000))`,
      async () => {
        const joined = [];
        for (let i = 0; i < 4; i++) {
          const leaver = await app.connect(bob);
          leaver.start(`${query}&id=gt.${i}`);
          joined.push(await (await app.connect(alice)).subscribe(query));
          leaver.close();
        }
        return joined;
      },
    );
    for (const stayer of stayers)
      await stayer.matches('SELECT * FROM pages ORDER BY title OFFSET 1');
  });

  test('a socket that is over its share still gets everything, and so do the others', async () => {
    const ticks = await (await app.connect(bob)).subscribe('ticks');
    const greedy = await app.connect(alice);
    const pages = await whileWriting('UPDATE ticks SET count = count + 1', async () => {
      const all = Array.from({ length: 10 }, (_, i) => greedy.start(`pages?id=gt.${i}`));
      await greedy.sync();
      return all;
    });
    pages.forEach(({ rows }, i) => assert.equal(rows.length, 2000 - i));
    await ticks.matches('SELECT * FROM ticks');
  });

  test('first reads that rest do not hold up what a socket shows, and sync waits for them', async () => {
    await (await app.connect(bob)).subscribe('ticks');
    const client = await app.connect(alice);
    const ticks = await client.subscribe('ticks?id=eq.1');
    // A view is still the socket's own if it subscribes twice.
    const wanted = [1, 1, 2, 2, 3, 3, 4, 4];
    const costly = await whileWriting('UPDATE ticks SET count = count + 1', async () => {
      const all = wanted.map((id) => client.start(`costly?id=eq.${id}`));
      await client.sync();
      return all;
    });
    assert.deepEqual(
      costly.flatMap(({ rows }) => rows),
      wanted.map((id) => ({ id })),
    );
    const ids = client.messages.map(({ id }) => id);
    const between = client.messages.slice(ids.indexOf(costly[0].id), ids.indexOf(costly.at(-1).id));
    assert.ok(between.some(({ id, more }) => id === ticks.id && !more));
  });

  test('a socket that stalls in the middle of a message is told why by the close frame', async () => {
    const stalled = await app.connect(alice);
    stalled.socket.pause();
    stalled.start('pages?select=a:body,b:body,c:body,d:body,e:body,f:body,g:body,h:body');
    await until(async () => (await app.server.metrics()).queued_bytes > 9e6);
    await app.db.query(`UPDATE pages SET body = body || '.'`);
    await until(async () => (await app.server.metrics()).queued_bytes < 1e6);
    stalled.socket.resume();
    await until(() => stalled.closed);
    assert.deepEqual(stalled.closed, { code: 1013, reason: 'too_slow' });
    assert.equal(stalled.messages.at(-1).type, 'authenticated');
  });
});
