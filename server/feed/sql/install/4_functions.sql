-- Generates a journaled table's functions.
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
