-- A journaled table's triggers and functions.
--
-- Each table has three functions, rowcast_journal_{order,record,copy}_TAG. They live in the table's
-- own schema and do nothing where Rowcast is not installed, so a dump of that schema restores and takes
-- writes anywhere. The tag is random: no other role can have made a function of that name beforehand.
--
-- Updates and deletes are recorded row by row. Inserts are recorded once for each statement, from its
-- transition table, which is several times faster. They too go row by row where PostgreSQL may fire
-- no statement trigger: in a partitioned table or a partition, and on a logical replica.
--
-- AFTER triggers fire late: a statement that the application's triggers or a cascade nest inside
-- another is recorded before the outer one's rows. A trigger's WHEN clause, though, is evaluated the
-- moment the row changes, so the order function notes the true order there, as a "place" that is
-- drawn from the journal's ids. Changes that follow each other directly share one place. A change
-- that comes after an interruption gets a row in journal_steps with a place of its own, which
-- journal_settle_steps() copies into the journal later. The state is in transaction-local settings:
--
--   rowcast.journal_order        {shared place, rows that wait for their trigger, their kind or 0 once mixed}
--   rowcast.journal_inserts_TAG  {place, rows with steps} for each open INSERT, innermost first
--   rowcast.journal_run          the tag of the INSERT that nothing has interrupted yet
--
-- Whoever forges them can reorder their own transaction, but neither add a change nor hide one.

-- The order function. It is called with op 'b' before an INSERT statement, and with c, u or d for a
-- row, and says whether the row's trigger is to fire. Its parameters have no names, which keeps it out
-- of the APIs that publish a schema's functions.
CREATE OR REPLACE FUNCTION rowcast.journal_order_sql(home regnamespace, tag text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
    SELECT format(
        'CREATE OR REPLACE FUNCTION %s.rowcast_journal_order_%s(text, oid, tid, boolean) RETURNS boolean '
        'LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L',
        home, tag, format($body$
DECLARE
    op ALIAS FOR $1;
    relation ALIAS FOR $2;
    version ALIAS FOR $3;
    again ALIAS FOR $4; -- this transaction may have changed the row before
    state bigint[] := nullif(current_setting('rowcast.journal_order', true), '')::bigint[];
    inserts bigint[];
    run text := '';
    step text;
    by_row boolean := op IN ('u', 'd') OR current_setting('session_replication_role') = 'replica'
                      OR pg_partition_root(relation) IS NOT NULL;
BEGIN
    IF to_regproc('rowcast.feed_json') IS NULL OR op = 'b' AND by_row THEN
        RETURN false;
    END IF;

    IF NOT by_row THEN
        inserts := nullif(current_setting('rowcast.journal_inserts_%1$s', true), '')::bigint[];
        IF op = 'b' THEN
            inserts := ARRAY[nextval('rowcast.journal_ids'), 0] || inserts;
            run := '%1$s';
        ELSE
            inserts[2] := inserts[2] + 1;
            step := concat(inserts[1], 'i', inserts[2]);
        END IF;
        state := CASE WHEN state[2] > 0 THEN ARRAY[state[1], state[2], 0] END;
    ELSIF coalesce(state[2], 0) <= 0 THEN
        state := ARRAY[nextval('rowcast.journal_ids'), 1, pg_trigger_depth() * 256 + ascii(op)];
    ELSIF state[3] = pg_trigger_depth() * 256 + ascii(op) AND NOT again THEN
        state[2] := state[2] + 1;
    ELSE
        state := ARRAY[state[1], state[2] + 1, 0];
        step := concat(state[1], op, relation, version);
    END IF;

    IF step IS NOT NULL THEN
        INSERT INTO rowcast.journal_steps VALUES (pg_current_xact_id(), step, nextval('rowcast.journal_ids'));
    END IF;
    RETURN (state IS NULL OR set_config('rowcast.journal_order', state::text, true) IS NOT NULL)
       AND (inserts IS NULL OR set_config('rowcast.journal_inserts_%1$s', inserts::text, true) IS NOT NULL)
       AND set_config('rowcast.journal_run', run, true) IS NOT NULL AND by_row;
END
$body$, tag))
$outer$;

-- The record function. It names columns, which is fast, for as long as the table keeps its shape, and
-- otherwise runs what journal_facts() gives. It pins the settings that spell values to those of the
-- session that generates it. JIT is off because a plan made for a bulk insert serves single rows too.
CREATE OR REPLACE FUNCTION rowcast.journal_record_sql(home regnamespace, tag text, root oid, mode text)
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
    SELECT format(
        'CREATE OR REPLACE FUNCTION %s.rowcast_journal_record_%s() RETURNS trigger LANGUAGE plpgsql '
        'SECURITY DEFINER %s SET jit = off SET search_path = pg_catalog, pg_temp AS %L',
        home, tag,
        (SELECT string_agg(format('SET %s = %L', setting, value), ' ')
         FROM unnest('{TimeZone,DateStyle,IntervalStyle,extra_float_digits,bytea_output,'
                     'lc_monetary}'::text[]) setting, split_part(current_setting(setting), ',', 1) value),
        format($body$
#variable_conflict use_variable
DECLARE
    op text := translate(left(TG_OP, 1), 'IUDT', 'cudt');
    keeps_before boolean;
    keeps_after boolean := op IN ('c', 'u')
        AND (%7$L OR current_setting('rowcast.journal_mode', true) IN ('after', 'full'));
    root oid := %2$s;
    shape bigint := %3$s;
    schema_name text := %4$L;
    table_name text := %5$L;
    facts text[];
    state bigint[];
    place bigint;
    sharing bigint;
    step text;
    old_key json; new_key json; changed text[]; before json; after json;
    before_text json; after_text json; old_key_text json; new_key_text json;
BEGIN
    IF to_regproc('rowcast.feed_json') IS NULL THEN
        RETURN NULL;
    END IF;

    IF TG_LEVEL = 'ROW' THEN
        state := nullif(current_setting('rowcast.journal_order', true), '')::bigint[];
        IF set_config('rowcast.journal_order', ARRAY[state[1], state[2] - 1, state[3]]::text, true)
           IS NOT NULL AND state[3] = 0 THEN
            step := concat(state[1], op, TG_RELID, CASE op WHEN 'd' THEN OLD.ctid ELSE NEW.ctid END);
        END IF;
    ELSIF op = 'c' THEN
        IF current_setting('session_replication_role') = 'replica' THEN
            RETURN NULL;
        END IF;
        state := nullif(current_setting('rowcast.journal_inserts_%1$s', true), '')::bigint[];
        IF set_config('rowcast.journal_inserts_%1$s', state[3:]::text, true)
           || set_config('rowcast.journal_run', '', true) IS NOT NULL
           AND pg_partition_root(TG_RELID) IS NOT NULL THEN
            RETURN NULL;
        END IF;
    END IF;
    place := coalesce(state[1], nextval('rowcast.journal_ids'));

    IF TG_RELID <> root AND pg_partition_root(TG_RELID) IS DISTINCT FROM root THEN
        -- It was restored from a dump, perhaps without the journal that knew it.
        root := coalesce(pg_partition_root(TG_RELID), TG_RELID);
        IF NOT EXISTS (SELECT FROM rowcast.journal_tables t WHERE t.relation IN (root, TG_RELID)) THEN
            RETURN NULL;
        END IF;
        facts := rowcast.journal_facts(root);
    ELSIF (rowcast.journal_facts_planned('%2$s'::regclass))[1] IS DISTINCT FROM '%3$s' THEN
        facts := coalesce(rowcast.journal_facts_planned('%2$s'::regclass), rowcast.journal_facts(root));
    END IF;
    IF facts IS NOT NULL THEN
        shape := rowcast.journal_note_shape(root, facts);
        schema_name := facts[2];
        table_name := facts[3];
    END IF;

    IF op = 'c' AND TG_LEVEL = 'STATEMENT' THEN
        IF facts IS NULL AND state[2] = 0 THEN
            %8$s;
            RETURN NULL;
        END IF;
        sharing := (SELECT count(*) FROM inserted) - coalesce(state[2], 0);
        IF facts IS NULL THEN
            %9$s;
        ELSE
            EXECUTE facts[6] USING place, shape, root, schema_name, table_name, keeps_after, sharing;
        END IF;
        RETURN NULL;
    END IF;

    keeps_before := op IN ('u', 'd')
        AND (%6$L OR current_setting('rowcast.journal_mode', true) IN ('before', 'full'));
    IF facts IS NULL THEN
        IF op IN ('u', 'd') THEN
            old_key := %10$s;
            old_key_text := %13$s;
            IF keeps_before THEN before := %11$s; before_text := %12$s; END IF;
        END IF;
        IF op IN ('c', 'u') THEN
            new_key := %14$s;
            new_key_text := %17$s;
            IF keeps_after THEN after := %15$s; after_text := %16$s; END IF;
        END IF;
        IF op = 'u' THEN changed := %18$s; END IF;
    ELSIF op <> 't' THEN
        EXECUTE facts[5] USING OLD, NEW
        INTO old_key, new_key, changed, before, after, before_text, after_text, old_key_text, new_key_text;
    END IF;
    INSERT INTO rowcast.journal VALUES (
        DEFAULT, clock_timestamp(), pg_current_xact_id(), place, shape, root, op::"char",
        schema_name, table_name, CASE op WHEN 'd' THEN old_key ELSE new_key END,
        CASE WHEN op = 'u' AND (old_key::text <> new_key::text
                                OR old_key_text::text IS DISTINCT FROM new_key_text::text) THEN old_key END,
        CASE WHEN keeps_before THEN before END, CASE WHEN keeps_after THEN after END,
        CASE op WHEN 'u' THEN changed END, step,
        CASE WHEN keeps_before THEN before_text ELSE old_key_text END,
        CASE WHEN keeps_after THEN after_text ELSE new_key_text END);
    RETURN NULL;
END
$body$, tag, root, s.id, s.schema_name, s.table_name, mode IN ('before', 'full'), mode IN ('after', 'full'),
        rowcast.journal_inserts_sql(root, VARIADIC variables[1:6]),
        rowcast.journal_inserts_sql(root, VARIADIC variables),
        o.key, o.image, o.texts, o.key_texts, n.key, n.image, n.texts, n.key_texts,
        rowcast.journal_changed_sql(root, 'OLD', 'NEW')))
    FROM rowcast.feed_shape(root) s, rowcast.feed_row_sql(root, 'OLD') o, rowcast.feed_row_sql(root, 'NEW') n,
         CAST('{place,shape,root,schema_name,table_name,keeps_after,sharing}' AS text[]) variables
$outer$;

-- The copy function, which runs with the writer's rights: see journal_copy().
CREATE OR REPLACE FUNCTION rowcast.journal_copy_sql(home regnamespace, tag text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
    SELECT format(
        'CREATE OR REPLACE FUNCTION %s.rowcast_journal_copy_%s() RETURNS trigger LANGUAGE plpgsql '
        'SET search_path = pg_catalog, pg_temp AS %L', home, tag, $body$
BEGIN
    IF to_regproc('rowcast.feed_json') IS NOT NULL THEN
        PERFORM rowcast.journal_copy(translate(left(TG_OP, 1), 'IUDT', 'cudt'), TG_RELID, OLD, NEW);
    END IF;
    RETURN NULL;
END
$body$)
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
        ('inserting', 'BEFORE INSERT', 'STATEMENT', ordering || $w$('b', NULL, NULL, NULL)$w$, 'record'),
        ('inserted', 'AFTER INSERT', 'STATEMENT', NULL, 'record'),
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
        WHERE (proname ~ '^rowcast_journal_(order|record|copy)_[0-9a-f]{8}$'
               OR proname ~ '^journal_(record_[0-9]+|step|copy)$' AND pronamespace = 'rowcast'::regnamespace
                  AND prorettype <> 'void'::regtype)
          AND pg_has_role(proowner, 'USAGE') AND has_schema_privilege(pronamespace, 'USAGE')
          AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = p.oid)
    LOOP
        EXECUTE format('DROP FUNCTION %s', unused);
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
                      AND proname ~ format('^rowcast_journal_(order|record|copy)_%s$', tag)
        LOOP
            EXECUTE format('ALTER FUNCTION %s SET SCHEMA %s', moving, home);
        END LOOP;
    END IF;

    PERFORM rowcast.feed_pin_spelling();
    wanted := concat_ws(';', rowcast.journal_order_sql(home, tag), rowcast.journal_copy_sql(home, tag),
                        rowcast.journal_record_sql(home, tag, root, mode));
    IF known.definition IS DISTINCT FROM hashtextextended(wanted, 0)::text THEN
        EXECUTE wanted;
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s.rowcast_journal_order_%s TO PUBLIC', home, tag);
        -- Whoever could attach a record function to a table of their own could forge changes.
        CALL rowcast.make_function_private(format('%s.rowcast_journal_record_%s', home, tag)::regproc);
        PERFORM rowcast.journal_note_shape(root, rowcast.journal_facts(root));
        UPDATE rowcast.journal_tables SET mode = mode, definition = hashtextextended(wanted, 0)
        WHERE id = known.id;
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

-- What releases up to 0.2.0 made their triggers with.
DROP ROUTINE IF EXISTS rowcast.journal_function_sql, rowcast.journal_create_triggers, rowcast.journal_expressions;
