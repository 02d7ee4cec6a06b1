// The client library is right again after each fault, with no help from the application.
import assert from 'node:assert/strict';
import { after, afterEach, before, beforeEach, test } from 'node:test';
import { Child, ROOT, alice, signToken, startProxy, until, withServer } from '../support/index.js';
import { follow, libraryClients } from '../support/library.js';

const schema = `
  CREATE TABLE todos (id int PRIMARY KEY);
  ALTER TABLE todos ENABLE ROW LEVEL SECURITY;
  CREATE POLICY signed_in ON todos TO authenticated USING (auth.uid() IS NOT NULL);
  CREATE TABLE plans (id int PRIMARY KEY);
  INSERT INTO plans VALUES (1);
  ALTER TABLE plans ENABLE ROW LEVEL SECURITY;
  CREATE POLICY paid ON plans USING (id <= (auth.jwt() ->> 'level')::int);
  GRANT SELECT ON todos, plans TO authenticated, anon`;

const ONE = [{ id: 1 }];
const TWO = [{ id: 1 }, { id: 2 }];
const nowSeconds = () => Math.floor(Date.now() / 1000);

/** A process to put to sleep. It prints each result, and the expiry of each token that it fetches. */
const LAPTOP = `
  import { Rowcast } from 'rowcast';
  import WebSocket from 'ws';
  import { alice, signToken } from './tests/support/tokens.js';
  function token() {
    const exp = Math.floor(Date.now() / 1000) + 2;
    console.log('expires', exp);
    return signToken({ ...alice, exp });
  }
  new Rowcast(process.argv[1], { token, WebSocket, heartbeatMs: 1000 })
    .subscribe('todos', ({ status, rows }) => console.log(status, rows.length));`;

withServer('the client recovers', { schema, env: { ROWCAST_ANON_ROLE: 'anon' } }, (app) => {
  const open = libraryClients();
  let proxy;
  before(async () => (proxy = await startProxy(app.server.port)));
  after(() => proxy.close());
  beforeEach(() => app.db.query('DELETE FROM todos; INSERT INTO todos VALUES (1)'));
  afterEach(() => proxy.resume());

  const address = () => `http://127.0.0.1:${proxy.port}`;
  const addSecond = () => app.db.query('INSERT INTO todos VALUES (2)');

  async function live(options) {
    const client = open(address(), { token: signToken(alice), ...options });
    const todos = follow(client, 'todos');
    await todos.becomes('live', ONE);
    return { client, todos };
  }

  test('from a lost server, with a fresh token for each attempt and the same rows', async () => {
    let fetched = 0;
    const { client, todos } = await live({ token: () => signToken({ ...alice, jti: fetched++ }) });
    const { rows } = todos.now;
    proxy.refuse();
    assert.equal((await todos.becomes('stale', ONE)).error.code, 'disconnected');
    await addSecond();
    const synced = client.sync();
    await until(() => client.sockets.length > 3);
    proxy.resume();
    await synced;
    assert.deepEqual(todos.now, { rows: TWO, status: 'live', error: null });
    assert.equal(todos.now.rows[0], rows[0]);
    assert.equal(fetched, client.sockets.length);
  });

  test('from a half-open socket, and keeps a quiet one', async () => {
    const { client, todos } = await live({ heartbeatMs: 1000 });
    await until(() => client.sent('ping').length >= 2);
    assert.deepEqual(todos.statuses, ['connecting', 'live']);
    proxy.silence();
    await addSecond();
    await todos.becomes('live', TWO);
    assert.match(todos.history.find(({ status }) => status === 'stale').error.message, /silent/);
  });

  test('at once when the network or the tab comes back', async (t) => {
    const page = new EventTarget();
    globalThis.addEventListener = page.addEventListener.bind(page);
    t.after(() => delete globalThis.addEventListener);
    const { client, todos } = await live({ heartbeatMs: 2 ** 30 });

    // With such a heartbeat, only these events can end the silence and the stalled attempt.
    proxy.silence();
    proxy.stall();
    page.dispatchEvent(new Event('visibilitychange'));
    await until(() => client.sockets.length === 2);
    page.dispatchEvent(new Event('online'));
    await until(() => client.sockets.length === 3);
    proxy.resume();
    await todos.becomes('live', ONE);
  });

  test('from a handshake that never ends', async () => {
    proxy.stall();
    const client = open(address(), { token: signToken(alice), heartbeatMs: 200 });
    const todos = follow(client, 'todos');
    await until(() => client.sockets.length > 1);
    assert.deepEqual([todos.now.status, todos.now.error.code], ['connecting', 'disconnected']);
    proxy.resume();
    await todos.becomes('live', ONE);
  });

  test('from a token function that throws, then hangs', async () => {
    const answers = [() => assert.fail('offline'), () => new Promise(() => {})];
    const token = () => answers.shift()?.() ?? signToken(alice);
    const { todos } = await live({ token, heartbeatMs: 300 });
    assert.equal(todos.history[0].error.code, 'no_token');
    assert.equal(todos.history[0].error.cause.message, 'offline');
  });

  test('from a refused token, without passing as anonymous meanwhile', async () => {
    let options = { key: 'some other secret of at least 32 bytes' };
    const client = open(address(), { token: () => signToken(alice, options) });
    const todos = follow(client, 'todos');
    assert.equal((await todos.becomes('error', [])).error.code, 'invalid_token');
    options = {};
    await todos.becomes('live', ONE);
    assert.deepEqual(todos.statuses, ['connecting', 'error', 'live']);

    client.setToken(null);
    await todos.becomes('live', []);
  });

  test('from a refused query, with the next token', async () => {
    const client = open(address(), { token: signToken({ ...alice, level: 'none' }) });
    const plans = follow(client, 'plans');
    await plans.becomes('error');
    client.setToken(signToken({ ...alice, level: 1 }));
    await plans.becomes('live', ONE);
    assert.equal(client.sockets.length, 1);
  });

  test('from a migration that takes a table away and brings it back', async () => {
    const { client, todos } = await live();
    await app.db.query('ALTER TABLE todos RENAME TO old_todos');
    assert.equal((await todos.becomes('error', [])).error.code, 'unknown_table');
    const newcomer = follow(client, 'todos?select=id');
    await newcomer.becomes('error');
    await app.db.query('ALTER TABLE old_todos RENAME TO todos');
    await todos.becomes('live', ONE);
    await newcomer.becomes('live', ONE);
  });

  test('from a query too long to send, which alone fails', async () => {
    const { client, todos } = await live();
    const long = follow(client, `todos?id=in.(${'1,'.repeat(600_000)}1)`);
    assert.equal((await long.becomes('error')).error.code, 'message_too_large');
    await addSecond();
    await todos.becomes('live', TWO);
    assert.equal(client.sockets.length, 2);
  });

  test('before expiry, on the same socket and with no gap', async () => {
    const exp = nowSeconds() + 4;
    const tokens = [signToken({ ...alice, exp })];
    const tenYears = signToken({ ...alice, exp: exp + 10 * 365 * 86_400 });
    const { client, todos } = await live({ token: () => tokens.shift() ?? tenYears });
    await until(() => nowSeconds() >= exp);
    await addSecond();
    await todos.becomes('live', TWO);
    assert.deepEqual(todos.statuses, ['connecting', 'live']);
    assert.deepEqual([client.sockets.length, client.sent('auth').length], [1, 2]);
  });

  for (const [link, sever] of [
    ['still open', () => {}],
    ['dead', () => proxy.silence()],
  ]) {
    test(`from sleeping past its token's expiry, with the socket ${link}`, async (t) => {
      const args = ['--input-type=module', '--eval', LAPTOP, address()];
      const laptop = new Child(process.execPath, args, { cwd: ROOT });
      t.after(() => laptop.kill('SIGKILL'));
      const shows = (line) => until(() => laptop.assertRunning() ?? laptop.stdout.includes(line));
      await shows('live 1');

      laptop.process.kill('SIGSTOP');
      sever();
      await until(() => nowSeconds() > Math.max(...laptop.stdout.match(/(?<=expires )\d+/g)));
      await addSecond();
      laptop.process.kill('SIGCONT');
      await shows('live 2');
    });
  }

  test('from a database outage, stale until the server has caught up', async () => {
    const { client, todos } = await live();
    await app.db.cluster.crash();
    assert.equal((await todos.becomes('stale', ONE)).error.code, 'unavailable');
    const newcomer = follow(open(address(), { token: signToken(alice) }), 'todos');
    await until(() => newcomer.now.error?.code === 'unavailable');
    assert.equal(newcomer.now.status, 'connecting');
    const synced = client.sync();

    await app.db.cluster.start();
    await addSecond();
    await synced;
    await todos.becomes('live', TWO);
    await newcomer.becomes('live', TWO);
  });
});
