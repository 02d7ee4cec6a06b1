// The client library's pure parts, and orders of events that only a scripted server can force.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { afterEach, beforeEach, describe, test } from 'node:test';
import { deflateSync } from 'node:zlib';
import { PostgrestClient } from '@supabase/postgrest-js';
import { Rowcast, joinRoom } from 'rowcast';
import { WebSocketServer } from 'ws';
import { Backoff } from '../../client/dist/backoff.js';
import { parseExactly, partsAt, replaceMembers } from '../../client/dist/json.js';
import { specOf } from '../../client/dist/query.js';
import { Rows } from '../../client/dist/rows.js';
import { sha256 } from '../../client/dist/sha256.js';
import { renewalTime, userOf } from '../../client/dist/token.js';
import { alice, bob, signToken, until } from '../support/index.js';
import { follow, libraryClients } from '../support/library.js';

describe('numbers', () => {
  test('those that survive stay numbers', () => {
    const texts =
      '0 -0.5 12.30 9007199254740991 -9007199254740991 0.30000000000000004 1e+300 5e-324 ' +
      '1.7976931348623157e+308 2.5000000000000000 0.0000000000000000 0.000000000000000001';
    for (const text of texts.split(' ')) assert.deepEqual(parseExactly(`[${text}]`), [+text]);
  });

  test('the others become their digits, wherever they stand', () => {
    const texts =
      '9007199254740992 -9007199254740993 0.30000000000000001 9007199254740993.0 1e400 ' +
      '1E-400 1.5e-323000 0.1234567890123456789e5 1234567890123456789012345678901234567890';
    for (const n of texts.split(' ')) {
      const json = `{"a":${n},"b": [${n},${n},\n${n}]}`;
      assert.deepEqual(parseExactly(json), { a: n, b: [n, n, n] });
      assert.equal(parseExactly(n), n);
    }
  });

  test('digits inside strings are left alone', () => {
    const big = '12345678901234567890';
    for (const text of [`x:${big}`, `":${big},"`, `\\`, `\\":${big}`, `\\\\, ${big} \\`]) {
      const quoted = JSON.stringify(text);
      const json = `{${quoted}:[${quoted},${big},${quoted},${big}]}`;
      assert.deepEqual(parseExactly(json), { [text]: [text, big, text, big] });
    }
  });
});

describe('texts', () => {
  test('SHA-256 agrees with OpenSSL at every length around a block', () => {
    for (let length = 0; length < 200; length++) {
      const text = 'aé\0😀'.repeat(length % 3) + 'x'.repeat(length);
      assert.equal(sha256(text), createHash('sha256').update(text).digest('base64'));
    }
  });

  test('members keep their text when others are replaced', () => {
    const members = ['"a\\":":12.30', '"b":{"x": [1, "],\\\\"]}', '"c": [] ', '"d":{}'];
    assert.deepEqual(partsAt(`{${members}}`, 1), members);
    assert.equal(
      replaceMembers(`{${members}}`, '{"a\\":":1.0,"d":"}"}'),
      `{"a\\":":1.0,${members[1]},${members[2]},"d":"}"}`,
    );
  });

  test("a call's arguments stay JSON", () => {
    const db = new PostgrestClient('http://127.0.0.1/rest/v1');
    const args = { q: 'a&b', limit: 1n, tags: ['x', null], since: null, unset: undefined };
    const [name, search] = specOf(db.schema('app').rpc('find', args).gt('id', 2)).rows.split('?');
    assert.equal(name, 'rpc/app.find');
    assert.deepEqual(Object.fromEntries(new URLSearchParams(search)), {
      $args: '{"q":"a&b","limit":"1","tags":["x",null],"since":null}',
      id: 'gt.2',
    });
  });
});

describe('rows', () => {
  test('random patches give what the protocol describes, and never touch an earlier array', () => {
    let seed = 1;
    const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
    const rows = new Rows();
    let model = [];
    for (let step = 0; step < 2000; step++) {
      const keys = new Set(Array.from({ length: random(8) }, () => String(random(30))));
      const remove = [...keys].slice(0, random(4));
      const expected = model.filter(({ key }) => !keys.has(key));
      for (const key of [...keys].slice(remove.length))
        expected.splice(random(expected.length + 1), 0, { key, row: { key, n: [random(2)] } });
      const put = expected
        .map((entry, index) => ({ ...entry, index }))
        .filter((e) => keys.has(e.key));

      const earlier = rows.array;
      if (random(10) === 0) rows.replace(structuredClone(expected));
      else rows.patch(remove, put);
      assert.deepEqual(
        earlier,
        model.map(({ row }) => row),
      );
      assert.deepEqual(
        rows.array,
        expected.map(({ row }) => row),
      );
      for (const row of rows.array) {
        const twin = earlier.find((old) => old.key === row.key && old.n[0] === row.n[0]);
        if (twin) assert.equal(row, twin);
      }
      model = expected;
    }
  });
});

describe('tokens and timing', () => {
  test('a user is known across tokens', () => {
    const user = (claims) => userOf(signToken(claims));
    assert.equal(user({ ...alice, exp: 1, org: 1 }), user({ ...alice, exp: 2, org: 2 }));
    assert.equal(user({ uid: 'é?>', iat: 1 }), user({ uid: 'é?>', iat: 2 }));
    const others = [alice, bob, { ...alice, iss: 'x' }, { uid: 1 }, { uid: 2 }].map(user);
    assert.equal(new Set([...others, userOf(null), userOf('not a token')]).size, 7);
  });

  test('users are told apart where `sub` is empty, or is a number too large for JavaScript', () => {
    const user = (json) => userOf(`x.${Buffer.from(json).toString('base64url')}.y`);
    for (const sub of ['null', '""'])
      assert.notEqual(user(`{"sub":${sub},"uid":1}`), user(`{"sub":${sub},"uid":2}`));
    assert.notEqual(user('{"sub":9007199254740992}'), user('{"sub":9007199254740993}'));
  });

  test('renewal comes before expiry, and a wrong clock does not make it spin', (t) => {
    t.mock.method(Date, 'now', () => 1_000_000_000);
    const delay = (seconds) => renewalTime(signToken({ exp: 1_000_000 + seconds })) - Date.now();
    assert.deepEqual([3600, 30, 1, -500].map(delay), [3_540_000, 15_000, 1000, Infinity]);
  });

  test('backoff grows to its ceiling, is jittered, and never gives up', (t) => {
    const delays = [];
    t.mock.method(globalThis, 'setTimeout', (_, delay) => void delays.push(delay));
    const backoff = new Backoff(15_000);
    for (let attempt = 0; attempt < 2000; attempt++) backoff.schedule(() => {});
    const late = delays.slice(10);
    assert.ok(delays[0] <= 250);
    assert.ok(late.every((delay) => delay >= 3750 && delay <= 15_000));
    assert.ok(Math.max(...late) - Math.min(...late) > 7500);
  });

  test('wrong settings are refused by name', () => {
    assert.throws(() => new Rowcast('localhost:4000'), { code: 'bad_setting', hint: /http:/ });
    assert.throws(() => new Rowcast('http://localhost', { heartbeatMs: 0 }), /heartbeatMs/);
  });
});

describe('with a scripted server', () => {
  const open = libraryClients();
  let server;
  // Each test has its own server, because an earlier test's client may still be connecting.
  beforeEach(async () => {
    server = new WebSocketServer({ host: '127.0.0.1', port: 0 });
    await once(server, 'listening');
  });
  afterEach(() => server.close());

  /** A client that follows `a` and `b`, and the server's end of its socket. */
  async function connect(options) {
    const client = open(`http://127.0.0.1:${server.address().port}/prefix/`, options);
    const [a, b] = [follow(client, 'a'), follow(client, 'b')];
    const [socket, request] = await once(server, 'connection');
    assert.equal(request.url, '/prefix/live/v1');
    await until(() => client.sent('subscribe').length === 2);
    const [idA, idB] = client.sent('subscribe').map(({ id }) => id);
    const send = (message) => socket.send(JSON.stringify(message));
    const rows = (id, n, more) => send({ type: 'rows', id, rows: [{ key: 'k', row: n }], more });
    send({ type: 'from the future' });
    rows(idA, 1, true);
    rows(idB, 1);
    await a.becomes('live', [1]);
    return { client, a, b, idA, idB, socket, send, rows };
  }

  test('messages wait for a compressed one before them', async () => {
    const { a, idA, socket, rows } = await connect();
    const start = Buffer.from(`{"type":"rows","id":"${idA}",\n`);
    socket.send(Buffer.concat([start, deflateSync('"rows":[{"key":"k","row":2}]}')]));
    rows(idA, 3);
    socket.close();
    await a.becomes('stale', [3]);
    assert.deepEqual(a.history.map((result) => result.rows).slice(1), [[1], [2], [3], [3]]);
  });

  test('an extension shares the socket', async () => {
    const { client, socket, send } = await connect();
    const heard = [];
    const link = client.attach({
      received: ({ type }) => heard.push(type),
      lost: ({ code }) => heard.push(code),
    });
    link.send({ type: 'join' });
    assert.deepEqual(JSON.parse((await once(socket, 'message'))[0]), { type: 'join' });
    send({ type: 'joined' });
    await until(() => heard.length);
    client.close();
    assert.deepEqual(heard, ['joined', 'closed']);
  });

  test('a room that tries again with a new token leaves the attempt that is on its way', async () => {
    const { client, send } = await connect({ token: signToken(alice) });
    const room = joinRoom(client, 'lobby');
    send({ type: 'error', id: client.sent('join')[0].id, code: 'permission_denied', message: 'no' });
    await until(() => client.sent('join').length === 2);

    client.setToken(signToken({ ...alice, admin: true }));
    await until(() => client.sent('join').length === 3);
    assert.deepEqual(client.sent('unsubscribe'), [{ type: 'unsubscribe', id: client.sent('join')[1].id }]);
    room.leave();
  });

  test('half of a snapshot is never shown', async () => {
    const { a, idA, socket, rows } = await connect();
    rows(idA, 2, true);
    socket.close();
    await a.becomes('stale', [1]);
  });

  test('a snapshot is shown even if its last part is for a query that has ended', async () => {
    const { client, a, b, idA, idB, rows } = await connect();
    b.unsubscribe();
    await until(() => client.sent('unsubscribe').length === 1);
    rows(idA, 2, true);
    rows(idB, 2);
    await a.becomes('live', [2]);
    assert.deepEqual(b.now.rows, [1]);
  });

  test('a passing failure keeps the rows and is retried', async () => {
    const { client, a, b, idA, send, rows } = await connect();
    send({ type: 'error', id: idA, code: 'query_timeout', message: 'slow', retry: true });
    assert.equal((await a.becomes('stale', [1])).error.code, 'query_timeout');
    await until(() => client.sent('subscribe').length === 3);
    rows(idA, 2);
    await a.becomes('live', [2]);
    assert.deepEqual(b.statuses, ['connecting', 'live']);
  });

  test('a listener that signs out keeps later listeners from the old rows', async () => {
    const { client, a, b, idA, idB, rows } = await connect();
    client.subscribe('a', (result) => result.rows[0] === 2 && client.setToken(signToken(bob)));
    rows(idA, 2, true);
    rows(idB, 2);
    await a.becomes('connecting', []);
    assert.deepEqual(
      b.history.map((result) => result.rows),
      [[], [1], []],
    );
  });

  test('a listener that throws is reported and stops no other', async (t) => {
    const { client, b, idA, idB, rows } = await connect();
    const reports = t.mock.method(globalThis, 'queueMicrotask', () => {});
    client.subscribe('a', (result) => assert.notEqual(result.rows[0], 2, 'my mistake'));
    rows(idA, 2, true);
    rows(idB, 2);
    await b.becomes('live', [2]);
    assert.throws(reports.mock.calls.at(-1).arguments[0], /my mistake/);
  });

  test('after `close`, the cache waits for the token to say who is there', async () => {
    let owner;
    let token = signToken(alice);
    const cache = {
      open: (next) => (owner = next),
      load: async () => [['k', owner.includes(alice.sub) ? '"hers"' : '"his"']],
      save() {},
      flush() {},
    };
    const client = open(`http://127.0.0.1:${server.address().port}`, { cache, token: () => token });
    await follow(client, 'a').becomes('stale', ['hers']);
    client.close();

    token = new Promise((resolve) => setImmediate(resolve, signToken(bob)));
    const next = follow(client, 'a');
    await next.becomes('stale', ['his']);
    assert.deepEqual(
      next.history.flatMap(({ rows }) => rows),
      ['his'],
    );
  });
});
