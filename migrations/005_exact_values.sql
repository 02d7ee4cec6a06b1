-- The journal keeps the text of values that JSON cannot hold, and a row's partition. A consumer
-- remembers how each of its tables was stored, to notice a migration that rewrites the rows.

-- Writers queue behind a request for this lock, so each request is short.
DO $$
DECLARE
    patience text := current_setting('lock_timeout');
BEGIN
    SET LOCAL lock_timeout = '100ms';
    FOR tries_left IN REVERSE 9..0 LOOP
        BEGIN
            LOCK rowcast.journal, rowcast.consumer_tables;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF tries_left = 0 THEN
                RAISE;
            END IF;
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', patience, true);
END
$$;

ALTER TABLE rowcast.journal ADD before_text json, ADD after_text json, ADD partition oid;
ALTER TABLE rowcast.consumer_tables ADD storage jsonb; -- see rowcast.feed_storage()
