-- The schema, helpers for policies, and the tables that live capture needs. Trigger functions are
-- generated: see server/cdc/sql/trigger.sql.

-- CREATE SCHEMA IF NOT EXISTS would ask for a right that the owner of a ready-made schema may lack.
DO $$
BEGIN
    IF to_regnamespace('rowcast') IS NULL THEN
        CREATE SCHEMA rowcast;
    END IF;
END
$$;
GRANT USAGE ON SCHEMA rowcast TO PUBLIC;

-- Takes back what ALTER DEFAULT PRIVILEGES granted on a new table or sequence.
CREATE PROCEDURE rowcast.make_private(VARIADIC relations regclass[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    revocation text;
BEGIN
    FOR revocation IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', c.oid::regclass,
                               coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = ANY (relations) AND a.grantee <> c.relowner
    LOOP
        EXECUTE revocation;
    END LOOP;
END
$$;

CREATE PROCEDURE rowcast.make_function_private(routine regproc)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s', routine, (
        SELECT concat_ws(', ', 'PUBLIC', string_agg(a.grantee::regrole::text, ', '))
        FROM pg_proc p, aclexplode(p.proacl) a
        WHERE p.oid = routine AND a.grantee NOT IN (0, p.proowner)));
END
$$;

CREATE TABLE rowcast.migrations (
    version integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- Announcements that do not travel on the channel.
CREATE UNLOGGED TABLE rowcast.spill (
    xid xid8 NOT NULL,
    payload text NOT NULL
) WITH (vacuum_truncate = false); -- truncating would lock writers out
CREATE INDEX ON rowcast.spill (xid);

-- Deadlines in milliseconds since 1970. They are sequences because those show their latest value
-- to every snapshot. Being owned, they go with the table, and a trigger that misses them does not
-- try to write to it.
CREATE SEQUENCE rowcast.spill_read_until OWNED BY rowcast.spill.xid;
CREATE SEQUENCE rowcast.spill_polled_until OWNED BY rowcast.spill.xid;

-- What each running instance relies on, so that no other takes it away.
CREATE UNLOGGED TABLE rowcast.instances (
    id integer PRIMARY KEY,
    listed oid[] NOT NULL,
    triggered oid[] NOT NULL,
    published oid[] NOT NULL
);

CALL rowcast.make_private('rowcast.migrations', 'rowcast.spill', 'rowcast.spill_read_until',
                          'rowcast.spill_polled_until', 'rowcast.instances');
GRANT SELECT ON rowcast.migrations TO PUBLIC;

-- `rowcast uninstall` leaves these behind where a policy uses them.
CREATE OR REPLACE FUNCTION rowcast.jwt() RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT nullif(current_setting('request.jwt.claims', true), '')::jsonb
$$;

CREATE OR REPLACE FUNCTION rowcast.uid() RETURNS text LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub'
$$;

GRANT EXECUTE ON FUNCTION rowcast.jwt(), rowcast.uid() TO PUBLIC;
