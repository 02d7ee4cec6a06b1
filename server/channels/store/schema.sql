-- Schema `realtime`, with the names that Supabase's has. Whatever exists already is left as it is.
DO $install$
DECLARE
    grantee text;
BEGIN
    IF to_regclass('realtime.messages') IS NOT NULL THEN
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock(@LOCK_SCHEMA@);
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'realtime' AND tablename = 'messages') THEN
        RETURN;
    END IF;

    IF to_regnamespace('realtime') IS NULL THEN
        CREATE SCHEMA realtime;
        GRANT USAGE ON SCHEMA realtime TO PUBLIC;
    END IF;

    -- It is partitioned for pg_dump's sake. That refuses a table with row-level security to a role
    -- which cannot bypass it, but takes a partitioned table's rows from its partitions.
    CREATE TABLE realtime.messages (
        topic text NOT NULL,
        extension text NOT NULL,
        payload jsonb,
        event text,
        private boolean DEFAULT false,
        updated_at timestamp NOT NULL DEFAULT (clock_timestamp() AT TIME ZONE 'UTC'),
        inserted_at timestamp NOT NULL DEFAULT (clock_timestamp() AT TIME ZONE 'UTC'),
        id uuid NOT NULL DEFAULT gen_random_uuid(),
        binary_payload bytea,
        PRIMARY KEY (inserted_at, id),
        CHECK (payload IS NULL OR binary_payload IS NULL)
    ) PARTITION BY RANGE (inserted_at);
    CREATE INDEX ON realtime.messages (topic, inserted_at);
    ALTER TABLE realtime.messages ENABLE ROW LEVEL SECURITY;

    FOR grantee IN
        SELECT oid::regrole FROM pg_roles
        WHERE rolname IN ('anon', 'authenticated', 'service_role')
           OR rolname = ANY (nullif(current_setting('rowcast.client_roles', true), '')::name[])
    LOOP
        EXECUTE format('GRANT SELECT, INSERT ON realtime.messages TO %s', grantee);
    END LOOP;

    IF to_regprocedure('realtime.topic()') IS NULL THEN
        CREATE FUNCTION realtime.topic() RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
        AS $$ SELECT nullif(current_setting('realtime.topic', true), '') $$;
    END IF;

    -- A message that cannot be sent never fails the transaction that sends it.
    CREATE OR REPLACE FUNCTION realtime.send(payload jsonb, event text, topic text, private boolean DEFAULT true)
    RETURNS void LANGUAGE plpgsql AS $$
    DECLARE
        message_id uuid := gen_random_uuid();
    BEGIN
        PERFORM set_config('realtime.topic', topic, true);
        IF jsonb_typeof(payload) = 'object' THEN
            payload := jsonb_build_object('id', message_id) || payload;
        END IF;
        INSERT INTO realtime.messages (id, extension, payload, event, topic, private)
        VALUES (message_id, 'broadcast', payload, event, topic, private);
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'WarnSendingBroadcastMessage: %', SQLERRM;
    END
    $$;

    CREATE OR REPLACE FUNCTION realtime.send_binary(payload bytea, event text, topic text, private boolean DEFAULT true)
    RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM set_config('realtime.topic', topic, true);
        INSERT INTO realtime.messages (extension, binary_payload, event, topic, private)
        VALUES ('broadcast', payload, event, topic, private);
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'WarnSendingBroadcastMessage: %', SQLERRM;
    END
    $$;

    CREATE OR REPLACE FUNCTION realtime.broadcast_changes(
        topic_name text, event_name text, operation text, table_name text, table_schema text,
        new record, old record, level text DEFAULT 'ROW')
    RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        IF level = 'STATEMENT' OR operation NOT IN ('INSERT', 'UPDATE', 'DELETE') THEN
            RAISE 'Failed to process the row: % for each % has no row to send', operation, lower(level)
                USING HINT = 'Call it from a trigger FOR EACH ROW.';
        END IF;
        PERFORM realtime.send(
            jsonb_build_object('record', new, 'old_record', old, 'operation', operation,
                               'table', table_name, 'schema', table_schema),
            event_name, topic_name);
    END
    $$;

    GRANT EXECUTE ON FUNCTION realtime.topic, realtime.send, realtime.send_binary,
                              realtime.broadcast_changes TO PUBLIC;
END
$install$;
