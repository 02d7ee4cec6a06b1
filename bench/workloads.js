// What is subscribed to and what is written. Each workload is a function of the number of users.
//
// Write number $1 goes to user `$1 % users` and room `$1 % rooms`. User n must see the writes whose
// number is n modulo `stride`: that is how the load generator knows what it is waiting for.
import { user } from '../tests/support/index.js';

const ROOM_SIZE = 20;
export const NEWEST = 'order=id.desc&limit=50';
const OWN = 'owner_id = auth.uid()';
export const IN_ROOM =
  'EXISTS (SELECT FROM members m WHERE m.room_id = items.room_id AND m.user_id = auth.uid())';

export const roomsOf = (users) => Math.ceil(users / ROOM_SIZE);
export const newest = (where = 'true', table = 'items') =>
  `SELECT * FROM ${table} WHERE ${where} ORDER BY id DESC LIMIT 50`;
export const policy = (using, table = 'items') => `
  ALTER TABLE ${table} ENABLE ROW LEVEL SECURITY;
  CREATE POLICY main ON ${table} USING (${using});`;
const insert = (users, table = 'items') =>
  `INSERT INTO ${table} (stamp, owner_id, room_id)
   VALUES ($1, user_id($1 % ${users}), $1 % ${roomsOf(users)})`;

export const owner = (users) => ({
  users,
  rows: 50 * users,
  setup: policy(OWN),
  tables: 'items',
  write: insert(users),
  claims: user,
  query: () => `items?${NEWEST}`,
  oracle: () => newest(),
  stride: () => users,
});

/** Few rows, because the first read under some of these policies cannot use an index. */
const variant = (setup, more) => (users) => ({
  ...owner(users),
  rows: 5 * users,
  setup,
  ...more?.(users),
});
const byRoom = (users) => ({ stride: () => roomsOf(users) });
const withClaims = (claims) => (users) => ({
  ...byRoom(users),
  claims: (n) => ({ ...user(n), ...claims(n % roomsOf(users)) }),
});

export const rooms = (users) => ({
  ...owner(users),
  ...byRoom(users),
  setup: policy(IN_ROOM),
  query: (n) => `items?room_id=eq.${n % roomsOf(users)}&${NEWEST}`,
  condition: (n) => `{roomId: ${n % roomsOf(users)}}`,
  oracle: (n) => newest(`room_id = ${n % roomsOf(users)}`),
});

/** A ladder starts with `rates`, or PostGraphile's with `peerRates`. A target is a rate and its p99. */
export const HEADLINE = {
  owner: {
    title: 'OWNER',
    rates: [5000, 10_000],
    peerRates: [1],
    targets: [
      [5000, 50],
      [10_000, 50],
    ],
    define: owner,
  },
  'owner-filter': {
    title: 'OWNER, with an owner filter',
    modes: ['trigger'],
    rates: [1000, 5000],
    peerRates: [250],
    targets: [[1000, 25]],
    define: (users) => ({
      ...owner(users),
      query: (n) => `items?owner_id=eq.${user(n).sub}&${NEWEST}`,
      condition: (n) => `{ownerId: "${user(n).sub}"}`,
    }),
  },
  rooms: {
    title: 'ROOMS',
    rates: [2000, 5000],
    peerRates: [20],
    targets: [
      [2000, 100],
      [5000, 100],
    ],
    define: rooms,
  },
  broadcast: {
    title: 'BROADCAST',
    modes: ['trigger'],
    rates: [1000, 4000],
    peerRates: [1],
    targets: [[1000, 100]],
    define: (users) => ({ ...owner(users), setup: '', stride: () => 1 }),
  },
};

const TABLES = 200;

function manyTables(users) {
  const names = Array.from({ length: TABLES }, (_, i) => `items_${i}`);
  const create = (name) => `
    CREATE TABLE ${name} (LIKE items INCLUDING ALL);
    GRANT SELECT ON ${name} TO authenticated;
    ${policy(OWN, name)}`;
  const branch = (name, i) => `WHEN ${i} THEN ${insert(users, name)};`;
  return {
    ...owner(users),
    rows: 0,
    setup: `${names.map(create).join('')}
      CREATE FUNCTION write(int) RETURNS void LANGUAGE plpgsql
      AS $$ BEGIN CASE $1 % ${users} % ${TABLES} ${names.map(branch).join('')} END CASE; END $$;`,
    tables: 'public.*',
    write: 'SELECT write($1)',
    query: (n) => `${names[n % TABLES]}?${NEWEST}`,
    oracle: (n) => newest('true', names[n % TABLES]),
  };
}

/** Each runs at one rate, in trigger mode. */
export const VARIANTS = {
  'policy-select': {
    title: 'Policy `(select auth.uid()) = owner_id`',
    define: variant(policy('(SELECT auth.uid()) = owner_id')),
  },
  'policy-claim': {
    title: 'Policy on a nested claim; 20 see each write',
    define: variant(
      policy(`room_id = (auth.jwt() -> 'app_metadata' ->> 'org')::int`),
      withClaims((org) => ({ app_metadata: { org } })),
    ),
  },
  'policy-any': {
    title: 'Policy `= ANY` of a claim; 20 see each write',
    define: variant(
      policy(`room_id = ANY (ARRAY(SELECT jsonb_array_elements_text(auth.jwt() -> 'rooms')::int))`),
      withClaims((room) => ({ rooms: [room, -1] })),
    ),
  },
  'policy-in': {
    title: 'Policy `IN` a subquery; 20 see each write',
    define: variant(
      policy('room_id IN (SELECT room_id FROM members WHERE user_id = auth.uid())'),
      byRoom,
    ),
  },
  'policy-helper': {
    title: 'Policy `IN` a SECURITY DEFINER helper; 20 see each write',
    define: variant(
      `CREATE FUNCTION my_rooms() RETURNS SETOF int LANGUAGE sql STABLE SECURITY DEFINER
       AS $$ SELECT room_id FROM members WHERE user_id = auth.uid() $$;
       ${policy('room_id IN (SELECT my_rooms())')}`,
      byRoom,
    ),
  },
  'policy-or': {
    title: 'Policies for owner, public or staff, and a restrictive one',
    define: variant(
      `${policy('owner_id = (SELECT auth.uid()) OR is_public')}
       CREATE POLICY staff ON items USING ((SELECT auth.jwt() ->> 'staff') = 'true');
       CREATE POLICY sane ON items AS RESTRICTIVE USING (room_id >= 0);`,
      (users) => ({
        claims: (n) => ({ ...user(n), staff: n === 0 }),
        stride: (n) => (n === 0 ? 1 : users),
      }),
    ),
  },
  unroutable: {
    title: 'A policy that cannot be routed',
    rate: 500,
    targets: [['CPU per user per write, µs', '≤', 2.7]],
    define: variant(policy('owner_id::text LIKE (SELECT auth.uid()::text)'), () => ({ rows: 0 })),
  },
  updates: {
    title: 'Updates',
    define: (users) => ({
      ...owner(users),
      write: `UPDATE items SET stamp = $1 WHERE id = 1 + $1 % ${50 * users}`,
    }),
  },
  deletes: {
    title: 'Deletes, which refill the window',
    // Write n deletes the row stamped n, which is its owner's newest.
    define: (users) => ({
      ...owner(users),
      rows: 75 * users,
      seed: `INSERT INTO items (stamp, owner_id, room_id)
             SELECT n, user_id(n % ${users}), 0 FROM generate_series(${75 * users}, 1, -1) n`,
      write: `DELETE FROM items WHERE id = ${75 * users} + 1 - $1`,
      removals: true,
    }),
  },
  wide: {
    title: 'Rows of 20 KB',
    rate: 500,
    define: variant(`${policy(OWN)}
      ALTER TABLE items ALTER body SET STORAGE EXTERNAL, ALTER body SET DEFAULT repeat('x', 20000);`),
  },
  'long-result': {
    title: 'Results of 1,000 rows',
    users: 100,
    define: (users) => ({
      ...owner(users),
      rows: 1000 * users,
      query: () => 'items?order=id.desc&limit=1000',
      oracle: () => 'SELECT * FROM items ORDER BY id DESC LIMIT 1000',
    }),
  },
  tables: { title: '200 tables', define: manyTables },
  embedding: {
    title: 'An embedded row',
    likePlain: true,
    define: (users) => ({
      ...owner(users),
      setup: `${policy(OWN)} ALTER TABLE items ADD FOREIGN KEY (owner_id) REFERENCES users;`,
      tables: 'items, users',
      query: () => `items?select=*,author:users(name)&${NEWEST}`,
      oracle: () => `
        SELECT *, (SELECT to_json(u) FROM (SELECT name FROM users WHERE id = owner_id) u) AS author
        FROM items ORDER BY id DESC LIMIT 50`,
    }),
  },
  aggregate: {
    title: 'A count and a maximum',
    likePlain: true,
    define: (users) => ({
      ...owner(users),
      query: () => 'items?select=count(),stamp:stamp.max()',
      oracle: () => 'SELECT count(*), max(stamp) AS stamp FROM items',
    }),
  },
  supabase: {
    title: 'Supabase `postgres_changes` events',
    likePlain: true,
    define: (users) => ({
      ...owner(users),
      protocol: 'supabase',
      oracle: () => 'SELECT * FROM items WHERE stamp > 0',
    }),
  },
  membership: {
    title: 'A membership is added',
    rate: 200,
    // Write n lets one user into a room of one row, which is stamped n and newer than the last.
    define: (users) => ({
      ...owner(users),
      seed: `INSERT INTO items (stamp, owner_id, room_id)
             SELECT n, user_id(0), ${users} + n FROM generate_series(1, 5000) n`,
      setup: policy('room_id IN (SELECT room_id FROM members WHERE user_id = auth.uid())'),
      write: `INSERT INTO members VALUES (user_id($1 % ${users}), ${users} + $1)`,
    }),
  },
};

export const millionRows = (users, rows) => ({
  ...owner(users),
  rows,
  tables: 'items, notes',
  write: 'UPDATE items SET stamp = $1',
  stride: () => 1,
});

/** Ten clients of another table, to show what a workload does to bystanders. */
export const bystanders = {
  ...owner(10),
  write: insert(10, 'notes'),
  query: () => `notes?${NEWEST}`,
  oracle: () => newest('true', 'notes'),
  stride: () => 1,
};

/** The SQL that makes the common schema into `workload`'s. */
export function setupSql({ users, rows, seed, setup }) {
  const everyone = `FROM generate_series(0, ${users - 1}) n`;
  const usualSeed = `
    INSERT INTO items (owner_id, room_id)
    SELECT user_id(n % ${users}), n % ${roomsOf(users)} FROM generate_series(0, ${rows - 1}) n`;
  return `
    INSERT INTO users SELECT user_id(n), 'user ' || n ${everyone};
    INSERT INTO members SELECT user_id(n), n % ${roomsOf(users)} ${everyone};
    ${seed ?? usualSeed};
    CREATE INDEX ON items (owner_id, id);
    CREATE INDEX ON items (room_id, id);
    ${setup}`;
}
