// Random changes to policies and to the schema. None of them breaks a query from queries.js.

const STAFF = `(auth.jwt() -> 'app' ->> 'staff')::boolean`;

const POLICIES = {
  rooms: [
    'id IN (SELECT my_rooms())',
    'open OR is_member(id)',
    'true',
    'EXISTS (SELECT FROM members m WHERE m.room_id = rooms.id AND m.user_id = auth.uid())',
  ],
  messages: [
    'EXISTS (SELECT FROM members m WHERE m.room_id = messages.room_id AND m.user_id = auth.uid())',
    'room_id IN (SELECT my_rooms())',
    `room_id = ANY (ARRAY(SELECT room_id FROM members WHERE user_id = auth.uid())) OR ${STAFF}`,
    'author_id = (SELECT auth.uid()) OR pinned',
    'is_member(room_id)',
    'room_id IN (SELECT current_rooms())',
    'auth.uid() IS NOT NULL',
    'room_id IN (SELECT id FROM rooms)',
    'room_id NOT IN (SELECT my_rooms()) AND author_id <> auth.uid()',
  ],
  notes: [
    'owner_id = auth.uid()',
    `(auth.jwt() ->> 'org') = org`,
    `org = auth.jwt() ->> 'org' AND (owner_id = auth.uid() OR ${STAFF})`,
    `owner_id IN (SELECT user_id FROM members WHERE room_id IN (SELECT my_rooms()))`,
  ],
  readings: [
    `owner_id::text = auth.jwt() ->> 'sub'`,
    `owner_id = auth.uid() OR score <= (auth.jwt() -> 'app' ->> 'level')::int`,
    'shard IN (SELECT my_rooms())',
  ],
};

const alterPolicy = (random, table) =>
  `ALTER POLICY main ON ${table} USING (${random.pick(POLICIES[table])})`;

export const firstPolicies = (random) =>
  Object.keys(POLICIES).map((table) => alterPolicy(random, table));

/** Runs `undo` if `change` is in effect already, which PostgreSQL reports as `condition`. */
const toggle = (change, condition, undo) =>
  `DO $$ BEGIN ${change}; EXCEPTION WHEN ${condition} THEN ${undo}; END $$`;

const MIGRATIONS = [
  (random) => alterPolicy(random, 'messages'),
  (random) => alterPolicy(random, 'messages'),
  (random) => alterPolicy(random, random.pick(Object.keys(POLICIES))),
  (random) =>
    toggle(
      `CREATE POLICY extra ON messages AS ${random.pick(['PERMISSIVE', 'RESTRICTIVE'])}
       USING (${random.pick(['score > 0', 'author_id = auth.uid()'])})`,
      'duplicate_object',
      'DROP POLICY extra ON messages',
    ),
  (random) => `ALTER TABLE notes ${random.pick(['ENABLE', 'DISABLE'])} ROW LEVEL SECURITY`,
  (random) =>
    `CREATE OR REPLACE FUNCTION my_rooms() RETURNS SETOF int LANGUAGE sql STABLE SECURITY DEFINER
     AS $$ SELECT room_id FROM public.members WHERE user_id = auth.uid()
           ${random.pick(['', 'AND room_id <> 2', 'UNION SELECT id FROM public.rooms WHERE open'])} $$`,
  (random) => {
    const table = random.pick(['messages', 'notes', 'readings']);
    const add = `ALTER TABLE ${table} ADD extra int DEFAULT ${random.between(1, 9)}`;
    return toggle(add, 'duplicate_column', `ALTER TABLE ${table} DROP extra`);
  },
  () =>
    toggle(
      'ALTER TABLE messages RENAME spare TO "Spare part"',
      'undefined_column',
      'ALTER TABLE messages RENAME "Spare part" TO spare',
    ),
  (random) => `ALTER TABLE messages ALTER price TYPE numeric(9, ${random.between(2, 4)})`,
  (random) => `ALTER TABLE notes ALTER id TYPE ${random.pick(['smallint', 'bigint', 'numeric'])}`,
  () =>
    toggle(
      'ALTER TABLE readings DETACH PARTITION readings_3',
      'undefined_table',
      `DROP TABLE readings_3;
       CREATE TABLE readings_3 (LIKE readings);
       INSERT INTO readings_3 (shard, id, score, mark) VALUES (3, 1, 0, 'attached');
       ALTER TABLE readings ATTACH PARTITION readings_3 FOR VALUES IN (3)`,
    ),
  (random) => `TRUNCATE ${random.pick(['readings_2', 'message_tags', 'notes'])}`,
  (random) =>
    `CREATE TABLE successor (LIKE notes INCLUDING ALL);
     INSERT INTO successor SELECT * FROM notes WHERE id <> ${random.between(1, 12)};
     DROP TABLE notes;
     ALTER TABLE successor RENAME TO notes;
     ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
     CREATE POLICY main ON notes USING (${random.pick(POLICIES.notes)});
     CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION stamp();
     GRANT SELECT ON notes TO anon, authenticated`,
];

export const randomMigration = (random) => random.pick(MIGRATIONS)(random);
