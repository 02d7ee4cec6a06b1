-- A journaled table's triggers and functions.
--
-- Each table has five functions, rowcast_journal_KIND_TAG. They live in the table's own schema and do
-- nothing where Rowcast is not installed, so a dump of that schema restores and takes writes anywhere.
-- The tag is random: no other role can have made a function of that name beforehand.
--
--   order   notes where a row's change stands among the others, from a trigger's WHEN clause
--   begin   does the same before an INSERT statement
--   insert  records an INSERT statement's rows
--   record  records one row's change, or a truncation
--   copy    serves connections that asked for a copy of their changes
--
-- PL/pgSQL prepares each expression anew in each transaction, so a one-row write pays for every one that
-- it meets. That is why these are separate, and why what is known of the table is written into them.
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

-- The order function, which says whether the row's trigger is to fire. Its parameters have no names,
-- which keeps it out of the APIs that publish a schema's functions.
CREATE OR REPLACE FUNCTION rowcast.journal_order_body(tag text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
    SELECT format($body$
DECLARE
    op ALIAS FOR $1;
    relation ALIAS FOR $2;
    version ALIAS FOR $3;
    again ALIAS FOR $4; -- this transaction may have changed the row before
    state bigint[] := nullif(current_setting('rowcast.journal_order', true), '')::bigint[];
    inserts bigint[];
BEGIN
    IF to_regproc('rowcast.feed_json') IS NULL THEN
        RETURN false;
    END IF;

    IF op = 'c' THEN
        IF pg_partition_root(relation) IS NULL AND current_setting('session_replication_role') <> 'replica' THEN
            inserts := nullif(current_setting('rowcast.journal_inserts_%1$s', true), '')::bigint[];
            inserts[2] := inserts[2] + 1;
            INSERT INTO rowcast.journal_steps
            VALUES (pg_current_xact_id(), concat(inserts[1], 'i', inserts[2]), nextval('rowcast.journal_ids'));
            RETURN set_config('rowcast.journal_inserts_%1$s', inserts::text, true)
                || set_config('rowcast.journal_order', ARRAY[state[1], state[2], 0]::text, true)
                || set_config('rowcast.journal_run', '', true) IS NULL;
        END IF;
    END IF;

    IF coalesce(state[2], 0) <= 0 THEN
        state := ARRAY[nextval('rowcast.journal_ids'), 1, pg_trigger_depth() * 256 + ascii(op)];
    ELSIF state[3] = pg_trigger_depth() * 256 + ascii(op) AND NOT again THEN
        state[2] := state[2] + 1;
    ELSE
        state := ARRAY[state[1], state[2] + 1, 0];
        INSERT INTO rowcast.journal_steps
        VALUES (pg_current_xact_id(), concat(state[1], op, relation, version), nextval('rowcast.journal_ids'));
    END IF;
    RETURN set_config('rowcast.journal_order', state::text, true)
        || set_config('rowcast.journal_run', '', true) IS NOT NULL;
END
$body$, tag)
$outer$;

CREATE OR REPLACE FUNCTION rowcast.journal_begin_body(tag text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
    SELECT format($body$
DECLARE
    state text := current_setting('rowcast.journal_order', true);
BEGIN
    IF to_regproc('rowcast.feed_json') IS NULL OR current_setting('session_replication_role') = 'replica' THEN
        RETURN NULL;
    END IF;

    IF state <> '' THEN
        state := set_config('rowcast.journal_order', ((state::bigint[])[1:2] || 0::bigint)::text, true);
    END IF;
    state := set_config('rowcast.journal_run', '%1$s', true)
          || set_config('rowcast.journal_inserts_%1$s', (ARRAY[nextval('rowcast.journal_ids'), 0]
                 || nullif(current_setting('rowcast.journal_inserts_%1$s', true), '')::bigint[])::text, true);
    RETURN NULL;
END
$body$, tag)
$outer$;

-- The settings that spell values, as this session has them, and whether the table's columns need them.
CREATE OR REPLACE FUNCTION rowcast.journal_settings(root oid)
RETURNS TABLE (name text, value text, needed boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT setting, split_part(current_setting(setting), ',', 1), EXISTS (
        SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid AND attrelid = root AND attnum > 0
        WHERE t.oid = ANY (spelled::regtype[]) OR NOT (
            t.typtype = 'e' AND rowcast.feed_spelling(t.oid) = 'scalar'
            OR t.oid = ANY ('{bool,int2,int4,int8,numeric,text,text[],varchar,bpchar,uuid,json,jsonb,date,'
                            'timestamp,timestamptz,interval,float4,float8,bytea,money}'::regtype[])))
    FROM (VALUES ('TimeZone', '{timestamptz}'), ('DateStyle', '{}'), ('IntervalStyle', '{interval}'),
                 ('extra_float_digits', '{float4,float8}'), ('bytea_output', '{bytea}'),
                 ('lc_monetary', '{money}')) settings (setting, spelled)
$$;

-- The insert and record functions name columns, which is fast, for as long as the table keeps its
-- shape. This is their test of that. Where it fails they set `facts`, and run those instead, under all
-- the settings.
CREATE OR REPLACE FUNCTION rowcast.journal_shape_test(root oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
    SELECT format($body$
    IF TG_RELID <> %1$s AND pg_partition_root(TG_RELID) IS DISTINCT FROM %1$s::oid
       OR (rowcast.journal_facts_planned('%1$s'::regclass))[1] IS DISTINCT FROM '%2$s'
    THEN
        root := coalesce(pg_partition_root(TG_RELID), TG_RELID);
        IF %1$s IN (SELECT TG_RELID UNION ALL SELECT pg_partition_ancestors(TG_RELID)::oid) THEN
            root := %1$s;
            facts := coalesce(rowcast.journal_facts_planned('%1$s'::regclass), rowcast.journal_facts(root));
        ELSIF EXISTS (SELECT FROM rowcast.journal_tables t WHERE t.relation IN (root, TG_RELID)) THEN
            facts := rowcast.journal_facts(root); -- restored from a dump
        ELSE
            RETURN NULL; -- restored without the journal that knew it
        END IF;
        shape := rowcast.journal_note_shape(root, facts);
        settings := rowcast.journal_swap_settings(%3$L);
    END IF;
$body$, root, id, ARRAY(SELECT unnest(ARRAY[name, value]) FROM rowcast.journal_settings(root)))
    FROM rowcast.feed_shape(root)
$outer$;

-- SQL for whether to store the image `side`, which is 'before' or 'after'.
CREATE OR REPLACE FUNCTION rowcast.journal_keeps_sql(mode text, side text) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN mode IN (side, 'full') THEN 'true'
                ELSE format($k$current_setting('rowcast.journal_mode', true) IN (%L, 'full')$k$, side) END
$$;

CREATE OR REPLACE FUNCTION rowcast.journal_insert_body(tag text, root oid, mode text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
    SELECT format($body$
#variable_conflict use_variable
DECLARE
    inserts bigint[] := nullif(current_setting('rowcast.journal_inserts_%1$s', true), '')::bigint[];
    place bigint := inserts[1];
    at timestamptz := clock_timestamp();
    sharing bigint;
    root oid; shape bigint; facts text[]; settings text[];
BEGIN
    IF to_regproc('rowcast.feed_json') IS NULL OR current_setting('session_replication_role') = 'replica'
       OR set_config('rowcast.journal_inserts_%1$s', inserts[3:]::text, true)
          || set_config('rowcast.journal_run', '', true) IS NULL
       OR pg_partition_root(TG_RELID) IS NOT NULL
    THEN
        RETURN NULL;
    END IF;
%2$s
    IF facts IS NULL AND inserts[2] = 0 THEN
        %4$s;
        RETURN NULL;
    END IF;

    place := coalesce(place, nextval('rowcast.journal_ids'));
    sharing := (SELECT count(*) FROM inserted) - coalesce(inserts[2], 0);
    IF facts IS NULL THEN
        %5$s;
    ELSE
        EXECUTE facts[6] USING place, shape, root, facts[2], facts[3], at, %3$s, sharing;
        settings := rowcast.journal_swap_settings(settings);
    END IF;
    RETURN NULL;
END
$body$, tag, rowcast.journal_shape_test(root), keeps, rowcast.journal_inserts_sql(root, VARIADIC arguments),
        rowcast.journal_inserts_sql(root, VARIADIC arguments || 'sharing'::text))
    FROM rowcast.feed_shape(root) s, rowcast.journal_keeps_sql(mode, 'after') keeps,
         CAST(ARRAY['place', s.id::text, root::text, quote_literal(s.schema_name), quote_literal(s.table_name),
                    'at', keeps] AS text[]) arguments
$outer$;

CREATE OR REPLACE FUNCTION rowcast.journal_record_body(root oid, mode text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
    SELECT format($body$
#variable_conflict use_variable
DECLARE
    state bigint[] := nullif(current_setting('rowcast.journal_order', true), '')::bigint[];
    op text := translate(left(TG_OP, 1), 'IUDT', 'cudt');
    step text;
    root oid; shape bigint; facts text[]; settings text[];
    old_key json; new_key json; changed text[]; before json; after json;
    before_text json; after_text json; old_key_text json; new_key_text json;
BEGIN
    IF to_regproc('rowcast.feed_json') IS NULL THEN
        RETURN NULL;
    END IF;

    IF op = 't' OR state[1] IS NULL THEN
        state := ARRAY[nextval('rowcast.journal_ids')];
    ELSIF set_config('rowcast.journal_order', ARRAY[state[1], state[2] - 1, state[3]]::text, true)
          IS NOT NULL AND state[3] = 0 THEN
        step := concat(state[1], op, TG_RELID, CASE op WHEN 'd' THEN OLD.ctid ELSE NEW.ctid END);
    END IF;
%1$s
    IF facts IS NULL AND op <> 't' THEN
        IF op = 'u' THEN
            %4$s
        ELSIF op = 'c' THEN
            %5$s
        ELSE
            %6$s
        END IF;
        RETURN NULL;
    END IF;

    facts := coalesce(facts, rowcast.journal_facts(%7$s));
    IF op <> 't' THEN
        EXECUTE facts[5] USING OLD, NEW
        INTO old_key, new_key, changed, before, after, before_text, after_text, old_key_text, new_key_text;
    END IF;
    IF (op IN ('u', 'd') AND %2$s) IS NOT TRUE THEN
        before := NULL;
        before_text := old_key_text;
    END IF;
    IF (op IN ('c', 'u') AND %3$s) IS NOT TRUE THEN
        after := NULL;
        after_text := new_key_text;
    END IF;
    INSERT INTO rowcast.journal VALUES (
        DEFAULT, clock_timestamp(), pg_current_xact_id(), state[1], coalesce(shape, %8$s), coalesce(root, %7$s),
        op::"char", facts[2], facts[3], CASE op WHEN 'd' THEN old_key ELSE new_key END,
        CASE WHEN op = 'u' AND concat(old_key, old_key_text) <> concat(new_key, new_key_text) THEN old_key END,
        before, after, CASE op WHEN 'u' THEN changed END, step, before_text, after_text,
        nullif(TG_RELID, coalesce(root, %7$s)));
    IF settings IS NOT NULL THEN
        settings := rowcast.journal_swap_settings(settings);
    END IF;
    RETURN NULL;
END
$body$, rowcast.journal_shape_test(root), keeps_before, keeps_after,
        format(store, 'u', 'old_key := ' || o.key || '; new_key := ' || n.key || ';', 'new_key',
               format('CASE WHEN old_key::text <> new_key::text OR (%s)::text IS DISTINCT FROM (%s)::text '
                      'THEN old_key END', o.key_texts, n.key_texts),
               before, after, rowcast.journal_changed_sql(root, 'OLD', 'NEW'), before_text, after_text),
        format(store, 'c', '', n.key, 'NULL', 'NULL', after, 'NULL', 'NULL', after_text),
        format(store, 'd', '', o.key, 'NULL', before, 'NULL', 'NULL', before_text, 'NULL'),
        root || '::oid', s.id)
    FROM rowcast.feed_shape(root) s, rowcast.feed_row_sql(root, 'OLD') o, rowcast.feed_row_sql(root, 'NEW') n,
         rowcast.journal_keeps_sql(mode, 'before') keeps_before,
         rowcast.journal_keeps_sql(mode, 'after') keeps_after,
         format('CASE WHEN %s THEN %s END', keeps_before, o.image) before,
         format('CASE WHEN %s THEN %s END', keeps_after, n.image) after,
         format('CASE WHEN %s THEN %s ELSE %s END', keeps_before, o.texts, o.key_texts) before_text,
         format('CASE WHEN %s THEN %s ELSE %s END', keeps_after, n.texts, n.key_texts) after_text,
         format('%%2$s INSERT INTO rowcast.journal VALUES (DEFAULT, clock_timestamp(), pg_current_xact_id(), '
                'state[1], %s, %s, %%1$L, %L, %L, %%3$s, %%4$s, %%5$s, %%6$s, %%7$s, step, %%8$s, %%9$s%s);',
                s.id, root, replace(s.schema_name, '%', '%%'), replace(s.table_name, '%', '%%'),
                (SELECT ', TG_RELID' FROM pg_class WHERE oid = root AND relkind = 'p')) store
$outer$;

-- Statements that make or replace the table's functions. Values are spelled under the settings of the
-- session that runs this, whatever a writer has set. JIT is off for inserts because the plan that was
-- made for a bulk load serves single rows too. A copy is made with the writer's own rights.
CREATE OR REPLACE FUNCTION rowcast.journal_functions_sql(home regnamespace, tag text, root oid, mode text)
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
    SELECT string_agg(format('CREATE OR REPLACE FUNCTION %s.rowcast_journal_%s_%s%s LANGUAGE plpgsql %s '
                             'SET search_path = pg_catalog, pg_temp AS %L', home, kind, tag,
                             CASE kind WHEN 'order' THEN '(text, oid, tid, boolean) RETURNS boolean'
                                       ELSE '() RETURNS trigger' END, options, body), ';' ORDER BY kind)
    FROM (SELECT concat('SECURITY DEFINER ', string_agg(format('SET %s = %L', name, value), ' ')) AS pinned
          FROM rowcast.journal_settings(root) WHERE needed) settings,
    LATERAL (VALUES
        ('order', 'SECURITY DEFINER', rowcast.journal_order_body(tag)),
        ('begin', 'SECURITY DEFINER', rowcast.journal_begin_body(tag)),
        ('insert', pinned || ' SET jit = off', rowcast.journal_insert_body(tag, root, mode)),
        ('record', pinned, rowcast.journal_record_body(root, mode)),
        ('copy', '', $body$
BEGIN
    IF to_regproc('rowcast.feed_json') IS NOT NULL THEN
        PERFORM rowcast.journal_copy(translate(left(TG_OP, 1), 'IUDT', 'cudt'), TG_RELID, OLD, NEW);
    END IF;
    RETURN NULL;
END
$body$)) functions (kind, options, body)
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

-- What releases up to 0.2.0 made their triggers with.
DROP ROUTINE IF EXISTS rowcast.journal_function_sql, rowcast.journal_create_triggers, rowcast.journal_expressions;
