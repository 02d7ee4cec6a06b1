// Queries and policies one step away from the plain window, each of which has a target in units.
import { user } from '../../tests/support/index.js';
import { measureUnit, shape } from '../cost.js';
import { IN_ROOM, NEWEST, newest, owner, policy, rooms, roomsOf } from '../workloads.js';

const sharedBy = (title, using, claims = user) =>
  shape({
    title: `1,000 users under ${title}`,
    target: 2,
    users: 1000,
    define: (users) => ({
      ...owner(users),
      rows: 1000,
      setup: policy(using),
      claims,
      write: 'INSERT INTO items (stamp, owner_id, room_id) VALUES ($1, user_id(0), 0)',
    }),
  });

/** One room, in which four authors have written 9,000 items each. */
const withAuthors = (users) => ({
  ...owner(users),
  seed: `INSERT INTO items (owner_id, room_id)
         SELECT user_id(n % least(4, ${users})), 0 FROM generate_series(1, 36000) n`,
  setup: `${policy(IN_ROOM)}
    UPDATE members SET room_id = 0;
    ALTER TABLE users ADD last_seen timestamptz;
    ALTER TABLE items ADD FOREIGN KEY (owner_id) REFERENCES users`,
  tables: 'items, users',
  query: () => `items?select=*,author:users(name)&room_id=eq.0&${NEWEST}`,
  oracle: () => `
    SELECT *, (SELECT to_json(u) FROM (SELECT name FROM users WHERE id = owner_id) u) AS author
    FROM items WHERE room_id = 0 ORDER BY id DESC LIMIT 50`,
});

/** Each write moves one row. `value(n)` is SQL for the sort key that number n gives. */
const orderedBy = (title, type, value, limit) =>
  shape({
    title: `${limit ? `The first ${limit} of ` : ''}9,000 rows ordered by ${title}`,
    target: 3,
    users: 1,
    define: (users) => ({
      ...owner(users),
      rows: 9000 * users,
      setup: `${policy('owner_id = auth.uid()')}
        CREATE TYPE urgency AS ENUM ('low', 'normal', 'high');
        ALTER TABLE items ADD place ${type};
        UPDATE items SET place = ${value('id')}`,
      write: `UPDATE items SET stamp = $1, place = ${value('$1')} WHERE id = 1 + $1 * 37 % 9000`,
      query: () => `items?select=id,stamp,place&order=place${limit ? `&limit=${limit}` : ''}`,
      oracle: () => `SELECT id, stamp, place FROM items ORDER BY place, id LIMIT ${limit ?? 'ALL'}`,
    }),
  });

const totals = (title, query, oracle) =>
  shape({
    title: `A count and a sum over 400,000 rows${title}`,
    target: 3,
    users: 1,
    define: (users, { smoke }) => ({
      ...owner(users),
      rows: 0,
      setup: `
        CREATE TABLE orders (id serial PRIMARY KEY, region int NOT NULL, cents int NOT NULL);
        INSERT INTO orders (region, cents)
        SELECT n % 10, n % 1000 FROM generate_series(1, ${smoke ? 4000 : 400_000}) n;
        GRANT SELECT ON orders TO authenticated`,
      tables: 'orders',
      write: 'INSERT INTO orders (region, cents) VALUES ($1 % 10, $1)',
      query: () => `orders?${query}`,
      oracle: () => oracle,
    }),
  });

function partitioned(users, { smoke }) {
  const count = smoke ? 7 : 700;
  const partition = (_, i) =>
    `CREATE TABLE events_${i} PARTITION OF events FOR VALUES IN (${i});`;
  return {
    ...owner(users),
    rows: 0,
    setup: `
      CREATE TABLE events (id serial, day int, owner_id uuid NOT NULL, PRIMARY KEY (id, day))
      PARTITION BY LIST (day);
      ${Array.from({ length: count }, partition).join('')}
      INSERT INTO events (day, owner_id)
      SELECT n / 20, user_id(n % ${users}) FROM generate_series(0, ${20 * count - 1}) n;
      GRANT SELECT ON events TO authenticated;
      ${policy('owner_id = auth.uid()', 'events')}`,
    tables: 'events',
    write: `INSERT INTO events (day, owner_id) VALUES (${count - 1}, user_id($1 % ${users}))`,
    query: () => `events?${NEWEST}`,
    oracle: () => newest('true', 'events'),
  };
}

export default {
  unit: {
    title: 'The unit: a write that one user sees in a plain window',
    takes: 7,
    targets: [['PostgreSQL, ms', '≤', 0.5]],
    measure: measureUnit,
  },

  public: sharedBy('`using (true)`', 'true'),
  'signed-in': sharedBy('a signed-in check', '(SELECT auth.uid()) IS NOT NULL'),
  tenant: sharedBy('one tenant claim', `room_id = (auth.jwt() ->> 'tenant')::int`, (n) => ({
    ...user(n),
    tenant: 0,
  })),

  'unread-embedded': shape({
    title: 'An update of a column that nothing reads, in an embedded table',
    target: 3,
    users: 50,
    define: (users) => ({
      ...withAuthors(users),
      write: 'UPDATE users SET last_seen = now() WHERE id = user_id($1 % 4)',
    }),
  }),
  'unread-policy': shape({
    title: 'An update of a column that nothing reads, in a table that a policy reads',
    target: 3,
    users: 200,
    define: (users) => ({
      ...owner(users),
      seed: `INSERT INTO items (owner_id, room_id) SELECT user_id(0), n % 100
             FROM generate_series(1, 10000) n`,
      setup: `
        CREATE TABLE rooms (id int PRIMARY KEY, archived boolean DEFAULT false, visits int DEFAULT 0);
        INSERT INTO rooms SELECT generate_series(0, 99);
        UPDATE members SET room_id = 0;
        GRANT SELECT ON rooms TO authenticated;
        ${policy(`EXISTS (SELECT FROM rooms r JOIN members m ON m.room_id = r.id
                          WHERE r.id = items.room_id AND NOT r.archived AND m.user_id = auth.uid())`)}`,
      write: 'UPDATE rooms SET visits = visits + 1 WHERE id = 0',
      query: () => `items?room_id=eq.0&${NEWEST}`,
      oracle: () => newest('room_id = 0'),
    }),
  }),
  'parent-renamed': shape({
    title: 'An embedded parent with 9,000 children is renamed',
    target: 6,
    users: 20,
    define: (users) => ({
      ...withAuthors(users),
      write: `UPDATE users SET name = 'name ' || $1 WHERE id = user_id($1 % 4)`,
    }),
  }),

  'order-text': orderedBy('collated text', 'text COLLATE "en-x-icu"', (n) => `md5(${n}::text)`),
  'order-text-window': orderedBy('collated text', 'text COLLATE "en-x-icu"', (n) => `md5(${n}::text)`, 50),
  'order-numeric': orderedBy('numeric', 'numeric(10, 2)', (n) => `${n} * 7919 % 100000 / 100.0`),
  'order-enum': orderedBy('an enum', 'urgency', (n) => `(enum_range(NULL::urgency))[1 + ${n} % 3]`),

  totals: totals('', 'select=count(),cents.sum()', 'SELECT count(*), sum(cents) FROM orders'),
  'totals-grouped': totals(
    ', grouped',
    'select=region,count(),cents.sum()&order=region',
    'SELECT region, count(*), sum(cents) FROM orders GROUP BY region ORDER BY region',
  ),

  expiry: shape({
    title: 'A membership helper that checks an expiry against `now()`',
    target: 4,
    users: 200,
    define: (users) => ({
      ...owner(users),
      rows: 2 * users,
      setup: `
        ALTER TABLE members ADD until timestamptz NOT NULL DEFAULT now() + interval '1 year';
        CREATE FUNCTION my_rooms() RETURNS SETOF int LANGUAGE sql STABLE SECURITY DEFINER
        AS $$ SELECT room_id FROM members WHERE user_id = auth.uid() AND until > now() $$;
        ${policy('room_id IN (SELECT my_rooms())')}`,
    }),
  }),
  'joined-view': shape({
    title: "An SQL view that joins, and shows its base table's key",
    target: 4,
    users: 200,
    define: (users) => ({
      ...rooms(users),
      rows: 10 * users,
      setup: `${policy(IN_ROOM)}
        CREATE VIEW signed_items WITH (security_invoker) AS
        SELECT items.*, users.name FROM items JOIN users ON users.id = owner_id;
        GRANT SELECT ON signed_items TO authenticated`,
      tables: 'signed_items',
      query: (n) => `signed_items?room_id=eq.${n % roomsOf(users)}&${NEWEST}`,
      oracle: (n) => newest(`room_id = ${n % roomsOf(users)}`, 'signed_items'),
    }),
  }),
  partitions: shape({ title: '700 partitions', target: 4, users: 5, define: partitioned, takes: 7 }),

  'keyset-pages': shape({
    title: '500 keyset pages of one table, of which a write changes one',
    target: 2,
    users: 500,
    define: (users) => ({
      ...owner(users),
      rows: 20 * users,
      setup: '',
      write: `UPDATE items SET stamp = $1 WHERE id = 1 + $1 * 37 % ${20 * users}`,
      query: (n) => `items?id=gt.${20 * n}&id=lte.${20 * n + 20}&order=id`,
      oracle: (n) => `SELECT * FROM items WHERE id > ${20 * n} AND id <= ${20 * n + 20} ORDER BY id`,
    }),
  }),
};
