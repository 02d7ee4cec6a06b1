// Kills the feed at random, in its snapshot and after it, while several writers go on.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { Random } from '../model/random.js';
import { Feed, SOURCES, assertSameRows, newFile, toasted } from '../support/feed.js';
import { Rowcast, createDatabase, sleep, until } from '../support/index.js';

const SEED = process.env.ROWCAST_SEED || '1';
const KILLS = Number(process.env.ROWCAST_TEST_KILLS || 12);
const ITEMS = 12_000;
const HOT_ITEMS = [1, 2, 1000, 1001, 9000, 9001, ITEMS];

const SCHEMA = `
  CREATE TABLE items (id int PRIMARY KEY, version int NOT NULL, tags int[], body text NOT NULL);
  CREATE TABLE writes (writer int, n int, PRIMARY KEY (writer, n))`;

const ROWS = `
  INSERT INTO items SELECT id, 0, ARRAY[id], CASE WHEN id % 20 < 2 THEN ${toasted('id')} ELSE '' END
  FROM generate_series(1, ${ITEMS}) id`;

/** Rows move to keys that were never used, so a key's version only ever rises. */
function change(random, freshId) {
  const id = random.chance(0.5) ? random.pick(HOT_ITEMS) : random.between(1, ITEMS / 20) * 20 - 19;
  const movable = `id = ${id} AND id NOT IN (${HOT_ITEMS})`;
  return random.pick([
    `UPDATE items SET version = version + 1 WHERE id = ${id}`,
    `UPDATE items SET version = version + 1, tags = ARRAY[version] WHERE id = ${id}`,
    `UPDATE items SET id = ${random.pick([-freshId, freshId])} WHERE ${movable}`,
    `INSERT INTO items VALUES (${freshId}, 0, NULL, '')`,
    `DELETE FROM items WHERE ${movable}`,
  ]);
}

async function keepWriting(db, writer, going) {
  const random = new Random(`${SEED}:${writer}`);
  const session = await db.session();
  for (let n = 1; going(); n++) {
    await session.query(`BEGIN; INSERT INTO writes VALUES (${writer}, ${n});
                         ${change(random, ITEMS + n * 10 + writer)}`);
    await sleep(random.chance(0.02) ? 40 : random.between(0, 4));
    await session.query(random.chance(0.05) ? 'ROLLBACK' : 'COMMIT');
  }
}

const sizeOf = (file) => fs.statSync(file, { throwIfNoEntry: false })?.size ?? 0;

/** The file up to its last commit. */
function completePart(file) {
  const text = fs.readFileSync(file, 'utf8');
  const lines = text.slice(0, text.lastIndexOf('\n') + 1);
  const lastCommit = lines.lastIndexOf('{"op":"commit"');
  return lastCommit < 0 ? '' : lines.slice(0, lines.indexOf('\n', lastCommit) + 1);
}

async function killOnce(feed, file, random) {
  const before = sizeOf(file) ? completePart(file) : '';
  const running = feed.start('--out', file);
  await running.logged(/reads the/);
  await until(() => sizeOf(file) > before.length || running.assertRunning());
  await sleep(random.chance(0.7) ? random.between(0, 10) : random.between(0, 300));
  assert.equal((await running.kill('SIGKILL')).signal, 'SIGKILL', running.log);
  assert.ok(completePart(file).startsWith(before), 'what was complete stays as it was');
}

function assertOnceAndInOrder(events) {
  assert.equal(new Set(events.map(({ position }) => position)).size, events.length);
  const versions = new Map();
  const once = new Set();
  for (const { op, key, after, source } of events) {
    if (source.table === 'writes' && key) {
      assert.ok(!once.has(`${op} ${key.writer} ${key.n}`));
      once.add(`${op} ${key.writer} ${key.n}`);
    } else if (after) {
      const known = versions.get(key.id);
      if (known !== undefined) assert.equal(after.version, known + (op === 'u'), `item ${key.id}`);
      versions.set(key.id, after.version);
    }
  }
}

describe(`a feed that is killed at random (seed ${SEED})`, () => {
  for (const source of SOURCES) {
    test(`from the ${source}, gives each event once and an equal copy`, async () => {
      const random = new Random(SEED);
      const db = await createDatabase({ schema: `${SCHEMA}; ${ROWS}` });
      const copy = await createDatabase({ schema: SCHEMA });
      const feed = new Feed(db, source, 'items, writes');
      const file = newFile();

      let going = true;
      const writers = Promise.all(
        [1, 2, 3, 4].map((writer) => keepWriting(db, writer, () => going)),
      );
      try {
        for (let kill = 0; kill < KILLS; kill++) await killOnce(feed, file, random);
      } finally {
        going = false;
        await writers;
      }
      await feed.text('--out', file);
      assertOnceAndInOrder(
        fs
          .readFileSync(file, 'utf8')
          .trimEnd()
          .split('\n')
          .map((line) => JSON.parse(line)),
      );

      const apply = () => new Rowcast(['apply', '--to', copy.url, file]);
      const killed = apply();
      await until(() => copy.value('SELECT count(*) > 0 FROM items'));
      await killed.kill('SIGKILL');
      const { code, stderr } = await apply().wait();
      assert.equal(code, 0, stderr);
      await assertSameRows(copy, db, 'items', 'writes');
      await db.closeSessions();
    });
  }
});
