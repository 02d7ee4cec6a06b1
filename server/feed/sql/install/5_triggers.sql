-- Installs the journal on a table, and keeps it up to date.
--
-- rowcast.journal_tables remembers the triggers as they were left. While they are still so, every
-- change has been recorded. Otherwise they are put back and `since` moves, which consumers report as a
-- gap. Functions are replaced and moved without touching the triggers, so that locks no table.

-- Changes when one of the table's journal triggers is dropped, or disabled even for a moment.
CREATE OR REPLACE FUNCTION rowcast.journal_triggers(root oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(concat(t.oid, ':', t.xmin), ',' ORDER BY t.oid)
    FROM rowcast.feed_family(root) f JOIN pg_trigger t ON t.tgrelid = f.oid
    WHERE starts_with(t.tgname, 'rowcast_journal_') AND (f.oid = root OR t.tgenabled <> 'A')
$$;

CREATE OR REPLACE PROCEDURE rowcast.journal_drop_triggers(root regclass)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name name;
BEGIN
    FOR name IN
        SELECT tgname FROM pg_trigger WHERE tgrelid = root AND starts_with(tgname, 'rowcast_journal_')
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', name, root);
    END LOOP;
END
$$;

-- Replacing a trigger keeps writers out until the commit, but not readers.
CREATE OR REPLACE PROCEDURE rowcast.journal_put_triggers(root regclass, home regnamespace, tag text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plain boolean := (SELECT relkind = 'r' FROM pg_class WHERE oid = root);
    ordering text := format('%s.rowcast_journal_order_%s', home, tag);
    on_insert text := ordering || $w$('c', NEW.tableoid, NEW.ctid, false)$w$;
    -- A row on its way between partitions has no xmin to ask for.
    on_update text := ordering || format($w$('u', NEW.tableoid, NEW.ctid, %s)$w$,
                                         CASE WHEN plain THEN 'age(OLD.xmin) <= 0' ELSE 'false' END);
    copying text := $w$current_setting('rowcast.journal_copy', true) <> ''$w$;
    t record;
BEGIN
    IF plain THEN
        on_insert := format($w$CASE WHEN current_setting('rowcast.journal_run', true) = %L
                               AND pg_partition_root(NEW.tableoid) IS NULL THEN false ELSE %s END$w$,
                            tag, on_insert);
    END IF;
    FOR t IN SELECT * FROM (VALUES
        ('inserting', 'BEFORE INSERT', 'STATEMENT', NULL, 'begin'),
        ('inserted', 'AFTER INSERT', 'STATEMENT', NULL, 'insert'),
        ('insert', 'AFTER INSERT', 'ROW', on_insert, 'record'),
        ('update', 'AFTER UPDATE', 'ROW', on_update, 'record'),
        ('delete', 'AFTER DELETE', 'ROW', ordering || $w$('d', OLD.tableoid, OLD.ctid, false)$w$, 'record'),
        ('truncate', 'AFTER TRUNCATE', 'STATEMENT', NULL, 'record'),
        ('copy', 'AFTER INSERT OR UPDATE OR DELETE', 'ROW', copying, 'copy'),
        ('copy_truncate', 'AFTER TRUNCATE', 'STATEMENT', copying, 'copy')
    ) triggers (name, events, level, condition, called) WHERE plain OR name NOT IN ('inserting', 'inserted')
    LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER rowcast_journal_%s %s ON %s %s FOR EACH %s %s '
                       'EXECUTE FUNCTION %s.rowcast_journal_%s_%s()',
                       t.name, t.events, root, CASE t.name WHEN 'inserted' THEN 'REFERENCING NEW TABLE inserted' END,
                       t.level, 'WHEN (' || t.condition || ')', home, t.called, tag);
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER rowcast_journal_%s', root, t.name);
    END LOOP;
END
$$;

-- Drops the functions that no trigger uses any more, which would keep their schema from being dropped.
-- Those in schema rowcast with other names served the triggers of releases up to 0.2.0.
CREATE OR REPLACE PROCEDURE rowcast.journal_drop_unused()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unused regprocedure;
BEGIN
    FOR unused IN
        SELECT oid FROM pg_proc p
        WHERE (proname ~ '^rowcast_journal_[a-z]+_[0-9a-f]{8}$'
               OR proname ~ '^journal_(record_[0-9]+|step|copy)$' AND pronamespace = 'rowcast'::regnamespace
                  AND prorettype <> 'void'::regtype)
          AND pg_has_role(proowner, 'USAGE') AND has_schema_privilege(pronamespace, 'USAGE')
          AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = p.oid)
    LOOP
        EXECUTE format('DROP FUNCTION %s', unused);
    END LOOP;

    -- A writer may be in the middle of one of these for as long as any of those triggers is left.
    FOR unused IN
        SELECT oid FROM pg_proc
        WHERE proname IN ('journal_expressions', 'journal_function_sql', 'journal_create_triggers')
          AND pronamespace = 'rowcast'::regnamespace AND pg_has_role(proowner, 'USAGE')
          AND to_regproc('rowcast.journal_step') IS NULL
    LOOP
        EXECUTE format('DROP ROUTINE %s', unused);
    END LOOP;
END
$$;

-- Journals the table, or with mode "off" ends that, and says whether the mode changed. With
-- `keep_mode` a journaled table keeps its own. What is already right is neither locked nor written.
CREATE OR REPLACE FUNCTION rowcast.journal_install(root regclass, mode text, keep_mode boolean)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    known rowcast.journal_tables := (SELECT t FROM rowcast.journal_tables t WHERE relation = root);
    intact boolean := (known.triggers = rowcast.journal_triggers(root)) IS TRUE;
    home regnamespace := (SELECT CASE WHEN has_schema_privilege(relnamespace, 'CREATE') THEN relnamespace
                                      ELSE 'rowcast'::regnamespace END FROM pg_class WHERE oid = root);
    recorder record;
    tag text;
    fresh boolean;
    wanted text;
    moving regprocedure;
BEGIN
    IF keep_mode THEN
        mode := coalesce(known.mode, mode);
    END IF;
    IF mode = 'off' THEN
        IF rowcast.journal_triggers(root) IS NOT NULL OR known.id IS NOT NULL THEN
            CALL rowcast.journal_drop_triggers(root);
            CALL rowcast.journal_drop_unused();
            DELETE FROM rowcast.journal_tables WHERE id = known.id;
        END IF;
        RETURN known.id IS NOT NULL;
    END IF;

    -- A role that does not own the functions can live with ones that are only out of date.
    SELECT proname, pronamespace, proowner INTO recorder FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
    WHERE tgrelid = root AND tgname = 'rowcast_journal_update';
    IF intact AND known.mode = mode AND NOT pg_has_role(recorder.proowner, 'USAGE') THEN
        RETURN false;
    END IF;
    IF known.id IS NULL THEN
        INSERT INTO rowcast.journal_tables (relation, mode) VALUES (root, mode) RETURNING * INTO known;
    END IF;

    tag := CASE WHEN intact THEN substring(recorder.proname FROM '^rowcast_journal_record_(.*)') END;
    fresh := tag IS NULL;
    IF fresh THEN
        tag := left(gen_random_uuid()::text, 8);
    ELSIF recorder.pronamespace <> home THEN
        FOR moving IN SELECT oid FROM pg_proc WHERE pronamespace = recorder.pronamespace
                      AND proname ~ format('^rowcast_journal_[a-z]+_%s$', tag)
        LOOP
            EXECUTE format('ALTER FUNCTION %s SET SCHEMA %s', moving, home);
        END LOOP;
    END IF;

    PERFORM rowcast.feed_pin_spelling();
    -- This runs every few seconds, so it compares what the functions are made from.
    wanted := hashtextextended(concat_ws(' ', home, tag, mode, (rowcast.feed_shape(root)).id,
        obj_description('rowcast.journal_sequence'::regproc, 'pg_proc'),
        ARRAY(SELECT rowcast.feed_spelling(type) FROM rowcast.feed_columns(root) ORDER BY number),
        ARRAY(SELECT value FROM rowcast.journal_settings(root))), 0);
    IF known.definition IS DISTINCT FROM wanted THEN
        EXECUTE rowcast.journal_functions_sql(home, tag, root, mode);
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s.rowcast_journal_order_%s TO PUBLIC', home, tag);
        -- Whoever could attach these to a table of their own could forge changes.
        CALL rowcast.make_function_private(format('%s.rowcast_journal_record_%s', home, tag)::regproc);
        CALL rowcast.make_function_private(format('%s.rowcast_journal_insert_%s', home, tag)::regproc);
        PERFORM rowcast.journal_note_shape(root, rowcast.journal_facts(root));
        UPDATE rowcast.journal_tables SET mode = mode, definition = wanted WHERE id = known.id;
    END IF;

    -- Triggers that were intact until they are replaced, in one transaction, have missed nothing.
    IF fresh THEN
        EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', root);
        intact := (known.triggers = rowcast.journal_triggers(root)) IS TRUE;
        CALL rowcast.journal_put_triggers(root, home, tag);
        CALL rowcast.journal_drop_unused();
        UPDATE rowcast.journal_tables
        SET triggers = rowcast.journal_triggers(root),
            since = CASE WHEN intact THEN since ELSE nextval('rowcast.journal_ids') END
        WHERE id = known.id;
    END IF;
    RETURN NOT intact OR known.mode <> mode;
END
$$;
