-- Opens Rowcast's helpers to everyone, and its tables to the roles that could dump the captured
-- tables anyway. Only what differs is changed.
DO $$
DECLARE
    own oid := to_regnamespace('rowcast');
    -- Messages to rooms, if Rowcast stores them.
    messages oid[] := ARRAY(
        SELECT unnest(ARRAY[inhrelid, inhparent]) FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
        WHERE relname = 'rowcast_messages' AND relnamespace = to_regnamespace('realtime'));
    sources oid[];
    all_tables oid[];
    readers oid[];
    message_readers oid[];
    change record;
BEGIN
    IF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = 'rowcast.dump_grants'::regclass), 'USAGE') THEN
        RETURN;
    END IF;

    IF NOT has_schema_privilege('public', own, 'USAGE') THEN
        GRANT USAGE ON SCHEMA rowcast TO PUBLIC;
    END IF;
    IF NOT has_table_privilege('public', 'rowcast.migrations', 'SELECT') THEN
        GRANT SELECT ON rowcast.migrations TO PUBLIC;
    END IF;
    FOR change IN
        SELECT oid::regprocedure AS helper FROM pg_proc
        WHERE pronamespace = own AND proname IN ('uid', 'jwt') AND pg_has_role(proowner, 'USAGE')
          AND NOT has_function_privilege('public', oid, 'EXECUTE')
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', change.helper);
    END LOOP;

    -- The tables that ours may hold keys or rows of. With none, as in a feed's copy, all of them.
    sources := ARRAY(
        SELECT tgrelid FROM pg_trigger WHERE tgname ~ '^rowcast_(live|journal)_' AND tgparentid = 0
        UNION SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
              WHERE pubname ~ '^rowcast_'
        UNION SELECT c.oid FROM rowcast.journal_shapes JOIN pg_class c ON c.oid = relation);
    IF sources = '{}' OR messages <> '{}' THEN
        all_tables := ARRAY(SELECT oid FROM pg_class
                            WHERE oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence <> 't'
                              AND relnamespace <> own AND oid <> ALL (messages));
    END IF;
    IF sources = '{}' THEN
        sources := all_tables;
    END IF;

    -- A message may hold a row of any table, so it takes a role that can dump them all.
    SELECT coalesce(array_agg(r.oid) FILTER (WHERE NOT are_all), '{}'),
           coalesce(array_agg(r.oid) FILTER (WHERE are_all), '{}')
    INTO readers, message_readers
    FROM pg_roles r, (VALUES (false, sources), (true, all_tables)) needed (are_all, tables)
    WHERE r.oid >= 16384 AND rolname <> ALL (current_setting('rowcast.client_roles')::name[])
      AND tables <> '{}'
      AND NOT EXISTS (
          SELECT FROM pg_class c
          WHERE c.oid = ANY (tables) AND NOT (
              has_schema_privilege(r.oid, relnamespace, 'USAGE')
              AND has_table_privilege(r.oid, c.oid, 'SELECT')
              AND (rolbypassrls OR NOT relrowsecurity
                   OR pg_has_role(r.oid, relowner, 'USAGE') AND NOT relforcerowsecurity)));

    FOR change IN
        DELETE FROM rowcast.dump_grants
        WHERE role NOT IN (SELECT pg_get_userbyid(unnest(
            CASE WHEN relation IN ('messages', 'rowcast_messages') THEN message_readers ELSE readers END)))
        RETURNING to_regrole(quote_ident(role)) AS role,
                  (SELECT oid::regclass FROM pg_class
                   WHERE relname = relation AND (relnamespace = own OR oid = ANY (messages)) LIMIT 1) AS relation
    LOOP
        CONTINUE WHEN change.role IS NULL OR change.relation IS NULL;
        EXECUTE format('REVOKE SELECT ON %s FROM %s', change.relation, change.role);
    END LOOP;

    -- Groups come before their members, which then need no grant of their own.
    FOR change IN
        SELECT reader, c.oid AS relation, relname
        FROM unnest(readers) reader, pg_class c
        WHERE (relnamespace = own AND relkind IN ('r', 'S')
               AND relname ~ '^(journal|spill|channel|instances$|consumer|applied$|dump_grants$)'
               OR c.oid = ANY (messages) AND reader = ANY (message_readers))
          AND relowner = (SELECT relowner FROM pg_class WHERE oid = 'rowcast.dump_grants'::regclass)
        ORDER BY (SELECT count(*) FROM unnest(readers) other WHERE pg_has_role(reader, other, 'USAGE'))
    LOOP
        CONTINUE WHEN has_table_privilege(change.reader, change.relation, 'SELECT');
        EXECUTE format('GRANT SELECT ON %s TO %s', change.relation::regclass, change.reader::regrole);
        INSERT INTO rowcast.dump_grants VALUES (pg_get_userbyid(change.reader), change.relname)
        ON CONFLICT DO NOTHING;
    END LOOP;
END
$$;
