// /live/v1's messages, as docs/protocol.md gives them.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import { test } from 'node:test';
import {
  ROOT,
  alice,
  bob,
  freePort,
  ownedTable,
  signToken,
  signingKey,
  startServer,
  until,
  withServer,
} from '../support/index.js';

const schema = `
  ${ownedTable('todos')}
  GRANT SELECT ON todos TO anon;
  INSERT INTO todos VALUES (1, '${alice.sub}', 'milk'), (2, '${bob.sub}', 'eggs')`;

const isError = (message) => message.type === 'error';

test('the table of error codes is the one in the source', () => {
  const source = fs.readFileSync(`${ROOT}/server/base/error.h`, 'utf8').replace(/\s*\\\n\s*/g, ' ');
  const codes = [...source.matchAll(/X\(\w+, "(\w+)", (\d+), (true|false), "(.*?)"\)/g)];
  const rows = codes.map(
    ([, name, status, retry, meaning]) =>
      `| \`${name}\` | ${status} | ${retry === 'true' ? 'yes' : 'no'} | ${meaning} |`,
  );
  const page = fs.readFileSync(`${ROOT}/docs/protocol.md`, 'utf8');
  assert.ok(rows.length > 20);
  assert.deepEqual(page.match(/^\| `\w+` \| \d+ \|.*$/gm), rows);
});

withServer('the live protocol', { schema }, (app) => {
  test('there is no greeting, and messages are handled in order', async () => {
    const client = await app.connect();
    client.send({ type: 'auth', token: signToken(alice), extra: [1e30] });
    client.send({ type: 'subscribe', id: 'a "é"\n', query: 'todos?select=body' });
    await client.request({ type: 'sync', id: '' }, (message) => message.type === 'synced');
    await client.request({ type: 'unsubscribe', id: 'a "é"\n' }, () => true);
    await client.request({ type: 'ping' }, () => true);
    const { key } = client.messages[1].rows[0];
    assert.deepEqual(client.messages, [
      { type: 'authenticated', role: 'authenticated' },
      { type: 'rows', id: 'a "é"\n', rows: [{ key, row: { body: 'milk' } }] },
      { type: 'synced', id: '' },
      { type: 'unsubscribed', id: 'a "é"\n' },
      { type: 'pong' },
    ]);
  });

  test('a malformed message gets an error, and the socket goes on', async () => {
    const client = await app.connect(alice);
    const todos = await client.subscribe('todos');
    const malformed = [
      '',
      '{"type":',
      '[]',
      'null',
      '{"type":"dance","id":"q1"}',
      '{"type":"subscribe","query":"todos"}',
      '{"type":"sync","id":7}',
      '{"type":"sync","id":"\\u0000"}',
      JSON.stringify({ type: 'sync', id: 'x'.repeat(5000) }),
    ];
    for (const text of malformed) {
      const { code, id } = await client.request(text, isError);
      assert.deepEqual([code, id], ['bad_message', undefined], text);
    }
    for (const binary of [true, false]) {
      client.socket.send(Buffer.from([0x22, 0xff, 0x22]), { binary });
      assert.equal((await client.received(isError, client.messages.length)).code, 'bad_message');
    }
    assert.equal((await client.refused('todos?%FF=eq.%C3')).code, 'bad_query');
    assert.equal((await client.refused(`todos?${'é'.repeat(900)}=eq.1`)).code, 'unknown_column');
    await client.sync();
    assert.equal(todos.error, null);
  });

  test('a subscribe without a query ends the subscription with that id', async () => {
    const client = await app.connect(alice);
    const todos = await client.subscribe('todos', 'a');
    client.send({ type: 'subscribe', id: 'a' });
    assert.equal((await todos.failure()).code, 'bad_message');
    const write = () => app.db.query(`UPDATE todos SET body = 'oat milk' WHERE id = 1`);
    assert.deepEqual(await client.messagesDuring(write), []);
  });

  test('a message may come in fragments, with pings between them', async () => {
    const client = await app.connect(alice);
    const text = JSON.stringify({ type: 'sync', id: 'é', padding: 'x'.repeat(100_000) });
    const bytes = Buffer.from(text);
    const inside = bytes.indexOf('é') + 1;
    client.socket.send(bytes.subarray(0, inside), { fin: false, binary: false });
    client.socket.ping();
    client.socket.send(bytes.subarray(inside), { fin: false, binary: false });
    client.socket.send('', { fin: true });
    await once(client.socket, 'pong');
    await client.received((message) => message.id === 'é');
  });

  test('results of every frame size arrive whole while the client pings', async () => {
    const client = await app.connect(alice);
    const pinging = setInterval(() => client.socket.ping(), 1);
    try {
      const todos = await client.subscribe('todos?select=body&id=eq.1');
      for (const size of [0, 40, 60, 65_400, 65_500, 300_000, 5_000_000]) {
        await app.db.query(`UPDATE todos SET body = repeat('x', $1) WHERE id = 1`, [size]);
        await todos.becomes([{ body: 'x'.repeat(size) }]);
      }
    } finally {
      clearInterval(pinging);
      await app.db.query(`UPDATE todos SET body = 'milk' WHERE id = 1`);
    }
  });

  test('a null, refused or malformed token takes the identity away', async () => {
    const wrong = ['"nonsense"', '""', '7', 'false', '[]', '{"sub":"a"}'];
    const codes = [
      ['null', 'unauthenticated'],
      ...wrong.map((token) => [token, 'invalid_token']),
      ...['"a\\u0000"', '"\\ud800"', '1e999'].map((token) => [token, 'bad_message']),
      ['['.repeat(200) + ']'.repeat(200), 'too_deep'],
    ];
    for (const [token, code] of codes) {
      const client = await app.connect(alice);
      const todos = await client.subscribe('todos');
      const answer = await client.request(` {"token":${token},"type":"auth"}`, isError);
      assert.equal(answer.code, code, token);
      assert.equal((await todos.failure()).code, 'unauthenticated');
      assert.equal((await client.refused('todos')).code, 'unauthenticated');
    }
  });

  test('data stops at exp, and a fresh token continues the subscriptions', async () => {
    const exp = Date.now() / 1000 + 1.5;
    const client = await app.connect({ ...alice, exp });
    const todos = await client.subscribe('todos?select=body&id=eq.1');
    const stamp = 'UPDATE todos SET body = extract(epoch FROM clock_timestamp()) WHERE id = 1';
    await until(async () => (await app.db.query(stamp)) && client.messages.some(isError));
    await app.db.query(stamp);
    await client.request({ type: 'ping' }, (message) => message.type === 'pong');
    assert.deepEqual(
      client.messages.slice(-2).map(({ code, type }) => code ?? type),
      ['token_expired', 'pong'],
    );
    assert.ok(!(Number(todos.rows[0].body) > exp));
    await client.auth(alice);
    await todos.matches('SELECT body FROM todos WHERE id = 1');
  });

  test('messages wait their turn behind a token whose key is being fetched', async (t) => {
    const key = signingKey('ES256', 'new');
    const requests = [];
    const provider = http.createServer((_, response) => requests.push(response));
    await once(provider.listen(0, '127.0.0.1'), 'listening');
    const server = await startServer(app.db, {
      ROWCAST_JWKS: `http://127.0.0.1:${provider.address().port}/keys`,
      ROWCAST_JWT_AUDIENCE: 'app',
    });
    t.after(() => server.stop().finally(() => provider.close()));
    const token = key.sign({ ...alice, aud: 'app' });

    const [client, leaver] = [await server.connect(), await server.connect()];
    leaver.send({ type: 'auth', token });
    client.send({ type: 'auth', token });
    const todos = client.start('todos?select=id');
    const rest = server.rest('GET', 'todos', { headers: { authorization: `Bearer ${token}` } });
    await until(() => requests.length);
    await server.metrics();
    leaver.close();
    assert.deepEqual(client.messages, []);
    const answer = (response) => response.end(JSON.stringify({ keys: [key.jwk] }));
    requests.forEach(answer);
    provider.on('request', (_, response) => answer(response));
    await todos.becomes([{ id: 1 }]);
    assert.equal(client.messages[0].type, 'authenticated');
    assert.equal((await rest).status, 200);
  });

  test('a client that only answers pings stays, and one that does not is dropped', async (t) => {
    const server = await startServer(app.db, { ROWCAST_PING_INTERVAL: '700ms' });
    t.after(() => server.stop());
    const [background, gone] = [await server.connect(alice), await server.connect(alice)];
    let pings = 0;
    background.socket.on('ping', () => pings++);
    await background.subscribe('todos');
    await gone.subscribe('todos');
    gone.socket.pause();
    await until(async () => pings >= 3 && (await server.metrics()).subscriptions === 1);
    await background.sync();
  });

  test('a server without its database listens, and says that it is not live', async (t) => {
    const env = { DATABASE_URL: `postgres://nobody@127.0.0.1:${await freePort()}/none` };
    const server = await startServer(app.db, env, { ready: false });
    t.after(() => server.stop());
    await server.logged(/listening on/);
    assert.equal((await fetch(`${server.url}/healthz`)).status, 200);
    assert.equal(await server.isReady(), false);
    const client = await server.connect();
    assert.equal((await client.received(({ type }) => type === 'status')).live, false);
  });
});

const open = { ROWCAST_ANON_ROLE: 'anon' };

withServer('anonymous access at application level', { schema, mode: 'off', env: open }, (app) => {
  test('each socket is told that other writers go unseen', async () => {
    const client = await app.connect();
    await client.sync();
    assert.deepEqual(client.messages[0], { type: 'status', live: true, capture: 'api' });
  });

  test('a socket is anonymous before a token, and after a null or refused one', async () => {
    const client = await app.connect();
    const todos = await client.subscribe('todos?select=id');
    assert.deepEqual(todos.rows, []);
    for (const token of [null, 'nonsense']) {
      await client.auth(alice);
      await todos.becomes([{ id: 1 }]);
      const answer = await client.auth(null, token);
      assert.equal(answer.role ?? answer.code, token ? 'invalid_token' : 'anon');
      await todos.becomes([]);
    }
  });
});
