// More things that real apps do, in the same units as shapes.js. The page shows the worst.
import { user } from '../../tests/support/index.js';
import { shape } from '../cost.js';
import { IN_ROOM, NEWEST, newest, owner, policy, rooms, roomsOf } from '../workloads.js';

const USERS = 200;

/** `more(users)` is how it differs from `base`. */
const like = (base, title, more) =>
  shape({ title, users: USERS, define: (users) => ({ ...base(users), ...more(users) }) });

const readable = (table, columns) => `
  CREATE TABLE ${table} (${columns});
  GRANT SELECT ON ${table} TO authenticated;`;
const inRoom = (users) => (n) => `room_id = ${n % roomsOf(users)}`;

const roomsTable = (users) => `
  ${readable('rooms', 'id int PRIMARY KEY, team_id int')}
  INSERT INTO rooms SELECT n, n FROM generate_series(0, ${roomsOf(users) - 1}) n;
  ALTER TABLE items ADD FOREIGN KEY (room_id) REFERENCES rooms;`;

export default {
  'like-counts': like(rooms, 'A like, where each post embeds its count of likes', (users) => ({
    setup: `${policy(IN_ROOM)}
      ${readable('likes', 'id serial PRIMARY KEY, item_id int REFERENCES items')}
      INSERT INTO likes (item_id) SELECT id FROM items, generate_series(1, 5);
      CREATE INDEX ON likes (item_id)`,
    tables: 'items, likes',
    write: `INSERT INTO likes (item_id) VALUES (${50 * users} - $1 % 100)`,
    query: (n) => `items?select=id,likes(count)&room_id=eq.${n % roomsOf(users)}&${NEWEST}`,
    oracle: (n) => `
      SELECT id, (SELECT json_agg(c) FROM (SELECT count(*) FROM likes WHERE item_id = i.id) c) AS likes
      FROM (${newest(inRoom(users)(n))}) i`,
  })),

  inbox: like(rooms, 'A list of conversations, each with its latest message', (users) => ({
    setup: `${policy(IN_ROOM)} ${roomsTable(users)}
      ${policy('id IN (SELECT room_id FROM members WHERE user_id = auth.uid())', 'rooms')}`,
    tables: 'items, rooms',
    query: () => 'rooms?select=id,items(id,body)&items.order=id.desc&items.limit=1',
    oracle: () => `
      SELECT id, (SELECT json_agg(i) FROM (SELECT id, body FROM items WHERE room_id = rooms.id
                                           ORDER BY id DESC LIMIT 1) i) AS items
      FROM rooms ORDER BY id`,
  })),

  'third-page': like(rooms, 'The third page of a room, by offset', (users) => ({
    query: (n) => `items?room_id=eq.${n % roomsOf(users)}&${NEWEST}&offset=100`,
    oracle: (n) => `${newest(inRoom(users)(n))} OFFSET 100`,
  })),

  search: like(owner, 'A different text search for each of 200 users', (users) => ({
    setup: `
      UPDATE items SET body = 'a note about topic' || id % ${users};
      ALTER TABLE items ADD words tsvector GENERATED ALWAYS AS (to_tsvector('english', body)) STORED;
      CREATE INDEX ON items USING gin (words)`,
    write: `INSERT INTO items (owner_id, room_id, body)
            VALUES (user_id(0), 0, 'news about topic' || $1 % ${users})`,
    query: (n) => `items?select=id,body&words=wfts(english).topic${n}&${NEWEST}`,
    oracle: (n) => `SELECT id, body FROM items WHERE words @@ to_tsquery('english', 'topic${n}')
                    ORDER BY id DESC LIMIT 50`,
  })),

  timeline: like(owner, 'A timeline of 20 followed authors, through `!inner`', (users) => ({
    setup: `
      ${readable('follows', 'author_id uuid REFERENCES users, fan_id uuid, PRIMARY KEY (author_id, fan_id)')}
      INSERT INTO follows SELECT user_id((n + k) % ${users}), user_id(n)
      FROM generate_series(0, ${users - 1}) n, generate_series(1, 20) k;
      CREATE INDEX ON follows (fan_id);
      ALTER TABLE items ADD FOREIGN KEY (owner_id) REFERENCES users`,
    tables: 'items, users, follows',
    query: (n) =>
      `items?select=id,users!inner(name,follows!inner())&users.follows.fan_id=eq.${user(n).sub}&${NEWEST}`,
    oracle: (n) => `
      SELECT items.id, json_build_object('name', name) AS users
      FROM items JOIN users ON users.id = owner_id JOIN follows ON author_id = owner_id
      WHERE fan_id = user_id(${n}) ORDER BY items.id DESC LIMIT 50`,
  })),

  'helper-per-row': like(rooms, 'A PL/pgSQL helper for each row, or an admin helper', (users) => ({
    setup: `${roomsTable(users)}
      ALTER TABLE users ADD is_admin boolean NOT NULL DEFAULT false;
      CREATE FUNCTION is_admin() RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER
      AS $$ BEGIN RETURN (SELECT is_admin FROM users WHERE id = auth.uid()); END $$;
      CREATE FUNCTION may_read(room int) RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER
      AS $$ DECLARE team int; BEGIN
        SELECT team_id INTO team FROM rooms WHERE id = room;
        RETURN EXISTS (SELECT FROM members WHERE room_id = team AND user_id = auth.uid());
      END $$;
      ${policy('is_admin() OR may_read(room_id)')}`,
  })),

  'shared-with': like(owner, 'Documents shared through an array of users', (users) => ({
    rows: 5 * users,
    setup: `
      ALTER TABLE items ADD shared_with uuid[] NOT NULL DEFAULT '{}';
      ${policy('owner_id = (SELECT auth.uid()) OR (SELECT auth.uid()) = ANY (shared_with)')}`,
    write: `INSERT INTO items (owner_id, room_id, shared_with)
            VALUES (user_id($1 % ${users}), 0, ARRAY[user_id(($1 + 1) % ${users})])`,
  })),

  leaderboard: like(owner, 'A leaderboard view that groups and ranks, for 200 users', () => ({
    setup: `${policy('true')}
      CREATE VIEW leaders WITH (security_invoker) AS
      SELECT owner_id, count(*) AS score, rank() OVER (ORDER BY count(*) DESC) AS place
      FROM items GROUP BY owner_id;
      GRANT SELECT ON leaders TO authenticated`,
    tables: 'leaders',
    write: 'INSERT INTO items (owner_id, room_id) VALUES (user_id($1 % 10), 0)',
    query: () => 'leaders?order=place,owner_id&limit=10',
    oracle: () => 'SELECT * FROM leaders ORDER BY place, owner_id LIMIT 10',
  })),

  'mark-read': like(owner, 'All 50 rows marked as read, beside a count of the unread', (users) => ({
    write: `UPDATE items SET is_public = NOT is_public WHERE owner_id = user_id($1 % ${users})`,
    queries: () => [
      [`items?${NEWEST}`, newest()],
      ['items?select=count()&is_public=is.false', 'SELECT count(*) FROM items WHERE NOT is_public'],
    ],
  })),
};
