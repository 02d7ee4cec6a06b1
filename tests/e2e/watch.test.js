import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as support from '../support/index.js';

const { Rowcast, alice, bob, runRowcast, signToken, until, withServer } = support;

const schema = `
  CREATE TABLE todos (id bigint PRIMARY KEY, owner_id uuid, price numeric, extra json);
  ALTER TABLE todos ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON todos USING (owner_id = auth.uid());
  GRANT SELECT ON todos TO authenticated;
  INSERT INTO todos VALUES (9007199254740993, '${alice.sub}', 12.30, E'{"a":\\n1}'),
                           (2, '${bob.sub}', 1, NULL)`;
const token = signToken(alice);
const FIRST_ROW = '{"id":9007199254740993,"price":12.30,"extra":{"a": 1}}';

withServer('watch', { schema }, (app) => {
  const watch = (query, ...more) => ['watch', query, '--url', app.server.url, ...more];
  const lines = (child) => child.stdout.split('\n').slice(0, -1);

  test('--once --results prints the result digit for digit, on one line', async () => {
    const env = {
      http_proxy: `127.0.0.1:${await support.freePort()}`,
      ROWCAST_TOKEN: token,
      ROWCAST_LISTEN: app.server.env.ROWCAST_LISTEN,
    };
    const args = ['watch', 'todos?select=id,price,extra', '--once', '--results'];
    const { code, stdout, stderr } = await runRowcast(args, { env });
    assert.deepEqual([code, stdout, stderr], [0, `[${FIRST_ROW}]\n`, '']);
  });

  test('in a pipe it follows changes, says when it is stale, and reconnects', async () => {
    const proxy = await support.startProxy(app.server.port);
    const url = `ws://127.0.0.1:${proxy.port}/live/v1`;
    const child = new Rowcast([
      'watch',
      'todos?select=id&id=lt.10',
      '--url',
      url,
      '--token',
      token,
    ]);
    const nth = async (n) =>
      JSON.parse(await until(() => lines(child)[n] ?? child.assertRunning()));
    assert.deepEqual((await nth(0)).rows, []);

    await app.db.query('INSERT INTO todos VALUES (3, $1)', [alice.sub]);
    assert.deepEqual((await nth(1)).put[0].row, { id: 3 });
    proxy.cut();
    assert.deepEqual(await nth(2), { type: 'status', live: false });
    assert.deepEqual((await nth(3)).rows[0].row, { id: 3 });
    assert.equal((await child.kill('SIGINT')).code, 0);
    await proxy.close();
  });

  test('in a terminal it draws a table, and puts the screen back', async () => {
    const command = [support.ROWCAST_BIN, ...watch('todos?select=id,price', '--token', token)];
    const quoted = `exec ${command.map((word) => `'${word}'`).join(' ')}`;
    const terminal = new support.Child('script', [
      '--quiet',
      '--return',
      '-c',
      quoted,
      '/dev/null',
    ]);
    await until(() => /live[^]*price[^]*9007199254740993.*12\.30/.test(terminal.stdout));
    terminal.process.stdin.write('\x03');
    const { code, stdout } = await terminal.wait();
    assert.equal(code, 0);
    assert.ok(stdout.endsWith('\x1b[?1049l'));
  });

  test('a refusal or an absent server ends it with 1 and the reason', async () => {
    const nowhere = `127.0.0.1:${await support.freePort()}`;
    for (const [args, expected] of [
      [watch('todos?select=nope', '--token', token), /unknown_column: .*nope/],
      [watch('todos', '--token', 'a.b.c'), /invalid_token/],
      [watch('todos'), /unauthenticated/],
      [['watch', 'todos', '--url', nowhere], /cannot reach 127.*start rowcast serve/],
    ]) {
      const { code, stdout, stderr } = await runRowcast(args);
      assert.deepEqual([code, stdout], [1, '']);
      assert.match(stderr, expected);
    }
  });
});
