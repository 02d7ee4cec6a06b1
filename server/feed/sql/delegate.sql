-- What the login needs to number, read and trim the journal. It cannot add changes to it.
DO $$
DECLARE
    privilege text;
BEGIN
    FOREACH privilege IN ARRAY ARRAY[
        'SELECT, UPDATE (place, step), DELETE ON rowcast.journal',
        'USAGE ON rowcast.journal_ids',
        'SELECT, DELETE ON rowcast.journal_steps',
        'SELECT ON rowcast.journal_shapes, rowcast.journal_tables',
        'SELECT, INSERT, DELETE ON rowcast.journal_commits',
        'SELECT, UPDATE ON rowcast.journal_state',
        'SELECT, INSERT, UPDATE, DELETE ON rowcast.consumers, rowcast.consumer_tables',
        'EXECUTE ON ROUTINE rowcast.journal_install, rowcast.journal_drop_unused,
            rowcast.journal_triggers, rowcast.journal_sequence, rowcast.journal_number,
            rowcast.journal_settle_steps, rowcast.journal_begin_history, rowcast.journal_trim,
            rowcast.feed_capture, rowcast.feed_partitions, rowcast.feed_partitions_came,
            rowcast.feed_partitions_moved, rowcast.feed_brought_rows, rowcast.feed_storage,
            rowcast.feed_rewritten, rowcast.feed_files_rewritten']
    LOOP
        EXECUTE format('GRANT %s TO %s', privilege, current_setting('rowcast.login')::regrole);
    END LOOP;
END
$$;

-- Journals each table, and lets the login read it for a feed's snapshot.
DO $$
DECLARE
    login regrole := current_setting('rowcast.login');
    t record;
BEGIN
    -- The first numbering begins a history, which is quickest before there are writers.
    PERFORM rowcast.journal_sequence() FROM rowcast.journal_state WHERE origin IS NULL;
    FOR t IN
        SELECT listed.*, c.relnamespace
        FROM rowcast.feed_resolve(current_setting('rowcast.schemas')::text[],
                                  current_setting('rowcast.names')::text[],
                                  current_setting('rowcast.modes')::text[]) listed
        LEFT JOIN pg_class c ON c.oid = relation
    LOOP
        IF t.option = 'off' THEN
            PERFORM rowcast.journal_install(t.relation, 'off', false);
        ELSIF t.problem IS NOT NULL THEN
            RAISE WARNING 'not journaling %, which % (%)', t.label, t.problem, t.remedy;
        ELSE
            PERFORM rowcast.journal_install(t.relation, t.option, false);
            EXECUTE format('GRANT SELECT ON %s TO %s', t.relation::regclass, login);
            IF NOT has_schema_privilege(login, t.relnamespace, 'USAGE') THEN
                EXECUTE format('GRANT USAGE ON SCHEMA %s TO %s', t.relnamespace::regnamespace, login);
            END IF;
        END IF;
    END LOOP;
END
$$;
