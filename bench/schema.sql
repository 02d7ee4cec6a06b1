-- What every workload starts from. Users, rooms and writes are numbered from 0, 0 and 1.
CREATE FUNCTION user_id(n int) RETURNS uuid LANGUAGE sql IMMUTABLE
AS $$ SELECT ('00000000-0000-4000-8000-' || lpad(n::text, 12, '0'))::uuid $$;

CREATE TABLE users (id uuid PRIMARY KEY, name text NOT NULL);
CREATE TABLE members (user_id uuid, room_id int, PRIMARY KEY (user_id, room_id));

-- A row is about 200 bytes of JSON. Its stamp is the number of the write that made it.
CREATE TABLE items (
    id serial PRIMARY KEY,
    stamp int NOT NULL DEFAULT 0,
    owner_id uuid NOT NULL,
    room_id int NOT NULL,
    is_public boolean NOT NULL DEFAULT false,
    body text NOT NULL DEFAULT repeat('0123456789', 9)
);

-- For clients that have nothing to do with the workload.
CREATE TABLE notes (LIKE items INCLUDING ALL);

GRANT SELECT ON users, members, items, notes TO authenticated;
GRANT INSERT ON items TO authenticated;
GRANT USAGE ON SEQUENCE items_id_seq TO authenticated;

-- The oracle: the rows that a SELECT gives to a signed-in user with these claims.
CREATE FUNCTION answer_as(claims text, sql text, OUT answer json) LANGUAGE plpgsql
SET jit = off AS $$ BEGIN
    PERFORM set_config('role', 'authenticated', true), set_config('request.jwt.claims', claims, true);
    EXECUTE format('SELECT coalesce(json_agg(answer.*), ''[]'') FROM (%s) answer', sql) INTO answer;
END $$;
