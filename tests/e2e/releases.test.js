// What a release stored opens whole in this build. Each folder in releases/ was written by that
// release, on the oldest PostgreSQL that it supports:
//
// 1. Orders 1 and 2 went through a WAL feed into wal.jsonl, which was applied to the same database.
// 2. `serve` put live triggers on `orders`, and the journal's on `orders` and `readings`.
// 3. Consumer `search` wrote journal.jsonl, up to an update of order 1.
// 4. Two more transactions followed, of which only the first was numbered. Then pg_dump ran.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import {
  Feed,
  apply,
  assertSameRows,
  changesIn,
  newFile,
  outline,
  readEvents,
} from '../support/feed.js';
import {
  alice,
  createDatabase,
  keepDoing,
  runRowcast,
  startServer,
  until,
} from '../support/index.js';

const TABLES =
  'CREATE TABLE orders (id int PRIMARY KEY, qty int); CREATE TABLE readings (id int PRIMARY KEY)';
const UNDELIVERED = ['d 2', 'c 3', 'commit', 'd 1', 'c 1', 'c 2', 'commit'];
const PASS_STORED_TRANSACTIONS = `DO $$ BEGIN WHILE pg_current_xact_id() < '1000' LOOP COMMIT; END LOOP; END $$`;

const read = (name) => fs.readFileSync(new URL(`releases/${name}`, import.meta.url), 'utf8');

for (const release of ['0.1.0', '0.2.0']) {
  describe(`what release ${release} stored`, () => {
    async function restore(t) {
      const db = await createDatabase();
      t.after(() => db.close());
      await db.query(PASS_STORED_TRANSACTIONS);
      await db.query(
        read(`${release}/functions.sql`) + read(`${release}/tables.sql`) + read('in_place.sql'),
      );
      // However old the fixture grows, nothing in it is past retention.
      const feed = new Feed(db, 'journal', 'orders, readings', {
        ROWCAST_JOURNAL_MAX_AGE: '36500d',
      });
      return [db, Object.assign(feed, { name: 'search' })];
    }

    test('a consumer goes on from its stored position, or from an older one', async (t) => {
      const [db, feed] = await restore(t);
      await db.query('INSERT INTO orders VALUES (4)');
      const later = [...UNDELIVERED, 'c 4', 'commit'];
      assert.deepEqual(outline(await feed.events()), later);
      await db.query('INSERT INTO orders VALUES (5)');
      const [, snapshotEnd] = read(`${release}/journal.jsonl`).match(/"position":"([^"]*-z)"/);
      const replayed = await feed.events('--from', snapshotEnd);
      assert.deepEqual(outline(replayed), ['u 1', 'commit', ...later, 'c 5', 'commit']);
    });

    test('a feed file is continued, and gives an equal copy', async (t) => {
      const [db, feed] = await restore(t);
      const file = newFile();
      fs.writeFileSync(file, read(`${release}/journal.jsonl`));
      const before = outline(readEvents(file));
      await feed.text('--out', file);
      assert.deepEqual(outline(readEvents(file)), [...before, ...UNDELIVERED]);
      const copy = await createDatabase({ schema: TABLES });
      await apply(copy.url, '', file);
      await assertSameRows(copy, db, 'orders', 'readings');
    });

    test('a target remembers what it has applied', async (t) => {
      const [db] = await restore(t);
      const fresh = await createDatabase({ schema: TABLES });
      const orders = async (side) =>
        (await side.query('TABLE orders ORDER BY id')).map(Object.values);
      for (const side of [db, fresh]) await apply(side.url, read(`${release}/wal.jsonl`));
      assert.deepEqual(await orders(fresh), [
        [1, 1],
        [2, 2],
      ]);
      assert.deepEqual(await orders(db), [
        [1, 11],
        [3, 2],
      ]);
    });

    test('it is upgraded while writers run, and none of them fails', async (t) => {
      const [db, feed] = await restore(t);
      let id = 10;
      const stop = keepDoing(3, () =>
        db.query('INSERT INTO orders SELECT $1 FROM pg_sleep(0.002)', [++id]),
      );
      const server = await startServer(db, { ...feed.env, ROWCAST_TABLES: 'orders' });
      t.after(() => server.stop());
      const orders = await (await server.connect(alice)).subscribe('orders');
      await until(() => orders.rows.some((row) => row.id > 50));
      await stop();
      await orders.matches('SELECT * FROM orders ORDER BY id');
      const created = changesIn(await feed.events()).filter(({ key }) => key.id > 10);
      assert.equal(created.length, id - 10);
    });

    test('its triggers become those of a new installation, with no gap', async (t) => {
      const [db, feed] = await restore(t);
      const server = await startServer(db, { ...feed.env, ROWCAST_TABLES: 'orders' });
      t.after(() => server.closeClients());
      const orders = await (await server.connect(alice)).subscribe('orders');
      await db.query('UPDATE orders SET qty = 7 WHERE id = 3');
      await orders.matches('SELECT * FROM orders ORDER BY id');
      await server.stop();
      assert.deepEqual(outline(await feed.events()), [...UNDELIVERED, 'u 3', 'commit']);

      const installed = () =>
        db.query(`SELECT oid::regprocedure::text, CASE WHEN proname !~ '^journal_record' THEN prosrc END
                  FROM pg_proc WHERE pronamespace = 'rowcast'::regnamespace OR proname ~ '^rowcast_capture'
                  UNION ALL SELECT regexp_replace(pg_get_triggerdef(oid), '[0-9a-f]{8}\\M', 'TAG', 'g'),
                                   tgenabled::text FROM pg_trigger
                  WHERE NOT tgisinternal ORDER BY 1`);
      const upgraded = await installed();
      assert.equal((await runRowcast(['uninstall', '--purge'], { env: feed.env })).code, 0);
      await (await startServer(db, server.env)).stop();
      assert.deepEqual(upgraded, await installed());
    });
  });
}
