// Every piece of the query syntax against hand-written SQL, through REST and as a live query.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { alice, bob, guardedTable, inEachMode, withServer } from '../support/index.js';

const schema = `
  CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
  CREATE TYPE pair AS (x int, y text);
  CREATE TABLE items (
    id int PRIMARY KEY, name text, code varchar(3), price numeric(6,2), flag boolean, mood mood,
    at timestamptz, nums int[], span int4range, data jsonb, raw json, doc tsvector, pair pair,
    "order" int, "Größe mm" int, t0 int, key text);
  INSERT INTO items VALUES
    (1, 'fat cats', 'abc', 1.00, true, 'glad', '2020-01-01Z', '{1,2}', '[1,5)',
     '{"a":{"b":1},"list":[1,2,3],"s":"x"}', '{"k": 1.10}', 'cat fat', (1,'p'), 3, 10, 7, 'k'),
    (2, 'a,b:(c)"d"', 'ab', 1.01, false, 'sad', '2021-01-01Z', '{2,3}', '[5,9)',
     '{"a":{"b":20},"list":[],"s":"y"}', '{"k": 2}', 'rat', (2,'q'), 2, 20, 8, 'l'),
    (3, 'Rats ate 5*', 'ABC', 12.30, NULL, 'fine', '2021-01-01Z', '{}', '[20,30)',
     '{"a":null,"0":"zero"}', '[]', 'cat rat', NULL, 1, 30, 9, 'm');
  INSERT INTO items (id) VALUES (4);

  CREATE TABLE users (id int PRIMARY KEY, name text, boss_id int REFERENCES users, password text);
  CREATE TABLE profiles (user_id int PRIMARY KEY REFERENCES users, bio text);
  CREATE TABLE posts (id int PRIMARY KEY, title text, score int,
    author_id int REFERENCES users, editor_id int REFERENCES users);
  CREATE TABLE comments (id int PRIMARY KEY, post_id int REFERENCES posts ON DELETE CASCADE,
    body text, only_for uuid);
  CREATE TABLE tags (id int PRIMARY KEY, name text);
  CREATE TABLE post_tags (post_id int REFERENCES posts ON DELETE CASCADE,
    tag_id int REFERENCES tags, PRIMARY KEY (post_id, tag_id));
  CREATE TABLE votes (id int PRIMARY KEY, post_id int, tag_id int,
    FOREIGN KEY (post_id, tag_id) REFERENCES post_tags ON DELETE CASCADE);
  CREATE VIEW scores WITH (security_barrier) AS SELECT author_id, sum(score) FROM posts GROUP BY 1;
  CREATE VIEW ranking AS SELECT id, score FROM posts ORDER BY score DESC, id;
  ALTER TABLE comments ENABLE ROW LEVEL SECURITY;
  CREATE POLICY visible ON comments USING (only_for IS NULL OR only_for = auth.uid());
  GRANT SELECT ON ALL TABLES IN SCHEMA public TO authenticated;
  REVOKE SELECT ON users FROM authenticated;
  GRANT SELECT (id, name, boss_id) ON users TO authenticated;

  INSERT INTO users VALUES (1, 'zed', NULL, 'x'), (2, 'amy', 1, 'y'), (3, 'max', 1, 'z');
  INSERT INTO profiles VALUES (2, 'writes');
  INSERT INTO posts VALUES (1, 'one', 5, 1, 2), (2, 'two', 9, 2, NULL), (3, 'three', 5, 2, 1),
    (4, 'four', 1, NULL, NULL);
  INSERT INTO comments VALUES (3, 1, 'c', NULL), (1, 1, 'a', NULL), (2, 1, 'b', '${alice.sub}'),
    (4, 2, 'hidden', '${bob.sub}'), (5, 3, 'e', NULL);
  INSERT INTO tags VALUES (1, 'red'), (2, 'blue'), (3, 'unused');
  INSERT INTO post_tags VALUES (1, 2), (1, 1), (2, 2);
  INSERT INTO votes VALUES (1, 1, 2), (2, 2, 2);`;

const env = {
  ROWCAST_TABLES:
    'items, users, profiles, posts, comments, tags, post_tags, votes, scores, ranking',
};

const FILTERS = {
  'id=eq.2': 'id = 2',
  'name=neq.fat cats': `name <> 'fat cats'`,
  'name=not.eq.fat+cats': `name <> 'fat cats'`,
  'id=gt.1&id=lte.3': 'id IN (2, 3)',
  'id=gte.2&id=lt.3': 'id = 2',
  'name=eq.a,b:(c)"d"': 'id = 2',
  'code=eq.abcd': 'false',
  'code=in.(abcd,ab)': 'id = 2',
  'price=eq.1.0': 'id = 1',
  'price=eq.1.004': 'false',
  'mood=gt.sad': `mood > 'sad'`,
  'at=eq.2021-01-01T01:00:00%2B01': 'id IN (2, 3)',
  'name=like.*ats*': `name LIKE '%ats%'`,
  'name=like.*\\*': 'id = 3',
  'name=ilike.rats%25': 'id = 3',
  'name=match.^[a-f]': `name ~ '^[a-f]'`,
  'code=imatch.^abc$': `code ~* '^abc$'`,
  'name=like(any).{fat*,Rats*}': 'id IN (1, 3)',
  'name=ilike(all).{*a*,*TS*}': 'id IN (1, 3)',
  'id=eq(any).{1,4}': 'id IN (1, 4)',
  'id=gt(all).{1,2}': 'id > 2',
  'name=in.("a,b:(c)\\"d\\"",fat cats)': 'id IN (1, 2)',
  'id=in.()': 'false',
  'mood=not.in.(sad,fine)': 'id = 1',
  'flag=is.true': 'flag',
  'flag=not.is.false': 'flag IS NOT FALSE',
  'flag=is.unknown': 'flag IS NULL',
  'name=is.NULL': 'id = 4',
  'name=is.not_null': 'id < 4',
  'code=isdistinct.abc': 'id > 1',
  'nums=cs.{2}': 'id IN (1, 2)',
  'nums=cd.{1,2,9}': 'id IN (1, 3)',
  'nums=ov.{3,4}': 'id = 2',
  'nums=eq.{2,3}': 'id = 2',
  'span=cs.[2,3]': 'id = 1',
  'span=sl.[9,10)': `span << '[9,10)'`,
  'span=sr.(0,4)': `span >> '(0,4)'`,
  'span=nxr.[0,9)': `span &< '[0,9)'`,
  'span=nxl.[5,6)': `span &> '[5,6)'`,
  'span=adj.[9,20)': 'id IN (2, 3)',
  'data=cs.{"a":{"b":1}}': 'id = 1',
  'data->a->b=gt.3': 'id = 2',
  'data->a->>b=lt.3': 'id IN (1, 2)',
  'data->list->>-1=eq.3': 'id = 1',
  'data->>"0"=eq.zero': 'id = 3',
  'raw->>k=eq.1.10': 'id = 1',
  'pair->>y=eq.q': 'id = 2',
  'pair=eq.(1,p)': 'id = 1',
  'nums->0=eq.2': 'id = 2',
  'doc=fts(simple).cat%26!rat': 'id = 1',
  'doc=plfts(simple).rat cat': 'id = 3',
  'name=phfts(english).fat cat': 'id = 1',
  'name=not.wfts(english).rats or cats': 'id = 2',
  '"order"=eq.3&Größe mm=lt.15&t0=eq.7&key=eq.k': 'id = 1',
  'or=(id.eq.4,and(flag.is.true,price.lt.2))': 'id IN (1, 4)',
  'not.or=(id.in.(1,2),name.eq."a,b")': 'id = 3',
  'and=(not.and(id.gt.1,id.lt.4),or(nums.cs.{1,2},span.ov."[0,2)",name.is.null))': 'id IN (1, 4)',
  'or=(data->a->>b.eq.20, name.not.like.*a*)&or=(id.lt.3)': 'id = 2',
};

/** SQL for an embedded object and an embedded array. */
const one = (sql) => `(SELECT to_json(o) FROM (${sql}) o)`;
const many = (sql) => `(SELECT coalesce(json_agg(m), '[]') FROM (${sql}) m)`;

const author = one('SELECT name FROM users WHERE id = p.author_id');
const tags = (rest) =>
  many(`SELECT name FROM tags JOIN post_tags ON tag_id = id WHERE post_id = p.id ${rest}`);
const commented = (rest = '') => `EXISTS (SELECT FROM comments WHERE post_id = p.id ${rest})`;

const SHAPES = {
  items: 'SELECT * FROM items ORDER BY id',
  'public.items?select=n:name,price::text,"order",Größe mm,t0,key': `
    SELECT name AS n, price::text, "order", "Größe mm", t0, key FROM items ORDER BY id`,
  'items?select=data->a->b,first:data->list->>0::int,raw->k,pair->x,nums->1': `
    SELECT data->'a'->'b' AS b, (data->'list'->>0)::int AS first, raw->'k' AS k, (pair).x,
      nums[2] AS nums FROM items ORDER BY id`,
  'items?select=id&order=at.desc': 'SELECT id FROM items ORDER BY at DESC, id',
  'items?select=id&order=flag.desc.nullslast':
    'SELECT id FROM items ORDER BY flag DESC NULLS LAST, id',
  'items?select=id&order=mood.nullsfirst': 'SELECT id FROM items ORDER BY mood NULLS FIRST',
  'items?select=id&order=data->a->b.desc,order': `
    SELECT id FROM items ORDER BY data->'a'->'b' DESC, "order"`,
  'items?select=name&order=price.desc&limit=2&offset=1': `
    SELECT name FROM items ORDER BY price DESC LIMIT 2 OFFSET 1`,
  'items?limit=0': 'SELECT WHERE false',
  scores: 'SELECT * FROM scores ORDER BY 1',
  'scores?sum=gt.1&order=sum.desc&limit=1': 'SELECT * FROM scores ORDER BY sum DESC LIMIT 1',
  ranking: 'SELECT * FROM ranking',
};

const EMBEDDINGS = {
  'posts?select=*,author:users!author_id(name)': `
    SELECT *, ${author} AS author FROM posts p ORDER BY id`,
  'posts?select=a:author_id(name),b:posts_author_id_fkey(name),c:users!posts_author_id_fkey(name)': `
    SELECT ${author} AS a, ${author} AS b, ${author} AS c FROM posts p ORDER BY id`,
  'posts?select=id,comments(*)': `
    SELECT id, ${many('SELECT * FROM comments WHERE post_id = p.id ORDER BY id')} AS comments
    FROM posts p ORDER BY id`,
  'posts?select=id,tags(name)': `SELECT id, ${tags('ORDER BY id')} AS tags FROM posts p ORDER BY id`,
  'posts?select=id,t:tags!post_tags(name)&t.order=name&t.limit=1': `
    SELECT id, ${tags('ORDER BY name LIMIT 1')} AS t FROM posts p ORDER BY id`,
  'posts?select=id,tags(name)&tags.offset=1': `
    SELECT id, ${tags('ORDER BY id OFFSET 1')} AS tags FROM posts p ORDER BY id`,
  'posts?select=id,tags!inner(name)&tags.or=(name.eq.red,name.eq.pink)': `
    SELECT id, ${tags(`AND name IN ('red', 'pink')`)} AS tags FROM posts p WHERE id IN
      (SELECT post_id FROM post_tags JOIN tags ON tag_id = id WHERE name IN ('red', 'pink'))
    ORDER BY id`,
  'posts?select=id,comments!inner()': `SELECT id FROM posts p WHERE ${commented()} ORDER BY id`,
  'posts?select=id,comments()&comments=is.null': `
    SELECT id FROM posts p WHERE NOT ${commented()} ORDER BY id`,
  'posts?select=id,comments()&comments.body=eq.e&or=(comments.not.is.null,score.eq.9)': `
    SELECT id FROM posts p WHERE ${commented(`AND body = 'e'`)} OR score = 9 ORDER BY id`,
  'posts?select=id,author:author_id(name)&order=author(name).desc.nullslast&limit=3': `
    SELECT p.id, ${author} AS author FROM posts p LEFT JOIN users u ON u.id = author_id
    ORDER BY u.name DESC NULLS LAST, p.id LIMIT 3`,
  'posts?select=id,...author_id(by:name,...profiles(*))': `
    SELECT p.id, name AS by, f.* FROM posts p LEFT JOIN users u ON u.id = author_id
    LEFT JOIN profiles f ON user_id = u.id ORDER BY p.id`,
  'comments?select=id,posts!inner(title,author:author_id!inner(name))&posts.author.name=eq.amy': `
    SELECT c.id, ${one(`SELECT p.title, ${author} AS author`)} AS posts
    FROM comments c JOIN posts p ON p.id = post_id JOIN users u ON u.id = author_id
    WHERE u.name = 'amy' ORDER BY c.id`,
  'users?select=id,profiles(bio),boss:boss_id(name),staff:users(id)': `
    SELECT id, ${one('SELECT bio FROM profiles WHERE user_id = u.id')} AS profiles,
      ${one('SELECT name FROM users WHERE id = u.boss_id')} AS boss,
      ${many('SELECT id FROM users WHERE boss_id = u.id ORDER BY id')} AS staff
    FROM users u ORDER BY id`,
  'post_tags?select=*,votes(id)': `
    SELECT *, ${many('SELECT id FROM votes WHERE (post_id, tag_id) = (l.post_id, l.tag_id)')} AS votes
    FROM post_tags l ORDER BY 1, 2`,
};

const AGGREGATES = {
  'comments?select=count()': 'SELECT count(*) FROM comments',
  'comments?select=count&body=eq.none': `SELECT count(*) FROM comments WHERE body = 'none'`,
  'posts?select=score.sum(),low:score.min(),title.max(),score.avg()::int,n:editor_id.count()': `
    SELECT sum(score), min(score) AS low, max(title), avg(score)::int, count(editor_id) AS n
    FROM posts`,
  'posts?select=author_id,score.avg()':
    'SELECT author_id, avg(score) FROM posts GROUP BY 1 ORDER BY 1',
  'posts?select=s:score,count()&order=count.desc,score.desc&limit=2': `
    SELECT score AS s, count(*) FROM posts GROUP BY 1 ORDER BY 2 DESC, 1 DESC LIMIT 2`,
  'items?select=data->a->>b::int.sum()': `SELECT sum((data->'a'->>'b')::int) FROM items`,
  'posts?select=score.sum(),author:author_id(name)': `
    SELECT sum(score), ${author}::jsonb AS author FROM posts p GROUP BY 2
    ORDER BY min(${author}::text)`,
  'comments?select=count(),...posts(title)': `
    SELECT count(*), title FROM comments LEFT JOIN posts p ON p.id = post_id GROUP BY 2 ORDER BY 2`,
  'posts?select=id,comments(count)': `
    SELECT id, ${many('SELECT count(*) FROM comments WHERE post_id = p.id')} AS comments
    FROM posts p ORDER BY id`,
};

const filtered = Object.entries(FILTERS).map(([filter, where]) => [
  `items?select=id&${filter}`,
  `SELECT id FROM items WHERE ${where} ORDER BY id`,
]);

withServer('the query syntax', { schema, env }, (app) => {
  const groups = {
    filters: filtered,
    'selection and order': Object.entries(SHAPES),
    embeddings: Object.entries(EMBEDDINGS),
    aggregates: Object.entries(AGGREGATES),
  };
  for (const [name, cases] of Object.entries(groups)) {
    test(name, async () => {
      const client = await app.connect(alice);
      for (const [query, sql] of cases) {
        const expected = await app.db.selectAs(alice, sql);
        const { json } = await app.server.rest('GET', query, { as: alice });
        assert.deepEqual({ [query]: json }, { [query]: expected });
        const { rows } = await client.subscribe(query);
        assert.deepEqual({ [query]: rows }, { [query]: expected });
      }
    });
  }

  test('a row is the text that to_json gives', async () => {
    const { text } = await app.server.rest('GET', 'items?id=in.(1,3)', { as: alice });
    const rows = `SELECT string_agg(to_json(i)::text, ',' ORDER BY id) FROM items i WHERE id IN (1, 3)`;
    assert.equal(text, `[${await app.db.value(rows)}]`);
  });
});

inEachMode('every kind of query follows writes', { schema, env }, (app) => {
  const writes = [
    `UPDATE items SET t0 = t0; UPDATE items SET key = key || '', "Größe mm" = "Größe mm" + 1`,
    `UPDATE users SET name = 'bea' WHERE id = 1; UPDATE tags SET name = 'pink' WHERE id = 2`,
    `INSERT INTO post_tags VALUES (4, 1); DELETE FROM post_tags WHERE (post_id, tag_id) = (1, 2)`,
    `UPDATE comments SET post_id = 4 WHERE id = 5; UPDATE comments SET only_for = NULL`,
    `UPDATE users SET name = 'amy' WHERE id = 1; INSERT INTO profiles VALUES (1, 'leads')`,
    `DELETE FROM posts WHERE id = 1; UPDATE posts SET author_id = 3, score = 7 WHERE id = 4`,
  ];

  test('filters, embeddings, aggregates and views', async () => {
    const client = await app.connect(alice);
    const cases = [...filtered, ...Object.entries({ ...SHAPES, ...EMBEDDINGS, ...AGGREGATES })];
    const live = await Promise.all(cases.map(([query]) => client.subscribe(query)));
    for (const write of writes) {
      await app.db.query(write);
      for (const [i, [query, sql]] of cases.entries())
        if (query.includes('items') === write.includes('items')) await live[i].matches(sql);
    }
  });
});

const keyedSchema = `
  CREATE FUNCTION spares(n int) RETURNS boolean STABLE LANGUAGE plpgsql
    AS 'BEGIN RETURN 1 / n IS NOT NULL; END';
  ${guardedTable('single', 'id bigint PRIMARY KEY, n int', 'spares(n)')}
  ${guardedTable('double', 'id bigint, n int, PRIMARY KEY (id, n)', 'spares(n)')}
  INSERT INTO single VALUES (0, 0);
  INSERT INTO double VALUES (0, 0);
  CREATE TYPE size AS ENUM ('small', 'large');
  CREATE DOMAIN shirt_size AS size;
  ${guardedTable('shirts', 'size shirt_size PRIMARY KEY', 'true')}`;

withServer('reading a changed row under row security', { schema: keyedSchema }, (app) => {
  // The policy fails on row 0, which a scan of the table would bring to it.
  test('looks at no other row', async () => {
    const client = await app.connect(alice);
    for (const table of ['single', 'double']) {
      const live = await client.subscribe(`${table}?id=gt.0`);
      await app.db.query(`INSERT INTO ${table} VALUES (1, 1)`);
      await live.becomes([{ id: 1, n: 1 }]);
    }
  });

  test('works for a key that no index can serve there', async () => {
    const live = await (await app.connect(alice)).subscribe('shirts');
    await app.db.query(`INSERT INTO shirts VALUES ('large')`);
    await live.becomes([{ size: 'large' }]);
  });
});
