// A filter on an `!inner` embedding is routed: a write is read only for those whose filter it passes.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openTable, user, withServer } from '../support/index.js';

const schema = `
  ${openTable('users', 'id int PRIMARY KEY')}
  ${openTable('follows', 'author_id int REFERENCES users, fan int, PRIMARY KEY (author_id, fan)')}
  ${openTable('posts', 'id serial PRIMARY KEY, author_id int REFERENCES users')}
  ${openTable('tags', 'id int PRIMARY KEY, name text')}
  ${openTable('post_tags', 'post_id int REFERENCES posts, tag_id int REFERENCES tags, PRIMARY KEY (post_id, tag_id)')}
  INSERT INTO users VALUES (1), (2), (3);
  INSERT INTO follows VALUES (1, 1), (1, 2), (2, 3);
  INSERT INTO tags VALUES (1, 'cats'), (2, 'dogs')`;
const env = { ROWCAST_TABLES: 'users, follows, posts, tags, post_tags' };

withServer('joined filters', { schema, env }, (app) => {
  /** Gives a function that writes, checks each value's result, and counts the keyed reads. */
  async function watch(values, query, where) {
    const results = [];
    for (const [i, value] of values.entries())
      results.push(await (await app.connect(user(i))).subscribe(query(value)));
    const reads = async () => (await app.server.metrics()).keyed_reads_total;

    return async (sql) => {
      const before = await reads();
      await app.db.query(sql);
      for (const [i, rows] of results.entries()) {
        await rows.client.sync();
        await rows.matches(`SELECT id FROM posts WHERE ${where} ORDER BY id`, [values[i]]);
      }
      return (await reads()) - before;
    };
  }
  const timelines = () =>
    watch(
      [1, 2, 3, 4, 5000],
      (fan) => `posts?select=id,...users!inner(follows!inner())&users.follows.fan=eq.${fan}`,
      'author_id IN (SELECT author_id FROM follows WHERE fan = $1)',
    );

  test("a post is read only for its author's fans", async () => {
    const write = await timelines();
    assert.equal(await write('INSERT INTO posts (author_id) VALUES (1)'), 2);
    assert.equal(await write('INSERT INTO posts (author_id) VALUES (3), (NULL)'), 0);
    assert.equal(await write('INSERT INTO follows VALUES (3, 4)'), 1);
    await write('UPDATE posts SET author_id = 2 WHERE author_id = 1');
    await write('UPDATE follows SET fan = 4 WHERE fan = 3');
  });

  test('with very many fans, or very many posts, everybody is asked', async () => {
    const write = await timelines();
    await write('INSERT INTO follows SELECT 1, generate_series(10, 5000)');
    assert.equal(await write('INSERT INTO posts (author_id) VALUES (1)'), 5);
    await write('INSERT INTO posts (author_id) SELECT 1 + n % 3 FROM generate_series(1, 300) n');
  });

  test('the same goes through a junction table', async () => {
    const write = await watch(
      ['cats', 'dogs', 'fish'],
      (name) => `posts?select=id,tags!inner()&tags.name=eq.${name}`,
      'id IN (SELECT post_id FROM post_tags JOIN tags t ON t.id = tag_id WHERE name = $1)',
    );
    assert.equal(await write('INSERT INTO posts VALUES (-1); INSERT INTO post_tags VALUES (-1, 1)'), 1);
    assert.equal(await write("UPDATE tags SET name = 'fish' WHERE id = 1"), 2);
  });
});
