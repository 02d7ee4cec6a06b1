-- Installs the journal's triggers.

-- A table's trigger function. It names columns, which is fast, for as long as the table keeps its
-- shape. It pins the settings that spell values to those of the session that generates it.
CREATE OR REPLACE FUNCTION rowcast.journal_function_sql(name text, root oid, mode text)
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
    SELECT format(
        'CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER %s AS %L',
        name,
        (SELECT string_agg(format('SET %s = %L', setting, current_setting(setting)), ' ')
         FROM unnest('{TimeZone,DateStyle,IntervalStyle,extra_float_digits,bytea_output,'
                     'lc_monetary}'::text[]) setting) || ' SET search_path = pg_catalog, pg_temp',
        format($body$
DECLARE
    state bigint[] := nullif(current_setting('rowcast.journal_order', true), '')::bigint[];
    op text := translate(left(TG_OP, 1), 'IUDT', 'cudt');
    root oid := %1$s;
    shape bigint := %2$s;
    schema_name text := %3$L;
    table_name text := %4$L;
    facts text[];
    old_key text;
    new_key text;
    changed text[];
    step text;
BEGIN
    IF TG_RELID <> root AND pg_partition_root(TG_RELID) IS DISTINCT FROM root THEN
        root := coalesce(pg_partition_root(TG_RELID), TG_RELID); -- restored from a dump
        facts := rowcast.journal_facts(root);
    ELSIF (rowcast.journal_facts_planned('%1$s'::regclass))[1] IS DISTINCT FROM '%2$s' THEN
        facts := coalesce(rowcast.journal_facts_planned('%1$s'::regclass), rowcast.journal_facts(root));
    END IF;
    IF facts IS NULL THEN
        IF op IN ('c', 'u') THEN new_key := %6$s; END IF;
        IF op IN ('u', 'd') THEN old_key := %5$s; END IF;
        IF op = 'u' THEN changed := %7$s; END IF;
    ELSE
        shape := rowcast.journal_note_shape(root, facts);
        schema_name := facts[2];
        table_name := facts[3];
        IF op <> 't' THEN
            EXECUTE facts[5] INTO old_key, new_key, changed USING OLD, NEW;
        END IF;
    END IF;
    IF op = 't' OR state[1] IS NULL THEN
        state := ARRAY[nextval('rowcast.journal_ids')];
    ELSIF set_config('rowcast.journal_order', ARRAY[state[1], state[2] - 1, state[3]]::text, true)
          IS NOT NULL AND state[3] = 0 THEN
        step := concat(state[1], op, TG_RELID, CASE op WHEN 'd' THEN OLD.ctid ELSE NEW.ctid END);
    END IF;
    INSERT INTO rowcast.journal VALUES (
        DEFAULT, clock_timestamp(), pg_current_xact_id(), state[1], shape, root, op::"char",
        schema_name, table_name, CASE op WHEN 'd' THEN old_key ELSE new_key END::json,
        CASE op WHEN 'u' THEN nullif(old_key, new_key) END::json,
        CASE WHEN %8$L OR current_setting('rowcast.journal_mode', true) IN ('before', 'full')
             THEN to_json(OLD) END,
        CASE WHEN %9$L OR current_setting('rowcast.journal_mode', true) IN ('after', 'full')
             THEN to_json(NEW) END,
        CASE op WHEN 'u' THEN changed END, step);
    RETURN NULL;
END
$body$, root, s.id, s.schema_name, s.table_name, e.old_key, e.new_key, e.changed,
        mode IN ('before', 'full'), mode IN ('after', 'full')))
    FROM rowcast.feed_shape(root) s, rowcast.journal_expressions(root, 'OLD', 'NEW') e
$outer$;

CREATE OR REPLACE FUNCTION rowcast.journal_note_shape(root oid, facts text[]) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO rowcast.journal_shapes SELECT facts[1]::bigint, root, facts[2], facts[3], facts[4]
    WHERE NOT EXISTS (SELECT FROM rowcast.journal_shapes WHERE id = facts[1]::bigint);
    RETURN facts[1];
END
$$;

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

CREATE OR REPLACE PROCEDURE rowcast.journal_create_triggers(root regclass, recorder text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- A row on its way between partitions has no xmin to ask for.
    again text := (SELECT CASE relkind WHEN 'p' THEN 'false' ELSE 'age(OLD.xmin) <= 0' END
                   FROM pg_class WHERE oid = root);
    step text := 'ROW WHEN (rowcast.journal_step(%L, %2$s.tableoid, %2$s.ctid, %3$s))';
    copying text := $w$ WHEN (current_setting('rowcast.journal_copy', true) <> '')$w$;
    t record;
BEGIN
    FOR t IN SELECT 'rowcast_journal_' || name AS name, events, level, called FROM (VALUES
        ('insert', 'INSERT', format(step, 'c', 'NEW', 'false'), recorder),
        ('update', 'UPDATE', format(step, 'u', 'NEW', again), recorder),
        ('delete', 'DELETE', format(step, 'd', 'OLD', 'false'), recorder),
        ('truncate', 'TRUNCATE', 'STATEMENT', recorder),
        ('copy', 'INSERT OR UPDATE OR DELETE', 'ROW' || copying, 'rowcast.journal_copy'),
        ('copy_truncate', 'TRUNCATE', 'STATEMENT' || copying, 'rowcast.journal_copy')
    ) triggers (name, events, level, called) LOOP
        EXECUTE format('CREATE TRIGGER %I AFTER %s ON %s FOR EACH %s EXECUTE FUNCTION %s()',
                       t.name, t.events, root, t.level, t.called);
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', root, t.name);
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
    recorder text;
    wanted text;
BEGIN
    IF keep_mode THEN
        mode := coalesce(known.mode, mode);
    END IF;
    IF mode = 'off' THEN
        IF known.id IS NOT NULL THEN
            CALL rowcast.journal_drop_triggers(root);
            EXECUTE format('DROP FUNCTION IF EXISTS rowcast.journal_record_%s', known.id);
            DELETE FROM rowcast.journal_tables WHERE id = known.id;
        END IF;
        RETURN known.id IS NOT NULL;
    END IF;
    IF known.id IS NULL THEN
        INSERT INTO rowcast.journal_tables (relation, mode) VALUES (root, mode) RETURNING * INTO known;
    END IF;

    recorder := 'rowcast.journal_record_' || known.id;
    wanted := rowcast.journal_function_sql(recorder, root, mode);
    -- A role that does not own the function can live with one that is only out of date.
    IF known.mode <> mode OR NOT EXISTS (
        SELECT FROM pg_proc WHERE oid = to_regproc(recorder)
        AND (known.definition = hashtextextended(wanted, 0)::text OR NOT pg_has_role(proowner, 'USAGE')))
    THEN
        EXECUTE wanted;
        -- Whoever could attach a recorder to a table of their own could forge changes.
        CALL rowcast.make_function_private(recorder::regproc);
        PERFORM rowcast.journal_note_shape(root, rowcast.journal_facts(root));
        UPDATE rowcast.journal_tables SET mode = mode, definition = hashtextextended(wanted, 0)
        WHERE id = known.id;
    END IF;

    IF (known.triggers = rowcast.journal_triggers(root)) IS NOT TRUE THEN
        CALL rowcast.journal_drop_triggers(root);
        CALL rowcast.journal_create_triggers(root, recorder);
        UPDATE rowcast.journal_tables
        SET triggers = rowcast.journal_triggers(root), since = nextval('rowcast.journal_ids')
        WHERE id = known.id;
        RETURN true;
    END IF;
    RETURN known.mode <> mode;
END
$$;
