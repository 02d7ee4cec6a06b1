-- What writers run.
--
-- AFTER triggers fire late: a statement that the application's triggers or a cascade nest inside
-- another is journaled before the outer one's rows. A trigger's WHEN clause, though, is evaluated
-- the moment the row changes, so journal_step() notes the order there. While the changes that wait
-- for their trigger are all alike they share one place. Once others join them, each gets its own.
-- The state is {shared place, changes waiting, their kind or 0 once mixed}. Whoever forges it can
-- reorder their own transaction, but neither add a change nor hide one.
CREATE OR REPLACE FUNCTION rowcast.journal_step(op text, relation oid, version tid, again boolean)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    state bigint[] := nullif(current_setting('rowcast.journal_order', true), '')::bigint[];
BEGIN
    IF coalesce(state[2], 0) <= 0 THEN
        state := ARRAY[nextval('rowcast.journal_ids'), 1, pg_trigger_depth() * 256 + ascii(op)];
    ELSIF state[3] = pg_trigger_depth() * 256 + ascii(op) AND NOT again THEN
        state[2] := state[2] + 1;
    ELSE
        state := ARRAY[state[1], state[2] + 1, 0];
        INSERT INTO rowcast.journal_steps
        VALUES (pg_current_xact_id(), concat(state[1], op, relation, version),
                nextval('rowcast.journal_ids'));
    END IF;
    RETURN set_config('rowcast.journal_order', state::text, true) IS NOT NULL;
END
$$;

-- SQL for a row's key, and for the names of the columns that differ between two rows.
CREATE OR REPLACE FUNCTION rowcast.journal_expressions(
    root oid, old_row text, new_row text, OUT old_key text, OUT new_key text, OUT changed text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT format(template.key, old_row), format(template.key, new_row), template.changed
    INTO old_key, new_key, changed
    FROM (
        SELECT $k$('{' || $k$ || coalesce(string_agg(
                   format('%L || coalesce(to_json(%%1$s.%I)::text, ''null'')',
                          replace(to_json(name) || ':', '%', '%%'), replace(name, '%', '%%')),
                   $k$ || ',' || $k$ ORDER BY number) FILTER (WHERE key_order IS NOT NULL), $k$''$k$)
               || $k$ || '}')$k$ AS key,
               'array_remove(ARRAY[' || string_agg(
                   format('CASE WHEN record_image_ne(ROW(%1$s.%3$I), ROW(%2$s.%3$I)) THEN %3$L END',
                          old_row, new_row, name), ', ' ORDER BY number) || '], NULL)' AS changed
        FROM rowcast.feed_columns(root)) template;
END
$$;

-- The table's {shape id, schema, name, columns, a query for those expressions of rows $1 and $2}.
-- Volatile, so that it reads the catalog in a fresh snapshot.
CREATE OR REPLACE FUNCTION rowcast.journal_facts(root regclass) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT ARRAY[s.id::text, s.schema_name, s.table_name, s.columns,
                         format('SELECT %s, %s, %s', e.old_key, e.new_key, e.changed)]
            FROM rowcast.feed_shape(root) s, rowcast.journal_expressions(root, '($1)', '($2)') e);
END
$$;

-- Called immutable so that the planner folds it into a constant, which PostgreSQL plans anew when
-- the table changes. A transaction whose snapshot may be older than that change gets NULL.
CREATE OR REPLACE FUNCTION rowcast.journal_facts_planned(root regclass) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' AND EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = root AND xmax <> 0
        UNION ALL
        SELECT FROM pg_constraint WHERE conrelid = root AND xmax <> 0
        UNION ALL
        SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = root AND (c.xmax <> 0 OR n.xmax <> 0))
    THEN
        RETURN NULL;
    END IF;
    RETURN rowcast.journal_facts(root);
END
$$;

-- Asks, for this connection, for more than the tables' modes, or for a copy of its changes.
CREATE OR REPLACE FUNCTION rowcast.journal_request(mode text, copy_to regclass DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF lower(mode) NOT IN ('id', 'before', 'after', 'full') THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%L is not a journal mode', mode),
            HINT = 'Use id, before, after or full, or NULL for each table''s own mode.';
    END IF;
    IF copy_to IS NOT NULL THEN
        EXECUTE format('INSERT INTO %s (at, txid, op, schema_name, table_name, key, before, after, '
                       'changed) SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL '
                       'WHERE false', copy_to);
    END IF;
    PERFORM set_config('rowcast.journal_mode', coalesce(lower(mode), ''), false),
            set_config('rowcast.journal_copy', coalesce(copy_to::oid::text, ''), false);
END
$$;

-- What this connection asked for; given a table, the mode in which its writes to it are stored.
CREATE OR REPLACE FUNCTION rowcast.journal_status(
    of_table regclass DEFAULT NULL, OUT mode text, OUT copy_to regclass, OUT format integer)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN of_table IS NULL THEN asked
                WHEN t.mode IS NULL THEN NULL
                WHEN asked IS NULL OR asked NOT IN ('before', 'after', 'full') THEN t.mode
                WHEN t.mode IN ('id', asked) THEN asked
                ELSE 'full' END,
           nullif(current_setting('rowcast.journal_copy', true), '')::oid, s.format
    FROM rowcast.journal_state s
    CROSS JOIN nullif(current_setting('rowcast.journal_mode', true), '') asked
    LEFT JOIN rowcast.journal_tables t ON t.relation = of_table
$$;

-- Runs with the writer's rights. Changes made under other rights, inside a SECURITY DEFINER
-- function say, are left out: the copy's own triggers would run with those rights.
CREATE OR REPLACE FUNCTION rowcast.journal_copy() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    root regclass := coalesce(pg_partition_root(TG_RELID), TG_RELID);
    asked record;
    old_key text;
    new_key text;
    changed text[];
BEGIN
    IF current_user <> coalesce(nullif(current_setting('role'), 'none'), session_user) THEN
        RETURN NULL;
    END IF;
    SELECT * INTO asked FROM rowcast.journal_status(root);
    IF asked.copy_to = root THEN
        RETURN NULL;
    END IF;
    IF NOT has_table_privilege(root, 'SELECT') OR row_security_active(root) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('%I may not read all of %s, so its changes cannot be copied',
                             current_user, root),
            HINT = 'End the copying with rowcast.journal_request(NULL).';
    END IF;
    IF TG_LEVEL = 'ROW' THEN
        EXECUTE (rowcast.journal_facts(root))[5] INTO old_key, new_key, changed USING OLD, NEW;
    END IF;
    EXECUTE format('INSERT INTO %s (at, txid, op, schema_name, table_name, key, before, after, '
                   'changed) SELECT clock_timestamp(), pg_current_xact_id(), $1, nspname, relname, '
                   '$2, $3, $4, $5 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace '
                   'WHERE c.oid = $6', asked.copy_to)
    USING translate(left(TG_OP, 1), 'IUDT', 'cudt'),
          CASE TG_OP WHEN 'DELETE' THEN old_key ELSE new_key END::json,
          CASE WHEN asked.mode IN ('before', 'full') THEN to_json(OLD) END,
          CASE WHEN asked.mode IN ('after', 'full') THEN to_json(NEW) END,
          CASE TG_OP WHEN 'UPDATE' THEN changed END, root;
    RETURN NULL;
END
$$;

GRANT EXECUTE ON FUNCTION rowcast.journal_step, rowcast.journal_expressions, rowcast.journal_facts,
    rowcast.journal_request, rowcast.journal_status, rowcast.journal_copy TO PUBLIC;
