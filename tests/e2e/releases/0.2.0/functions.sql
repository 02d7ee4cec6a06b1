-- From pg_dump: the functions that release 0.2.0 installed. Never edit this.
SET check_function_bodies = false;
CREATE SCHEMA rowcast;
CREATE FUNCTION rowcast.capture_0331e294098e65bf() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    AS $$-- Announces writes to Rowcast. Generated for keys of type "int4".
-- Each expression that runs costs a busy writer a few microseconds, and so would a SET clause. So
-- variables start as NULL, and every name is qualified until search_path is pinned further down.
#variable_conflict use_column
DECLARE
    silent boolean;   -- no NOTIFY
    in_table boolean; -- the side table takes the announcement
    flag pg_catalog.text;
    payload pg_catalog.text;
    old_key pg_catalog.text;
    keys pg_catalog.text[];
    old_keys pg_catalog.text[];
    batches pg_catalog.text[]; -- NULL announces the whole table
    room integer;
    writers_path pg_catalog.text;
BEGIN
    -- Nothing in the two blocks that trap errors writes, so they use up no transaction id.
    <<one_row>>
    BEGIN
        IF pg_catalog.texteq(TG_OP, 'INSERT') THEN
            SELECT pg_catalog.concat("id") INTO STRICT payload FROM new_rows;
        ELSIF pg_catalog.texteq(TG_OP, 'UPDATE') THEN
            SELECT pg_catalog.concat("id") INTO STRICT payload FROM old_rows;
            old_key := payload;
            SELECT pg_catalog.concat("id") INTO STRICT payload FROM new_rows;
            EXIT one_row WHEN pg_catalog.textne(payload, old_key COLLATE pg_catalog."C");
        ELSIF pg_catalog.texteq(TG_OP, 'DELETE') THEN
            SELECT pg_catalog.concat("id") INTO STRICT payload FROM old_rows;
        ELSE
            EXIT one_row;
        END IF;
        IF NOT pg_catalog.pg_try_advisory_xact_lock(1919907683, 2) THEN
            in_table := pg_catalog.int8gt(pg_catalog.pg_sequence_last_value('rowcast.spill_polled_until'), pg_catalog.int8(pg_catalog.float8mul(pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()), 1000)));
        ELSIF pg_catalog.texteq(pg_catalog.current_setting('max_prepared_transactions'), '0') THEN
            payload := pg_catalog.pg_notify('rowcast_cdc', -- cheaper than PERFORM
                                            pg_catalog.concat('1 ', TG_RELID, ' ', pg_catalog.pg_current_xact_id(), ' ', TG_OP, E'\n', payload));
            RETURN NULL;
        END IF;
    EXCEPTION WHEN OTHERS THEN -- not exactly one row, or as below
    END;
    IF in_table THEN
        INSERT INTO rowcast.spill VALUES (pg_catalog.pg_current_xact_id(),
                                          pg_catalog.concat('1 ', TG_RELID, ' ', pg_catalog.pg_current_xact_id(), ' ', TG_OP, E' contended\n', payload));
        RETURN NULL;
    END IF;

    writers_path := pg_catalog.current_setting('search_path');
    payload := pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    BEGIN
        IF current_setting('max_prepared_transactions') <> '0' THEN
            silent := true; -- PREPARE TRANSACTION fails after a NOTIFY
            in_table := pg_catalog.int8gt(pg_catalog.pg_sequence_last_value('rowcast.spill_read_until'), pg_catalog.int8(pg_catalog.float8mul(pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()), 1000)));
        ELSIF NOT pg_try_advisory_xact_lock(1919907683, 2) THEN
            -- Notifying transactions commit one at a time. So while one is at it the others use
            -- the side table, provided that Rowcast has promised to poll it.
            flag := ' contended';
            silent := pg_catalog.int8gt(pg_catalog.pg_sequence_last_value('rowcast.spill_polled_until'), pg_catalog.int8(pg_catalog.float8mul(pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()), 1000)));
            in_table := silent;
        END IF;

        IF TG_OP = 'INSERT' THEN
            keys := ARRAY(SELECT pg_catalog.concat(t."id") FROM new_rows t LIMIT 200001);
        ELSIF TG_OP = 'DELETE' THEN
            keys := ARRAY(SELECT pg_catalog.concat(t."id") FROM old_rows t LIMIT 200001);
        ELSIF TG_OP = 'UPDATE' THEN
            keys := ARRAY(SELECT pg_catalog.concat(t."id") FROM new_rows t LIMIT 200001);
            IF cardinality(keys) <= 200000 THEN
                old_keys := ARRAY(SELECT pg_catalog.concat(t."id") FROM old_rows t LIMIT 200001);
            END IF;
        END IF;

        IF keys = '{}' THEN
            batches := '{}';
        ELSIF cardinality(keys) <= 200000 THEN
            IF old_keys <> keys THEN
                keys := ARRAY(SELECT unnest(old_keys) UNION SELECT unnest(keys));
            END IF;
            IF cardinality(keys) <= 1000 AND octet_length(array_to_string(keys, E'\n')) <= 7900 THEN
                batches := ARRAY[array_to_string(keys, E'\n')];
            ELSE
                -- A batch takes the keys that end within its `room`, and so one that starts before.
                room := 7900 - (SELECT max(octet_length(k)) FROM unnest(keys) k);
                IF room >= 4000 THEN
                    batches := ARRAY(
                        SELECT string_agg(k, E'\n')
                        FROM (SELECT k, sum(greatest(octet_length(k) + 1, room / 1000::float8))
                                        OVER (ROWS UNBOUNDED PRECEDING) AS reached
                              FROM unnest(keys) k) placed
                        GROUP BY ceil(reached / room));
                END IF;
            END IF;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        batches := NULL; -- a migration renamed, retyped or dropped a key column
    END;

    FOREACH payload IN ARRAY coalesce(batches, '{NULL}') LOOP
        payload := concat('1 ', TG_RELID, ' ', pg_catalog.pg_current_xact_id(), ' ', CASE WHEN payload IS NULL THEN 'ALL' ELSE TG_OP END, flag,
                          E'\n' || payload);
        IF in_table THEN
            INSERT INTO rowcast.spill VALUES (pg_current_xact_id(), payload);
        ELSIF silent IS NOT TRUE THEN
            PERFORM pg_notify('rowcast_cdc', payload);
        END IF;
    END LOOP;
    payload := set_config('search_path', writers_path, true);
    RETURN NULL;
END
$$;
CREATE FUNCTION rowcast.feed_base_type(declared oid) RETURNS oid
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    WITH RECURSIVE chain (type, depth) AS (
        SELECT declared, 0
        UNION ALL
        SELECT t.typbasetype, depth + 1 FROM chain JOIN pg_type t ON t.oid = type
        WHERE t.typtype = 'd')
    SELECT type FROM chain ORDER BY depth DESC LIMIT 1
$$;
CREATE FUNCTION rowcast.feed_brought_rows(leaf regclass, link xid, command cid) RETURNS boolean
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    brought boolean := pg_relation_size(leaf) > 0;
BEGIN
    IF brought AND EXISTS (
        SELECT FROM pg_type WHERE typrelid = leaf AND xmin = link AND has_schema_privilege(typnamespace, 'USAGE')
        AND has_table_privilege(leaf, 'SELECT') AND NOT row_security_active(leaf))
    THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE xmin = $1 AND cmin::text::bigint < $2)', leaf)
        INTO brought USING link, command::text::bigint;
    END IF;
    RETURN brought;
END
$_$;
CREATE FUNCTION rowcast.feed_capture(root oid, slot name) RETURNS text
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    SELECT since::text FROM rowcast.journal_tables
    WHERE slot IS NULL AND relation = root AND triggers = rowcast.journal_triggers(root)
    UNION ALL
    SELECT concat(p.xmin, ':', r.oid) FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
    WHERE pubname = slot AND prrelid = root AND pubinsert AND pubupdate AND pubdelete AND pubtruncate
      AND to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL
$$;
CREATE FUNCTION rowcast.feed_column_json(name text, type oid, modifier integer, is_key boolean, generated "char", fill text) RETURNS text
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    RETURN concat('{"name":', to_json(name), ',"type":', to_json(format_type(type, modifier)),
                  ',"key":', to_json(is_key),
                  CASE generated WHEN 's' THEN ',"generated":"stored"'
                                 WHEN 'v' THEN ',"generated":"virtual"' END,
                  ',"fill":' || translate(fill, E'\r\n', '  '), '}');
END
$$;
CREATE FUNCTION rowcast.feed_columns(root oid) RETURNS TABLE(number integer, name text, type oid, modifier integer, key_order integer, generated "char", fill text)
    LANGUAGE plpgsql STABLE ROWS 10
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    RETURN QUERY WITH fills AS MATERIALIZED (
        SELECT a.attname, min(left(substr(to_json(a.attmissingval)::text, 2), -1)) AS fill
        FROM rowcast.feed_family(root) f JOIN pg_attribute a ON a.attrelid = f.oid
        WHERE a.atthasmissing GROUP BY a.attname)
    SELECT a.attnum::integer, a.attname::text, a.atttypid, a.atttypmod,
           array_position(k.conkey, a.attnum), a.attgenerated, fills.fill
    FROM pg_attribute a
    LEFT JOIN pg_constraint k ON k.conrelid = root AND k.contype = 'p'
    LEFT JOIN fills USING (attname)
    WHERE a.attrelid = root AND a.attnum > 0 AND NOT a.attisdropped;
END
$$;
CREATE FUNCTION rowcast.feed_comparison(declared oid, operator text) RETURNS text
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    SELECT format('::%s OPERATOR(%s.%s) ', format_type(base, -1), coalesce((
        SELECT o.oprnamespace::regnamespace FROM pg_opclass c
        JOIN pg_am ON pg_am.oid = opcmethod AND amname = 'btree'
        JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = base AND amoprighttype = base
        JOIN pg_operator o ON o.oid = amopopr
        WHERE opcdefault AND opcintype = base AND oprname = operator), 'pg_catalog'), operator)
    FROM rowcast.feed_base_type(declared) base
$$;
CREATE FUNCTION rowcast.feed_family(root oid) RETURNS SETOF pg_class
    LANGUAGE plpgsql STABLE ROWS 2
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    RETURN QUERY WITH RECURSIVE family (member) AS (
        SELECT root
        UNION ALL
        SELECT c.oid FROM family JOIN pg_inherits ON inhparent = member
        JOIN pg_class c ON c.oid = inhrelid WHERE c.relispartition)
    SELECT c.* FROM family JOIN pg_class c ON c.oid = member;
END
$$;
CREATE FUNCTION rowcast.feed_partitions(root oid) RETURNS text[]
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    SELECT ARRAY(SELECT concat_ws(':', oid, relfilenode, i.xmin)
                 FROM rowcast.feed_family(root) JOIN pg_inherits i ON inhrelid = oid
                 WHERE oid <> root ORDER BY oid)
$$;
CREATE FUNCTION rowcast.feed_partitions_came(root oid, known text[]) RETURNS boolean
    LANGUAGE sql STABLE STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    WITH was AS (SELECT split_part(p, ':', 1)::oid AS oid, split_part(p, ':', 3) AS link FROM unnest(known) p),
    attached AS MATERIALIZED (
        SELECT f.oid, i.xmin AS link, i.cmin AS command FROM rowcast.feed_family(root) f
        JOIN pg_inherits i ON i.inhrelid = f.oid JOIN pg_type t ON t.oid = f.reltype
        LEFT JOIN was ON was.oid = f.oid AND was.link IN ('', i.xmin::text)
        WHERE f.oid <> root AND was.oid IS NULL AND (i.xmin <> t.xmin OR EXISTS (
            SELECT FROM pg_attribute a WHERE attrelid = f.oid AND a.xmin = i.xmin AND a.cmin = i.cmin)))
    SELECT EXISTS (SELECT FROM attached, rowcast.feed_family(attached.oid) f
                   WHERE rowcast.feed_brought_rows(f.oid, link, command))
$$;
CREATE FUNCTION rowcast.feed_partitions_moved(root oid, known text[]) RETURNS boolean
    LANGUAGE sql STABLE STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    SELECT count(*) > count(f.oid)
        OR count(DISTINCT c.xmin::text) FILTER (WHERE was.file = '' AND c.relkind = 'r') > 1
        OR rowcast.feed_partitions_came(root, known)
    FROM (SELECT split_part(p, ':', 1)::oid AS oid, split_part(p, ':', 2) AS file,
                 split_part(p, ':', 3) AS link FROM unnest(known) p) was
    LEFT JOIN (rowcast.feed_family(root) f JOIN pg_inherits i ON i.inhrelid = f.oid JOIN pg_class c ON c.oid = f.oid)
           ON f.oid = was.oid AND was.file IN ('', f.relfilenode::text) AND was.link IN ('', i.xmin::text)
$$;
CREATE PROCEDURE rowcast.feed_publish(IN slot name, IN roots oid[])
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    root regclass;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = slot) THEN
        EXECUTE format('CREATE PUBLICATION %I WITH (publish_via_partition_root%s)', slot,
                       CASE WHEN current_setting('server_version_num')::integer >= 180000
                            THEN ', publish_generated_columns = stored' END);
    END IF;
    FOR root IN
        SELECT prrelid FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
        WHERE pubname = slot AND (prrelid <> ALL (roots) OR rowcast.feed_capture(prrelid, slot) IS NULL)
    LOOP
        EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', slot, root);
    END LOOP;
    FOR root IN SELECT r FROM unnest(roots) r WHERE rowcast.feed_capture(r, slot) IS NULL LOOP
        -- An open transaction's earlier changes would be in neither the stream nor the snapshot.
        -- Making a slot waits those out by itself.
        IF EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = slot) THEN
            EXECUTE format('LOCK %s IN SHARE MODE', root);
        END IF;
        EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', slot, root);
    END LOOP;
END
$$;
CREATE FUNCTION rowcast.feed_resolve(schemas text[], names text[], options text[]) RETURNS TABLE(relation oid, label text, option text, named boolean, problem text, remedy text)
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    SELECT DISTINCT ON (label) c.oid, label, p.option, p.name IS NOT NULL, flaw.problem, flaw.remedy
    FROM unnest(schemas, names, options) WITH ORDINALITY p (schema, name, option, n)
    LEFT JOIN pg_namespace s ON s.nspname = p.schema
    LEFT JOIN pg_class c ON c.relnamespace = s.oid AND CASE
        WHEN p.name IS NULL THEN c.relkind IN ('r', 'p') AND NOT c.relispartition
        ELSE c.relname = p.name END
    LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
    CROSS JOIN concat(quote_ident(p.schema), '.',
                      coalesce(quote_ident(coalesce(p.name, c.relname)), '*')) label
    LEFT JOIN LATERAL (
        SELECT problem, remedy FROM (VALUES
            (1, p.schema = 'rowcast', 'is Rowcast''s own', 'list the application''s tables'),
            (2, c.oid IS NULL, 'does not exist', 'check its spelling, schema and letter case'),
            (3, c.relkind NOT IN ('r', 'p'), 'is not a table', 'list the tables that hold its rows'),
            (4, c.relispartition, 'is a partition', 'list the partitioned table'),
            (5, k.oid IS NULL, 'has no primary key', 'add one'),
            (6, k.condeferrable, 'has a deferrable primary key', 'make it NOT DEFERRABLE')
        ) flaws (rank, found, problem, remedy) WHERE found ORDER BY rank LIMIT 1) flaw ON true
    ORDER BY label, p.name IS NULL, p.n DESC
$$;
CREATE FUNCTION rowcast.feed_shape(root oid) RETURNS TABLE(id bigint, schema_name text, table_name text, columns text)
    LANGUAGE plpgsql STABLE ROWS 1
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    RETURN QUERY
    SELECT hashtextextended(concat(root, n.nspname, '.', c.relname, list.json, list.types), 0),
           n.nspname::text, c.relname::text, '[' || list.json || ']'
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
    (SELECT string_agg(rowcast.feed_column_json(name, type, modifier, key_order IS NOT NULL,
                                                generated, fill), ',' ORDER BY number) AS json,
            array_agg(type ORDER BY number) AS types
     FROM rowcast.feed_columns(root)) list
    WHERE c.oid = root;
END
$$;
CREATE PROCEDURE rowcast.journal_begin_history(IN new_origin text)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET lock_timeout TO '1s'
    AS $$
BEGIN
    LOCK rowcast.journal IN SHARE MODE;
    CALL rowcast.journal_settle_steps(NULL);
    PERFORM rowcast.journal_number(NULL, ARRAY(
        SELECT DISTINCT txid FROM rowcast.journal j WHERE NOT EXISTS (
            SELECT FROM rowcast.journal_commits c
            WHERE c.txid = j.txid AND j.id BETWEEN c.first_id AND c.last_id)), '0', '0', 0);
    UPDATE rowcast.journal_state
    SET origin = new_origin, history = ('x' || left(gen_random_uuid()::text, 8))::bit(32)::bigint,
        history_from_id = nextval('rowcast.journal_ids'), numbered = pg_current_snapshot();
END
$$;
CREATE FUNCTION rowcast.journal_copy() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
$_$;
CREATE PROCEDURE rowcast.journal_create_triggers(IN root regclass, IN recorder text)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
$_$;
CREATE PROCEDURE rowcast.journal_drop_triggers(IN root regclass)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
CREATE FUNCTION rowcast.journal_expressions(root oid, old_row text, new_row text, OUT old_key text, OUT new_key text, OUT changed text) RETURNS record
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
$_$;
CREATE FUNCTION rowcast.journal_facts(root regclass) RETURNS text[]
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
BEGIN
    RETURN (SELECT ARRAY[s.id::text, s.schema_name, s.table_name, s.columns,
                         format('SELECT %s, %s, %s', e.old_key, e.new_key, e.changed)]
            FROM rowcast.feed_shape(root) s, rowcast.journal_expressions(root, '($1)', '($2)') e);
END
$_$;
CREATE FUNCTION rowcast.journal_facts_planned(root regclass) RETURNS text[]
    LANGUAGE plpgsql IMMUTABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
CREATE FUNCTION rowcast.journal_function_sql(name text, root oid, mode text) RETURNS text
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
$_$;
CREATE FUNCTION rowcast.journal_install(root regclass, mode text, keep_mode boolean) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
CREATE FUNCTION rowcast.journal_note_shape(root oid, facts text[]) RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    INSERT INTO rowcast.journal_shapes SELECT facts[1]::bigint, root, facts[2], facts[3], facts[4]
    WHERE NOT EXISTS (SELECT FROM rowcast.journal_shapes WHERE id = facts[1]::bigint);
    RETURN facts[1];
END
$$;
CREATE FUNCTION rowcast.journal_number(seen pg_snapshot, txids xid8[], from_txid xid8, to_txid xid8, after_id bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    AS $$
DECLARE
    latest rowcast.journal_commits := (SELECT c FROM rowcast.journal_commits c ORDER BY seq DESC LIMIT 1);
    stamp bigint := greatest(latest.stamp + 1, extract(epoch FROM clock_timestamp()) * 1000000);
BEGIN
    INSERT INTO rowcast.journal_commits
    SELECT latest.seq + row_number() OVER earlier, txid, first_id, last_id, at, lsn, stamp, bytes,
           latest.total_bytes + sum(bytes) OVER earlier
    FROM (
        SELECT txid, min(id) AS first_id, max(id) AS last_id, max(at) AS at,
               sum(160 + coalesce(pg_column_size(key), 0) + coalesce(pg_column_size(before), 0)
                       + coalesce(pg_column_size(after), 0)) AS bytes
        FROM rowcast.journal
        WHERE (txid = ANY (txids) OR txid >= from_txid AND txid < to_txid) AND id > after_id
        GROUP BY txid HAVING seen IS NULL OR pg_visible_in_snapshot(txid, seen)
    ) fresh, pg_current_wal_lsn() lsn
    WINDOW earlier AS (ORDER BY last_id ROWS UNBOUNDED PRECEDING);
    RETURN FOUND;
END
$$;
CREATE FUNCTION rowcast.journal_record_1() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET "TimeZone" TO 'UTC'
    SET "DateStyle" TO 'ISO, MDY'
    SET "IntervalStyle" TO 'postgres'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C.UTF-8'
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    state bigint[] := nullif(current_setting('rowcast.journal_order', true), '')::bigint[];
    op text := translate(left(TG_OP, 1), 'IUDT', 'cudt');
    root oid := 16392;
    shape bigint := -3709797160907205661;
    schema_name text := 'public';
    table_name text := 'orders';
    facts text[];
    old_key text;
    new_key text;
    changed text[];
    step text;
BEGIN
    IF TG_RELID <> root AND pg_partition_root(TG_RELID) IS DISTINCT FROM root THEN
        root := coalesce(pg_partition_root(TG_RELID), TG_RELID); -- restored from a dump
        facts := rowcast.journal_facts(root);
    ELSIF (rowcast.journal_facts_planned('16392'::regclass))[1] IS DISTINCT FROM '-3709797160907205661' THEN
        facts := coalesce(rowcast.journal_facts_planned('16392'::regclass), rowcast.journal_facts(root));
    END IF;
    IF facts IS NULL THEN
        IF op IN ('c', 'u') THEN new_key := ('{' || '"id":' || coalesce(to_json(NEW.id)::text, 'null') || '}'); END IF;
        IF op IN ('u', 'd') THEN old_key := ('{' || '"id":' || coalesce(to_json(OLD.id)::text, 'null') || '}'); END IF;
        IF op = 'u' THEN changed := array_remove(ARRAY[CASE WHEN record_image_ne(ROW(OLD.id), ROW(NEW.id)) THEN 'id' END, CASE WHEN record_image_ne(ROW(OLD.qty), ROW(NEW.qty)) THEN 'qty' END], NULL); END IF;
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
        CASE WHEN 't' OR current_setting('rowcast.journal_mode', true) IN ('before', 'full')
             THEN to_json(OLD) END,
        CASE WHEN 't' OR current_setting('rowcast.journal_mode', true) IN ('after', 'full')
             THEN to_json(NEW) END,
        CASE op WHEN 'u' THEN changed END, step);
    RETURN NULL;
END
$$;
CREATE FUNCTION rowcast.journal_record_2() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET "TimeZone" TO 'UTC'
    SET "DateStyle" TO 'ISO, MDY'
    SET "IntervalStyle" TO 'postgres'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C.UTF-8'
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    state bigint[] := nullif(current_setting('rowcast.journal_order', true), '')::bigint[];
    op text := translate(left(TG_OP, 1), 'IUDT', 'cudt');
    root oid := 16397;
    shape bigint := -8831023538487645720;
    schema_name text := 'public';
    table_name text := 'readings';
    facts text[];
    old_key text;
    new_key text;
    changed text[];
    step text;
BEGIN
    IF TG_RELID <> root AND pg_partition_root(TG_RELID) IS DISTINCT FROM root THEN
        root := coalesce(pg_partition_root(TG_RELID), TG_RELID); -- restored from a dump
        facts := rowcast.journal_facts(root);
    ELSIF (rowcast.journal_facts_planned('16397'::regclass))[1] IS DISTINCT FROM '-8831023538487645720' THEN
        facts := coalesce(rowcast.journal_facts_planned('16397'::regclass), rowcast.journal_facts(root));
    END IF;
    IF facts IS NULL THEN
        IF op IN ('c', 'u') THEN new_key := ('{' || '"id":' || coalesce(to_json(NEW.id)::text, 'null') || '}'); END IF;
        IF op IN ('u', 'd') THEN old_key := ('{' || '"id":' || coalesce(to_json(OLD.id)::text, 'null') || '}'); END IF;
        IF op = 'u' THEN changed := array_remove(ARRAY[CASE WHEN record_image_ne(ROW(OLD.id), ROW(NEW.id)) THEN 'id' END], NULL); END IF;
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
        CASE WHEN 't' OR current_setting('rowcast.journal_mode', true) IN ('before', 'full')
             THEN to_json(OLD) END,
        CASE WHEN 't' OR current_setting('rowcast.journal_mode', true) IN ('after', 'full')
             THEN to_json(NEW) END,
        CASE op WHEN 'u' THEN changed END, step);
    RETURN NULL;
END
$$;
CREATE FUNCTION rowcast.journal_request(mode text, copy_to regclass DEFAULT NULL::regclass) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
CREATE FUNCTION rowcast.journal_sequence(seen pg_snapshot DEFAULT NULL::pg_snapshot) RETURNS TABLE(history bigint, seq bigint, stamp bigint)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    here text := concat((pg_control_system()).system_identifier, ':', 'rowcast.journal'::regclass::oid);
    state rowcast.journal_state;
BEGIN
    LOCK rowcast.journal_state IN EXCLUSIVE MODE;
    SELECT * INTO state FROM rowcast.journal_state;
    seen := coalesce(seen, pg_current_snapshot());
    IF state.origin IS DISTINCT FROM here THEN
        CALL rowcast.journal_begin_history(here);
    ELSIF rowcast.journal_number(seen, ARRAY(SELECT pg_snapshot_xip(state.numbered)),
                                 pg_snapshot_xmax(state.numbered), pg_snapshot_xmax(seen),
                                 state.history_from_id) THEN
        CALL rowcast.journal_settle_steps(seen);
        UPDATE rowcast.journal_state SET numbered = seen;
    END IF;
    RETURN QUERY SELECT s.history, c.seq, c.stamp
    FROM rowcast.journal_state s, (SELECT * FROM rowcast.journal_commits c ORDER BY c.seq DESC LIMIT 1) c;
END
$$;
COMMENT ON FUNCTION rowcast.journal_sequence(seen pg_snapshot) IS '-4664999318877011438';
CREATE PROCEDURE rowcast.journal_settle_steps(IN seen pg_snapshot)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    SET enable_nestloop TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
DECLARE
    txids xid8[] := ARRAY(SELECT DISTINCT txid FROM rowcast.journal_steps
                          WHERE seen IS NULL OR pg_visible_in_snapshot(txid, seen));
BEGIN
    IF txids <> '{}' THEN
        WITH steps AS (DELETE FROM rowcast.journal_steps WHERE txid = ANY (txids) RETURNING *)
        UPDATE rowcast.journal j SET place = s.place, step = NULL
        FROM steps s WHERE j.txid = ANY (txids) AND j.txid = s.txid AND j.step = s.step;
    END IF;
END
$$;
CREATE FUNCTION rowcast.journal_status(of_table regclass DEFAULT NULL::regclass, OUT mode text, OUT copy_to regclass, OUT format integer) RETURNS record
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
CREATE FUNCTION rowcast.journal_step(op text, relation oid, version tid, again boolean) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
CREATE FUNCTION rowcast.journal_triggers(root oid) RETURNS text
    LANGUAGE sql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    SELECT string_agg(concat(t.oid, ':', t.xmin), ',' ORDER BY t.oid)
    FROM rowcast.feed_family(root) f JOIN pg_trigger t ON t.tgrelid = f.oid
    WHERE starts_with(t.tgname, 'rowcast_journal_') AND (f.oid = root OR t.tgenabled <> 'A')
$$;
CREATE FUNCTION rowcast.journal_trim(max_age interval, max_bytes bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    most_at_once CONSTANT integer := 10000;
    floor bigint := (SELECT min(seq) FROM rowcast.journal_commits);
    total bigint := (SELECT total_bytes FROM rowcast.journal_commits ORDER BY seq DESC LIMIT 1);
    passed bigint := (SELECT min(c.passed) FROM rowcast.consumers c WHERE source = 'journal');
    new_floor bigint := floor;
    oldest record;
BEGIN
    FOR oldest IN SELECT * FROM rowcast.journal_commits WHERE seq > floor ORDER BY seq LIMIT most_at_once
    LOOP
        EXIT WHEN total - oldest.total_bytes + oldest.bytes <= max_bytes
              AND (oldest.at > now() - max_age OR oldest.seq > coalesce(passed, oldest.seq));
        new_floor := oldest.seq;
    END LOOP;
    IF new_floor = floor OR NOT pg_try_advisory_xact_lock(1919907683, 10) THEN
        RETURN false;
    END IF;
    DELETE FROM rowcast.journal j USING rowcast.journal_commits c
    WHERE c.seq > floor AND c.seq <= new_floor
      AND j.txid = c.txid AND j.id BETWEEN c.first_id AND c.last_id;
    DELETE FROM rowcast.journal_commits WHERE seq < new_floor;
    RETURN true;
END
$$;
CREATE FUNCTION rowcast.jwt() RETURNS jsonb
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$
    SELECT nullif(current_setting('request.jwt.claims', true), '')::jsonb
$$;
CREATE PROCEDURE rowcast.make_function_private(IN routine regproc)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %s', routine, (
        SELECT concat_ws(', ', 'PUBLIC', string_agg(a.grantee::regrole::text, ', '))
        FROM pg_proc p, aclexplode(p.proacl) a
        WHERE p.oid = routine AND a.grantee NOT IN (0, p.proowner)));
END
$$;
CREATE PROCEDURE rowcast.make_private(VARIADIC relations regclass[])
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    revocation text;
BEGIN
    FOR revocation IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', c.oid::regclass,
                               coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = ANY (relations) AND a.grantee <> c.relowner
    LOOP
        EXECUTE revocation;
    END LOOP;
END
$$;
CREATE FUNCTION rowcast.uid() RETURNS text
    LANGUAGE sql STABLE PARALLEL SAFE
    AS $$
    SELECT nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub'
$$;
REVOKE ALL ON FUNCTION rowcast.capture_0331e294098e65bf() FROM PUBLIC;
REVOKE ALL ON FUNCTION rowcast.journal_record_1() FROM PUBLIC;
REVOKE ALL ON FUNCTION rowcast.journal_record_2() FROM PUBLIC;
