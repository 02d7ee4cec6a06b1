-- What a journaled table's own functions (see 4_functions.sql) call, and what writers may ask for.

-- SQL for the names of the columns that differ between two rows.
CREATE OR REPLACE FUNCTION rowcast.journal_changed_sql(root oid, old_row text, new_row text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT 'array_remove(ARRAY[' || string_agg(
                format('CASE WHEN record_image_ne(ROW(%1$s.%3$I), ROW(%2$s.%3$I)) THEN %3$L END',
                       old_row, new_row, name), ', ' ORDER BY number) || '], NULL)'
            FROM (SELECT number, name FROM rowcast.feed_columns(root)
                  UNION ALL SELECT * FROM rowcast.feed_unseen_columns(root)) columns);
END
$$;

-- A statement that journals every row of the transition table `inserted`. `arguments` are SQL for
-- the place, shape, relation, schema name, table name and time, for whether to store the image, and for
-- the number of rows that share the place. Without that last one all do; the others get steps.
CREATE OR REPLACE FUNCTION rowcast.journal_inserts_sql(root oid, VARIADIC arguments text[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts record := rowcast.feed_row_sql(root, 'inserted');
BEGIN
    RETURN format($s$INSERT INTO rowcast.journal
            (at, txid, place, shape, relation, op, schema_name, table_name, key, after, after_text, step)
        SELECT %6$s, pg_current_xact_id(), %1$s, %2$s, %3$s, 'c', %4$s, %5$s, %8$s,
               CASE WHEN %7$s THEN %9$s END, CASE WHEN %7$s THEN %10$s ELSE %11$s END, %12$s
        FROM inserted$s$, VARIADIC arguments[1:7] || ARRAY[
            parts.key, parts.image, parts.texts, parts.key_texts,
            CASE WHEN arguments[8] IS NULL THEN 'NULL' ELSE format(
                $s$%1$s::text || 'i' || nullif(greatest(row_number() OVER () - %2$s, 0), 0)::text$s$,
                arguments[1], arguments[8]) END]);
END
$$;

-- What it takes to journal a table whose function is out of date:
--   1 to 4  its shape's id, schema, name and columns
--   5       a query for the parts of a change from row $1 to row $2
--   6       journal_inserts_sql(), with its arguments as parameters
-- Volatile, so that it reads the catalog in a fresh snapshot.
CREATE OR REPLACE FUNCTION rowcast.journal_facts(root regclass) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT ARRAY[
                s.id::text, s.schema_name, s.table_name, s.columns,
                'SELECT ' || concat_ws(', ', o.key, n.key, rowcast.journal_changed_sql(root, '($1)', '($2)'),
                                       o.image, n.image, o.texts, n.texts, o.key_texts, n.key_texts),
                rowcast.journal_inserts_sql(root, '$1', '$2', '$3', '$4', '$5', '$6', '$7', '$8')]
            FROM rowcast.feed_shape(root) s, rowcast.feed_row_sql(root, '($1)') o,
                 rowcast.feed_row_sql(root, '($2)') n);
END
$$;

-- Stores the shape that `facts` describe, if it is new, and gives its id.
CREATE OR REPLACE FUNCTION rowcast.journal_note_shape(root oid, facts text[]) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO rowcast.journal_shapes SELECT facts[1]::bigint, root, facts[2], facts[3], facts[4]
    WHERE NOT EXISTS (SELECT FROM rowcast.journal_shapes WHERE id = facts[1]::bigint);
    RETURN facts[1];
END
$$;

-- Sets {name, value, name, value, ...} for this transaction, and gives what they were.
CREATE OR REPLACE FUNCTION rowcast.journal_swap_settings(settings text[]) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    were text[] := settings;
BEGIN
    FOR i IN 1..cardinality(settings) BY 2 LOOP
        were[i + 1] := current_setting(settings[i]);
        settings[i + 1] := set_config(settings[i], settings[i + 1], true);
    END LOOP;
    RETURN were;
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
CREATE OR REPLACE FUNCTION rowcast.journal_copy(op text, relation oid, old_row anyelement, new_row anyelement)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    root regclass := coalesce(pg_partition_root(relation), relation);
    asked record;
    old_key text;
    new_key text;
    changed text[];
    before json;
    after json;
BEGIN
    IF current_user <> coalesce(nullif(current_setting('role'), 'none'), session_user) THEN
        RETURN;
    END IF;
    SELECT * INTO asked FROM rowcast.journal_status(root);
    IF asked.copy_to = root OR asked.mode IS NULL THEN
        RETURN;
    END IF;
    IF NOT has_table_privilege(root, 'SELECT') OR row_security_active(root) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('%I may not read all of %s, so its changes cannot be copied',
                             current_user, root),
            HINT = 'End the copying with rowcast.journal_request(NULL).';
    END IF;

    IF op <> 't' THEN
        EXECUTE (rowcast.journal_facts(root))[5] INTO old_key, new_key, changed, before, after
        USING old_row, new_row;
    END IF;
    EXECUTE format('INSERT INTO %s (at, txid, op, schema_name, table_name, key, before, after, '
                   'changed) SELECT clock_timestamp(), pg_current_xact_id(), $1, nspname, relname, '
                   '$2, $3, $4, $5 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace '
                   'WHERE c.oid = $6', asked.copy_to)
    USING op, CASE op WHEN 'd' THEN old_key ELSE new_key END::json,
          CASE WHEN op <> 'c' AND asked.mode IN ('before', 'full') THEN before END,
          CASE WHEN op <> 'd' AND asked.mode IN ('after', 'full') THEN after END,
          CASE op WHEN 'u' THEN changed END, root;
END
$$;

GRANT EXECUTE ON FUNCTION rowcast.journal_changed_sql, rowcast.journal_inserts_sql, rowcast.journal_facts,
    rowcast.journal_request, rowcast.journal_status,
    rowcast.journal_copy(text, oid, anyelement, anyelement) TO PUBLIC;
