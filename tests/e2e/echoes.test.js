// Writes through the API reach live queries once, in every capture mode and on every instance.
import assert from 'node:assert/strict';
import { after, before, beforeEach, test } from 'node:test';
import { MODES, alice, inEachMode, openTable, ownedTable, startServer } from '../support/index.js';

const schema = `
  ${ownedTable('notes')}
  ${openTable('lists', 'id int PRIMARY KEY, name text UNIQUE')}
  ${openTable('items', 'list_id int REFERENCES lists ON DELETE CASCADE, n int, PRIMARY KEY (list_id, n)')}
  ${openTable('orders', 'id int PRIMARY KEY')}
  ${openTable('totals', 'id int PRIMARY KEY, n int')}
  INSERT INTO totals VALUES (1, 0);
  CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN UPDATE totals SET n = n + 1; RETURN NULL; END';
  CREATE TRIGGER tally AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION tally();
  CREATE VIEW list_names AS SELECT id, name FROM lists;
  GRANT ALL ON list_names TO authenticated`;

const env = { ROWCAST_TABLES: 'notes, lists, items, orders, totals, list_names' };
const merge = { prefer: 'resolution=merge-duplicates' };

inEachMode('API writes', { schema, env, modes: [...MODES, 'off'] }, (app) => {
  let other;

  async function write(method, query, body, headers) {
    const { status, text } = await app.server.rest(method, query, { as: alice, body, headers });
    assert.ok(status < 300, text);
  }

  /** Each write must send each instance's subscriber one frame, which makes its result right. */
  async function assertOneFrameEach(table, writes) {
    const clients = [await app.connect(alice), await other.connect(alice)];
    const views = await Promise.all(clients.map((client) => client.subscribe(table)));
    for (const request of writes) {
      const seen = views.map((view) => view.messages.length);
      await write(...request);
      for (const [i, view] of views.entries()) {
        await view.matches(`SELECT * FROM ${table} ORDER BY 1, 2`);
        await view.client.sync();
        assert.equal(view.messages.length - seen[i], 1, `${request[0]} ${request[1]}`);
      }
    }
    other.closeClients();
  }

  before(async () => (other = await startServer(app.db, { ...env, REALTIME_CDC: app.mode })));
  after(() => other?.stop());
  beforeEach(() => write('DELETE', 'lists?id=not.is.null'));

  test('each kind of write, under a policy', () =>
    assertOneFrameEach('notes', [
      ['POST', 'notes', { id: 1, owner_id: alice.sub }],
      ['POST', 'notes', { id: 2, owner_id: alice.sub }, { prefer: 'return=representation' }],
      ['POST', 'notes', [2, 3].map((id) => ({ id, owner_id: alice.sub, body: 'a' })), merge],
      ['PATCH', 'notes?id=lt.3', { body: 'b' }],
      ['DELETE', 'notes?id=eq.2'],
    ]));

  test('writes that change a key, or go through a view', () =>
    assertOneFrameEach('lists', [
      ['POST', 'lists', { id: 1, name: 'a' }],
      ['PATCH', 'lists?id=eq.1', { id: 2 }],
      ['POST', 'lists?on_conflict=name', { id: 3, name: 'a' }, merge],
      ['PATCH', 'list_names?id=eq.3', { name: 'b' }],
    ]));

  test('thousands of keys, and the cascade that removes them', async () => {
    await write('POST', 'lists', { id: 1 });
    await assertOneFrameEach('items', [
      ['POST', 'items', Array.from({ length: 2000 }, (_, n) => ({ list_id: 1, n }))],
      ['DELETE', 'lists?id=eq.1'],
    ]);
  });

  test("what the application's own trigger writes", () =>
    assertOneFrameEach('totals', [['POST', 'orders', { id: 1 }]]));

  test('a write that is rolled back sends nothing', async () => {
    const client = await app.connect(alice);
    await client.subscribe('lists');
    const headers = { accept: 'application/vnd.pgrst.object+json' };
    const frames = await client.messagesDuring(async () => {
      const body = [{ id: 1 }, { id: 2 }];
      const { status } = await app.server.rest('POST', 'lists', { as: alice, body, headers });
      assert.equal(status, 406);
    });
    assert.deepEqual(frames, []);
  });

  if (app.mode === 'off') return;

  test('another writer who follows at once is not taken for the echo', async () => {
    const lists = await (await app.connect(alice)).subscribe('lists');
    for (let id = 1; id <= 10; id++) {
      await write('POST', 'lists', { id });
      await app.db.query('UPDATE lists SET name = id WHERE id = $1', [id]);
      await lists.matches('SELECT * FROM lists ORDER BY id');
    }
  });
});
