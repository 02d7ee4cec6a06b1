// Migrations change tables without events. A feed then mends its copies, or names the gap.
import assert from 'node:assert/strict';
import { after, before, describe, test } from 'node:test';
import { Feed, SOURCES, apply, assertSameRows, caughtUpFeed, changesIn, outline, parseEvents, written } from '../support/feed.js';
import { createDatabase, startCluster } from '../support/index.js';

let starting;

for (const source of SOURCES) {
  describe(`migrations under the ${source} feed`, () => {
    let db, copy;
    let made = 0;
    after(() => Promise.all([db.close(), copy.close()]));
    before(async () => {
      const cluster = await (starting ??= startCluster({ max_replication_slots: 50 }));
      [db, copy] = [await createDatabase({ cluster }), await createDatabase({ cluster })];
    });

    /** `%` stands for a new name. */
    async function inBoth(definition) {
      const name = `t${++made}`;
      for (const side of [db, copy]) await side.query(definition.replaceAll('%', name));
      return [name, (sql) => db.query(sql.replaceAll('%', name))];
    }

    const PLAIN = 'CREATE TABLE % (id int PRIMARY KEY, n int)';
    const PARTITIONED = `${PLAIN} PARTITION BY RANGE (id); CREATE TABLE %_low PARTITION OF % FOR VALUES FROM (0) TO (2);
                         CREATE TABLE %_high PARTITION OF % FOR VALUES FROM (2) TO (9)`;

    for (const [definition, migration, expected] of [
      [PLAIN, 'ALTER n TYPE int USING n * 100', ['r 1', 'r 2']],
      [PLAIN, 'ALTER id TYPE int USING id + 1', ['t', 'r 2', 'r 3']],
      [PLAIN, 'ADD drawn float8 DEFAULT random()', ['r 1', 'r 2']],
      [PLAIN, 'DROP n, ADD n int', ['r 1', 'r 2']],
      [PARTITIONED, 'ALTER n TYPE int USING -n', ['r 1', 'r 2']],
    ]) {
      test(`${migration} brings a snapshot, once`, async () => {
        const [table, run] = await inBoth(definition);
        await run('INSERT INTO % VALUES (1, 1), (2, 2)');
        const feed = new Feed(db, source, table);
        const first = await feed.text();
        await run(`ALTER TABLE % ${migration}`);
        const second = await feed.text();
        assert.deepEqual(outline(changesIn(parseEvents(second))), expected);
        await apply(copy.url, first + second);
        await assertSameRows(copy, db, table);
        assert.deepEqual(await feed.events(), []);
      });
    }

    test('a running feed notices a rewrite, and other maintenance brings no snapshot', async () => {
      const [table, run] = await inBoth(PLAIN);
      await run('INSERT INTO % VALUES (1, 1)');
      const feed = await caughtUpFeed(db, source, table);
      for (const sql of ['VACUUM FULL %', 'ALTER TABLE % ADD note varchar(5), ALTER n SET NOT NULL', 'ALTER TABLE % ALTER note TYPE text']) {
        await run(sql);
        assert.deepEqual(await feed.events(), []);
      }
      const running = feed.start();
      await running.logged(/reads the/);
      await run('ALTER TABLE % ALTER n TYPE text USING n || $$!$$');
      await written(running, 'r 1');
      assert.equal((await running.kill()).code, 0);
    });

    for (const migration of ['DROP TABLE %.b', 'ALTER TABLE %.b DROP CONSTRAINT b_pkey', 'ALTER TABLE %.b SET SCHEMA public']) {
      test(`under a wildcard, ${migration} is a gap until it is skipped`, async () => {
        const [schema, run] = await inBoth('CREATE SCHEMA %; CREATE TABLE %.a (id int PRIMARY KEY); CREATE TABLE %.b (id int PRIMARY KEY)');
        const feed = await caughtUpFeed(db, source, `${schema}.*`);
        await run(`INSERT INTO %.a VALUES (1); INSERT INTO %.b VALUES (2); ${migration}`);
        for (let start = 0; start < 2; start++) await feed.fails(/gap: t\d+\.b was dropped.*--skip-gap/s);
        assert.deepEqual(outline(await feed.events('--skip-gap')), ['c 1', 'commit']);
        assert.deepEqual(await feed.events(), []);
      });
    }

    test('a key that comes back does not clear the gap, but leaving a table out on purpose is none', async () => {
      const [schema, run] = await inBoth('CREATE SCHEMA %; CREATE TABLE %.a (id int PRIMARY KEY); CREATE TABLE %.b (id int PRIMARY KEY)');
      const feed = await caughtUpFeed(db, source, `${schema}.*`);
      await run('INSERT INTO %.b VALUES (2); ALTER TABLE %.b DROP CONSTRAINT b_pkey');
      await feed.fails(/has a gap/);
      await run('ALTER TABLE %.b ADD PRIMARY KEY (id)');
      await feed.fails(/has a gap/);
      feed.tables = `${schema}.a`;
      assert.deepEqual(await feed.events(), []);
    });

    test('rows written while the key is being replaced reach a copy', async () => {
      const [table, run] = await inBoth(PLAIN);
      await run('INSERT INTO % VALUES (1, 1)');
      const feed = new Feed(db, source, table);
      const first = await feed.text();
      await run('ALTER TABLE % DROP CONSTRAINT %_pkey; INSERT INTO % VALUES (2, 2); ALTER TABLE % ADD PRIMARY KEY (id)');
      const second = await feed.text();
      assert.deepEqual(outline(changesIn(parseEvents(second))), ['c ', 't', 'r 1', 'r 2']);
      await apply(copy.url, first + second);
      await assertSameRows(copy, db, table);
    });

    test('a partition that came and went while the feed was stopped is a gap', async () => {
      const [table, run] = await inBoth(PARTITIONED);
      const feed = await caughtUpFeed(db, source, table);
      for (const sql of ['CREATE TABLE %_brief PARTITION OF % DEFAULT', 'INSERT INTO % VALUES (10, 0)', 'DROP TABLE %_brief']) await run(sql);
      for (let start = 0; start < 2; start++) await feed.fails(/gap: a partition of/);
      assert.deepEqual(await feed.events('--skip-gap'), []);
    });

    test('rows written under a savepoint before ATTACH are a gap', async () => {
      const [table, run] = await inBoth(PARTITIONED);
      const feed = await caughtUpFeed(db, source, table);
      const setUps = ['(LIKE %)', '(LIKE % INCLUDING ALL)', '(LIKE %); CREATE INDEX ON %_NEW (n)', '(LIKE %); ALTER TABLE %_NEW ADD PRIMARY KEY (id)'];
      for (const [i, setUp] of setUps.entries()) {
        const sql = `BEGIN; CREATE TABLE %_NEW ${setUp}; SAVEPOINT s; INSERT INTO %_NEW VALUES (${10 + i}, 0); RELEASE s;
                     ALTER TABLE % ATTACH PARTITION %_NEW FOR VALUES FROM (${10 + i}) TO (${11 + i}); COMMIT`;
        await run(sql.replaceAll('NEW', i));
        await feed.fails(/gap: a partition of/);
        await feed.text('--skip-gap');
      }

      await run('CREATE TABLE %_next (LIKE % INCLUDING ALL); ALTER TABLE % ATTACH PARTITION %_next DEFAULT');
      await run('INSERT INTO % VALUES (1, 0); INSERT INTO % VALUES (2, 0); INSERT INTO % VALUES (21, 0)');
      assert.deepEqual(outline(await feed.events()), ['c 1', 'c 2', 'c 21', 'commit']);
    });

    if (source === 'journal') {
      test('an unlogged table that a crash has emptied is emptied in copies too', async () => {
        const [table, run] = await inBoth('CREATE UNLOGGED TABLE % (id int PRIMARY KEY)');
        await run('INSERT INTO % VALUES (1)');
        const feed = await caughtUpFeed(db, source, table);
        await db.cluster.crash();
        await db.cluster.start();
        assert.deepEqual(outline(await feed.events()), ['t', 'commit']);
      });
    }
  });
}
