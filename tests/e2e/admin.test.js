// The admin address: metrics, status, and the inspector in a real browser.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { launchBrowser } from '../support/browser.js';
import { ROOT, alice, bob, eventually, signToken, withServer } from '../support/index.js';

const MARKUP = '<img src=x onerror=alert(1)>';
const schema = `
  CREATE TABLE todos (id bigint PRIMARY KEY, owner_id uuid, title text, price numeric);
  ALTER TABLE todos ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON todos USING (owner_id = auth.uid());
  CREATE TABLE "<b>open</b>" (id int PRIMARY KEY);
  GRANT SELECT ON todos, "<b>open</b>" TO authenticated;
  INSERT INTO todos VALUES (9007199254740993, '${alice.sub}', 'milk', 12.30),
                           (2, '${bob.sub}', 'only for Bob', 1)`;
const env = { ROWCAST_TABLES: 'todos, "<b>open</b>"' };

withServer('the admin address', { schema, env }, (app) => {
  const get = (path, options) => fetch(`${app.server.adminUrl}${path}`, options);

  test('metrics follow what happens', async () => {
    const before = await app.server.metrics();
    const client = await app.connect(bob);
    const todos = await client.subscribe('todos?select=price');
    await client.refused('todos?select=nope');
    await app.db.query('UPDATE todos SET price = 2 WHERE id = 2');
    await todos.becomes([{ price: 2 }]);
    await eventually(async () => {
      const now = await app.server.metrics();
      assert.deepEqual([now.connections, now.subscriptions, now.capture_live], [1, 1, 1]);
      for (const name of [
        'rounds_total',
        'changes_total',
        'keyed_reads_total',
        'full_reads_total',
        'messages_sent_total',
        'errors_total{code="unknown_column"}',
        'latency_seconds_count',
        'latency_seconds_sum',
      ]) {
        assert.ok(now[name] > before[name], name);
      }
      assert.equal(now['latency_seconds_bucket{le="+Inf"}'], now.latency_seconds_count);
    });
  });

  test('every metric is in the manual', async () => {
    const manual = fs.readFileSync(`${ROOT}/docs/operations.md`, 'utf8');
    const names = (await (await get('/metrics')).text()).match(/(?<=^# TYPE rowcast_)\w+/gm);
    assert.deepEqual(
      names.filter((name) => !manual.includes(`\`${name}\``)),
      [],
    );
  });

  test('the status holds no claims, filter values or rows', async () => {
    const shapes = {
      'todos?title=neq.private-filter': 'todos?title=neq.…',
      'todos?select=id&order=id.desc&limit=5&offset=7':
        'todos?select=id&order=id.desc&limit=5&offset=…',
      'todos?or=(title.eq."a,private-filter.eq.b",not.and(id.in.(1,2),price.not.gt.3))':
        'todos?or=(title.eq.…,not.and(id.in.…,price.not.gt.…))',
    };
    const client = await app.connect(bob);
    for (const query of Object.keys(shapes)) await client.subscribe(query);
    const text = await (await get('/status')).text();
    assert.deepEqual(
      JSON.parse(text)
        .slowest_views.map(({ query }) => query)
        .sort(),
      Object.values(shapes).sort(),
    );
    assert.equal(JSON.parse(text).slowest_views[0].role, 'authenticated');
    assert.doesNotMatch(text, new RegExp(`private-filter|only for Bob|${bob.sub}`));
  });

  test('none of it is on the address for clients, and it is read-only', async () => {
    for (const path of ['/', '/metrics', '/status']) {
      assert.equal((await fetch(`${app.server.url}${path}`)).status, 404);
    }
    assert.equal((await get('/rest/v1/todos')).status, 404);
    assert.equal((await get('/status', { method: 'POST', body: '{}' })).status, 405);
    assert.equal((await get('/status')).headers.get('access-control-allow-origin'), null);
  });

  test("the inspector shows a token's rows as text, live", async (t) => {
    const browser = await launchBrowser();
    t.after(() => browser.close());
    const page = await browser.newPage();
    const problems = [];
    page.on('pageerror', (error) => problems.push(error));
    page.on('console', (line) => line.type() === 'error' && problems.push(line.text()));
    const shows = (selector, expected) =>
      eventually(async () =>
        assert.deepEqual(await page.locator(selector).allTextContents(), expected),
      );
    const watch = async (token, query) => {
      await page.getByLabel('Token').fill(token);
      await page.getByLabel('Query').fill(query);
      await page.getByRole('button', { name: 'Watch' }).click();
    };

    await page.goto(app.server.adminUrl);
    await shows('#health, #capture', ['live', 'Capturing with triggers']);
    assert.deepEqual((await page.locator('#tables button').allTextContents()).sort(), [
      '<b>open</b>',
      'todos',
    ]);

    await watch(signToken(alice), 'todos?select=id,title,price');
    await shows('#rows td', ['9007199254740993', 'milk', '12.30']);
    await app.db.query('INSERT INTO todos VALUES (1, $1, $2)', [alice.sub, MARKUP]);
    await shows('#rows .fresh td', ['1', MARKUP, 'null']);
    await shows('#state', ['2 rows as authenticated']);
    await shows('#views td:nth-child(2)', ['authenticated']);
    assert.equal(await page.locator('img, #tables b').count(), 0);
    assert.doesNotMatch(await page.content(), /only for Bob/);

    app.server.process.kill('SIGSTOP');
    try {
      await shows('#health', ['the server does not answer']);
      await shows('#state', ['stale: the server does not answer']);
      assert.equal(
        await page.locator('#gauges').evaluate((e) => getComputedStyle(e).opacity),
        '0.45',
      );
    } finally {
      app.server.process.kill('SIGCONT');
    }
    await shows('#health, #state', ['live', '2 rows as authenticated']);

    await watch('', 'todos');
    await shows('#state', ['unauthenticated']);
    await shows('#rows td', []);
    assert.deepEqual(problems, []);
  });
});
