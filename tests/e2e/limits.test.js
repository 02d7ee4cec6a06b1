// Each limit, and clients in numbers. See docs/limits.md.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { afterEach, test } from 'node:test';
import WebSocket from 'ws';
import {
  alice,
  guardedTable,
  openTable,
  ownedTable,
  signToken,
  startServer,
  until,
  user,
  withServer,
} from '../support/index.js';

const MB = 2 ** 20;
const MEMORY_CAP_MB = 128; // with the sanitizers' share
const schema = `
  ${ownedTable('todos')}
  ${openTable('pages', 'id int PRIMARY KEY, body text')}
  INSERT INTO pages VALUES (1, ''), (2, '');
  CREATE TABLE members (user_id uuid, team int, PRIMARY KEY (user_id, team));
  GRANT SELECT ON members TO authenticated;
  ${guardedTable(
    'docs',
    'id int PRIMARY KEY, team int',
    'team IN (SELECT team FROM members WHERE user_id = auth.uid())',
  )}`;
const ROWCAST_TABLES = 'todos, pages, docs';

const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));
const isError = (message) => message.type === 'error';
const errorCount = async (server, code) =>
  Object.entries(await server.metrics()).find(([name]) => name.includes(`"${code}"`))?.[1] ?? 0;

async function assertRefused(client, code, closeCode) {
  await until(() => client.closed, `the socket to close over ${code}`);
  assert.deepEqual(client.closed, { code: closeCode, reason: code });
  assert.equal(client.messages.at(-1).code, code);
  assert.ok((await errorCount(client.server, code)) > 0);
}

/** A client that has subscribed to a page and reads no further. */
async function stalledOn(server, id) {
  const client = await server.connect(alice);
  await client.subscribe(`pages?id=eq.${id}`);
  client.socket.pause();
  return client;
}

/** Rewrites a page with `size` bytes, and waits until `watched` shows it. */
async function rewrite(db, watched, size) {
  const body = String(Math.random()).padEnd(size);
  await db.query('UPDATE pages SET body = $1 WHERE id = 1', [body]);
  await watched.becomes([{ id: 1, body }]);
}

/**
 * A suite whose server must stay under a cap on memory, well below what the tests throw at it.
 * Every wait has the harness's cap on time.
 */
function withCappedServer(name, setup, define) {
  const env = { ...setup.env, ASAN_OPTIONS: 'quarantine_size_mb=4' };
  withServer(name, { ...setup, env }, (app) => {
    afterEach(() => {
      const peakMb = app.server.memoryKb().peak / 1024;
      assert.ok(peakMb < MEMORY_CAP_MB, `the server took ${peakMb} MB`);
    });
    define(app);
  });
}

const tight = {
  ROWCAST_TABLES,
  ROWCAST_MAX_MESSAGE_BYTES: '10KB',
  ROWCAST_MAX_SUBSCRIPTIONS: '3',
  ROWCAST_MAX_CONNECTIONS: '110',
  ROWCAST_MAX_MESSAGE_RATE: '50',
  ROWCAST_MAX_SOCKET_QUEUE_BYTES: '1MB',
  ROWCAST_MAX_TOTAL_QUEUE_BYTES: '24MB',
  ROWCAST_AUTH_TIMEOUT: '1s',
};

withCappedServer('tight limits', { schema, env: tight }, (app) => {
  test('message size, whole or in fragments', async () => {
    const client = await app.connect(alice);
    await client.request('{"type":"ping"}'.padEnd(10_240), ({ type }) => type === 'pong');
    client.send('{"type":"ping"}'.padEnd(10_241));
    await assertRefused(client, 'message_too_large', 1009);

    const endless = await app.connect(alice);
    times(11, () => endless.socket.send(' '.repeat(1000), { fin: false }));
    await assertRefused(endless, 'message_too_large', 1009);

    const huge = await app.connect(alice);
    huge.socket.send(Buffer.alloc(MEMORY_CAP_MB * MB), { binary: false });
    await assertRefused(huge, 'message_too_large', 1009);
  });

  test('nesting', async () => {
    const client = await app.connect(alice);
    const nested = (depth) => `{"type":"ping","x":${'['.repeat(depth)}"[[["${']'.repeat(depth)}}`;
    assert.equal((await client.request(nested(31), () => true)).type, 'pong');
    assert.equal((await client.request(nested(32), isError)).code, 'too_deep');
    const query = `todos?or=(${'or('.repeat(2000)}id.eq.1${')'.repeat(2001)}`;
    assert.equal((await client.refused(query)).code, 'too_deep');
    assert.equal(await errorCount(app.server, 'too_deep'), 2);
  });

  test('subscriptions per socket', async () => {
    const client = await app.connect(alice);
    const [first] = await Promise.all(times(3, (i) => client.subscribe('todos', `${i}`)));
    assert.equal((await client.refused('todos')).code, 'too_many_subscriptions');
    assert.equal(await errorCount(app.server, 'too_many_subscriptions'), 1);
    await client.subscribe('pages', '1');
    await first.unsubscribe();
    await client.subscribe('todos');
  });

  test('time without an identity, which refused tokens do not extend', async () => {
    const [silent, trying, known] = await Promise.all([
      app.connect(),
      app.connect(),
      app.connect(alice),
    ]);
    await until(() => trying.closed ?? trying.send({ type: 'auth', token: 'nonsense' }));
    await assertRefused(silent, 'auth_timeout', 1008);
    await assertRefused(trying, 'auth_timeout', 1008);
    await known.sync();
  });

  test('a burst is slowed, a flood is refused, and others are served meanwhile', async () => {
    const [burst, flood, calm] = await Promise.all([user(1001), user(1002), alice].map((as) => app.connect(as)));
    times(250, (i) => burst.send({ type: 'sync', id: `${i}` }));
    times(20_000, () => flood.send({ type: 'ping' }));
    await calm.subscribe('todos');
    assert.equal(flood.closed, null);
    await burst.received(({ id }) => id === '249');
    assert.deepEqual(
      burst.messages.slice(1).map(({ id }) => id),
      times(250, String),
    );
    await assertRefused(flood, 'rate_limited', 1008);
    assert.ok(flood.messages.length < 2000);
    await burst.sync();
  });

  test("one user's sockets have one rate between them", async () => {
    const [quiet, ...sockets] = await Promise.all(times(11, () => app.connect(user(1003))));
    // Each alone would be within its burst.
    for (const socket of sockets) times(150, () => socket.send({ type: 'ping' }));
    await assertRefused(await until(() => sockets.find(({ closed }) => closed)), 'rate_limited', 1008);
    assert.ok(sockets.flatMap(({ messages }) => messages).length < 1000);
    await quiet.sync();
    for (const socket of sockets) socket.close();
  });

  test('connections', async () => {
    await until(async () => (await app.server.metrics()).connections === 0);
    const clients = await Promise.all(times(110, () => app.connect(alice)));
    const extra = new WebSocket(`${app.server.wsUrl}/live/v1`);
    const [, response] = await once(extra, 'unexpected-response');
    assert.equal(response.statusCode, 503);
    assert.match(String(await response.toArray()), /too_many_connections/);
    assert.equal(await errorCount(app.server, 'too_many_connections'), 1);
    assert.ok(await app.server.isReady());
    clients[0].close();
    await until(() => app.connect(alice));
  });

  test('bytes queued for one socket', async () => {
    const stalled = await stalledOn(app.server, 1);
    const watched = await (await app.connect(alice)).subscribe('pages?id=eq.1');
    await until(async () => {
      await rewrite(app.db, watched, 200_000);
      return errorCount(app.server, 'too_slow');
    });
    stalled.socket.resume();
    await assertRefused(stalled, 'too_slow', 1013);
    assert.equal(stalled.messages.at(-1).retry, true);
  });

  test('100 clients never read: the total stays bounded, and a reader is spared', async () => {
    await app.db.query(`UPDATE pages SET body = ''`);
    await Promise.all(times(100, () => stalledOn(app.server, 1)));
    const watched = await (await app.connect(alice)).subscribe('pages?id=eq.1');
    const before = await errorCount(app.server, 'too_slow');
    await until(async () => {
      await rewrite(app.db, watched, 100_000);
      assert.ok((await app.server.metrics()).queued_bytes <= 24 * MB);
      return (await errorCount(app.server, 'too_slow')) >= before + 100;
    });
    await rewrite(app.db, watched, 0);
    app.server.closeClients();
    await until(async () => (await app.server.metrics()).queued_bytes === 0);
  });
});

const results = {
  schema: `
    ${openTable('many', 'id int PRIMARY KEY')}
    INSERT INTO many SELECT generate_series(1, 50000);
    ${openTable('pages', 'id int PRIMARY KEY, body text')}
    INSERT INTO pages SELECT generate_series(1, 1000), repeat('x', 300000);
    ${guardedTable('slow', 'id int PRIMARY KEY', 'pg_sleep(60) IS NOT NULL')}
    INSERT INTO slow VALUES (1)`,
  env: {
    ROWCAST_TABLES: 'many, pages, slow',
    ROWCAST_MAX_ROWS: '2000',
    ROWCAST_MAX_RESULT_BYTES: '1MB',
    ROWCAST_MAX_TOTAL_RESULT_BYTES: '4MB',
    ROWCAST_MAX_BODY_BYTES: '1MB',
    ROWCAST_QUERY_TIMEOUT: '2s',
  },
};

withCappedServer('limits on results', results, (app) => {
  /** Over a socket and over REST. */
  async function assertOverLimit(query, code) {
    const before = await errorCount(app.server, code);
    const client = await app.connect(alice);
    const [live, rest] = await Promise.all([
      client.refused(query),
      app.server.rest('GET', query, { as: alice }),
    ]);
    assert.equal(live.code, code);
    assert.ok(rest.status >= 400, rest.text);
    assert.equal(await errorCount(app.server, code), before + 2);
  }

  test('rows, at first or later', async () => {
    await assertOverLimit('many', 'too_many_rows');
    const full = await (await app.connect(alice)).subscribe('many?id=lte.2000');
    assert.equal(full.rows.length, 2000);
    await app.db.query('INSERT INTO many VALUES (0)');
    assert.equal((await full.failure()).code, 'too_many_rows');
  });

  test('bytes, at first or later', async () => {
    await assertOverLimit('pages', 'result_too_large');
    const full = await (await app.connect(alice)).subscribe('pages?id=lte.3');
    await app.db.query('INSERT INTO pages SELECT 0, body FROM pages WHERE id = 1');
    assert.equal((await full.failure()).code, 'result_too_large');
  });

  test('query time', () => assertOverLimit('slow', 'query_timeout'));

  test('a body', async () => {
    const body = ' '.repeat(MEMORY_CAP_MB * MB);
    const { json } = await app.server.rest('POST', 'many', { as: alice, body });
    assert.equal(json.code, 'message_too_large');
    assert.equal(await errorCount(app.server, 'message_too_large'), 1);
  });

  test('all results together: the socket that holds most loses them', async () => {
    const heldBytes = async () => (await app.server.metrics()).result_bytes;
    const [light, heavy] = await Promise.all([app.connect(alice), app.connect(alice)]);
    const small = await light.subscribe('many?id=lt.0');
    const large = [];
    while (!large[0]?.error) {
      assert.ok((await heldBytes()) <= 4 * MB && large.length < 100);
      large.push(heavy.start(`many?id=gt.${large.length}&limit=2000`));
      await heavy.sync();
    }
    assert.ok(large.length > 10);
    for (const subscription of large) {
      const { code, retry } = await subscription.failure();
      assert.deepEqual([code, retry], ['server_full', true]);
    }
    assert.equal(await errorCount(app.server, 'server_full'), large.length);

    await app.db.query('INSERT INTO many VALUES (-1)');
    await small.becomes([{ id: -1 }]);
    await heavy.subscribe('many?limit=2000');
    app.server.closeClients();
    await until(async () => (await heldBytes()) === 0);
  });
});

withServer('default limits', { schema, env: { ROWCAST_TABLES } }, (app) => {
  const descriptors = (server) => fs.readdirSync(`/proc/${server.pid}/fd`).length;

  test('hundreds of subscribes and thousands of syncs fit in one burst', async () => {
    const client = await app.connect(alice);
    const subscriptions = times(500, (i) => client.start(`todos?id=eq.${i}`));
    times(5000, (i) => client.send({ type: 'sync', id: `sync ${i}` }));
    await client.sync();
    assert.ok(subscriptions.every(({ rows }) => rows));
    assert.equal(client.messages.filter(({ type }) => type === 'synced').length, 5001);
  });

  test('the text of a socket’s queries is bounded', async () => {
    const client = await app.connect(alice);
    const query = `todos?body=eq.${'x'.repeat(1_000_000)}`;
    const subscriptions = times(17, () => client.start(query));
    assert.equal((await subscriptions.at(-1).failure()).code, 'too_many_subscriptions');
    await subscriptions.at(-2).becomes([]);
  });

  test('clients that connect at once share the pool', async () => {
    const backends = `SELECT count(*)::int FROM pg_stat_activity
                      WHERE datname = current_database() AND application_name LIKE 'rowcast%'`;
    const subscribe = async (n) => (await app.connect(user(n))).subscribe('todos');
    await Promise.all(times(500, subscribe));
    const count = await app.db.value(backends);
    assert.ok(count > 0 && count <= 20, `${count} connections`);
  });

  test('connect, subscribe and reset leave nothing behind', async () => {
    const settled = async () => {
      const { subscriptions, views, queued_bytes: queued } = await app.server.metrics();
      return subscriptions + views + queued === 0;
    };
    await until(settled);
    const before = descriptors(app.server);
    const cycle = async (n) => {
      const socket = new WebSocket(`${app.server.wsUrl}/live/v1`).on('error', () => {});
      const [[{ socket: tcp }]] = await Promise.all([
        once(socket, 'upgrade'),
        once(socket, 'open'),
      ]);
      socket.send(JSON.stringify({ type: 'auth', token: signToken(user(n)) }));
      socket.send(JSON.stringify({ type: 'subscribe', id: 'a', query: 'todos' }));
      if (n % 2) await once(socket, 'message');
      tcp.resetAndDestroy();
    };
    for (let batch = 0; batch < 20; batch++) await Promise.all(times(50, cycle));
    await until(async () => (await settled()) && descriptors(app.server) <= before + 2);
  });

  test('a user belongs to 20,000 teams', async () => {
    await app.db.query('INSERT INTO members SELECT $1, generate_series(1, 20000)', [alice.sub]);
    const docs = await (await app.connect(alice)).subscribe('docs?select=id');
    await app.db.query('INSERT INTO docs VALUES (1, 20001), (2, 19999)');
    await docs.becomes([{ id: 2 }]);
    await app.db.query('UPDATE members SET team = 20001 WHERE team = 19999');
    await docs.becomes([{ id: 1 }]);
  });

  test('with few descriptors, connections are shed and the database stays in reach', async (t) => {
    const wrapper = ['prlimit', '--nofile=200:200'];
    const server = await startServer(app.db, { ROWCAST_TABLES }, { wrapper });
    t.after(() => server.stop());
    assert.match(server.log, /limit of 200 open files/);
    const client = await server.connect(alice);
    const crowd = times(300, () => net.connect(server.port, '127.0.0.1').on('error', () => {}));
    await until(async () => (await errorCount(server, 'too_many_connections')) > 100);
    await client.subscribe('todos');

    const adminPort = Number(new URL(server.adminUrl).port);
    crowd.push(...times(100, () => net.connect(adminPort, '127.0.0.1').on('error', () => {})));
    await server.logged(/have to wait: Too many open files/);
    for (const socket of crowd) socket.destroy();
    await until(() => server.connect(alice));
  });
});
