-- Keeps a consumer's publication, and notices changes that no event reports.

-- Stays the same for as long as every change to the table reaches the journal, or the publication
-- `slot`; NULL while they do not.
CREATE OR REPLACE FUNCTION rowcast.feed_capture(root oid, slot name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT since::text FROM rowcast.journal_tables
    WHERE slot IS NULL AND relation = root AND triggers = rowcast.journal_triggers(root)
      AND coalesce(pg_partition_root(root), root) = root
    UNION ALL
    SELECT concat(p.xmin, ':', r.oid) FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
    WHERE pubname = slot AND prrelid = root AND pubinsert AND pubupdate AND pubdelete AND pubtruncate
      AND to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL
$$;

-- Each partition as "oid:file:link", where the link is the transaction that attached it. In a list
-- that was stored, a part that is empty or missing matches any.
CREATE OR REPLACE FUNCTION rowcast.feed_partitions(root oid) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT concat_ws(':', oid, relfilenode, i.xmin)
                 FROM rowcast.feed_family(root) JOIN pg_inherits i ON inhrelid = oid
                 WHERE oid <> root ORDER BY oid)
$$;

-- Whether `leaf` may have held rows when that command of transaction `link` attached it. If the same
-- transaction made it, nobody else could write to it before. Rows written under a savepoint have a
-- later transaction id, which SQL cannot trace to `link`. They show by coming first in the file, from
-- a command that lies between CREATE and ATTACH and was not one that changed the catalog or built an index.
CREATE OR REPLACE FUNCTION rowcast.feed_brought_rows(leaf regclass, link xid, command cid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    brought boolean := pg_relation_size(leaf) > 0;
    first record;
BEGIN
    IF brought AND EXISTS (
        SELECT FROM pg_type WHERE typrelid = leaf AND xmin = link AND has_schema_privilege(typnamespace, 'USAGE')
        AND has_table_privilege(leaf, 'SELECT') AND NOT row_security_active(leaf))
    THEN
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE xmin = $1 AND cmin::text::bigint < $2)', leaf)
        INTO brought USING link, command::text::bigint;
        EXECUTE format('SELECT xmin, cmin::text::bigint AS cmin FROM ONLY %s ORDER BY ctid LIMIT 1', leaf)
        INTO first;
        brought := brought OR (
            age(first.xmin) < age(link) AND first.cmin < command::text::bigint
            AND first.cmin > (SELECT cmin::text::bigint FROM pg_type WHERE typrelid = leaf)
            AND first.cmin NOT IN (SELECT cmin::text::bigint FROM pg_depend WHERE xmin = link UNION ALL
                                   SELECT cmin::text::bigint FROM pg_class WHERE xmin = link UNION ALL
                                   SELECT cmin::text::bigint + 1 FROM pg_index WHERE xmin = link)) IS TRUE;
    END IF;
    RETURN brought;
END
$$;

-- Whether rows may have come with a partition since `known`. One that was made as a partition brought
-- none: ATTACH shows by changing the columns in the same command.
CREATE OR REPLACE FUNCTION rowcast.feed_partitions_came(root oid, known text[]) RETURNS boolean
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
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

-- Whether rows may have come or gone with a partition since `known`. Files that it leaves open were
-- replaced by one truncation of the whole table, so one transaction must have made them all.
CREATE OR REPLACE FUNCTION rowcast.feed_partitions_moved(root oid, known text[]) RETURNS boolean
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(*) > count(f.oid)
        OR count(DISTINCT c.xmin::text) FILTER (WHERE was.file = '' AND c.relkind = 'r') > 1
        OR rowcast.feed_partitions_came(root, known)
    FROM (SELECT split_part(p, ':', 1)::oid AS oid, split_part(p, ':', 2) AS file,
                 split_part(p, ':', 3) AS link FROM unnest(known) p) was
    LEFT JOIN (rowcast.feed_family(root) f JOIN pg_inherits i ON i.inhrelid = f.oid JOIN pg_class c ON c.oid = f.oid)
           ON f.oid = was.oid AND was.file IN ('', f.relfilenode::text) AND was.link IN ('', i.xmin::text)
$$;

-- How the table is stored: NULL while it has no key, and else the file of each partition,
-- the catalog's versions of its columns and of its
-- key's columns, its key's constraint, and each column's number. A crash, which empties an unlogged
-- table, shows by resetting the statistics. `was`, an earlier result, adds the partitions and the
-- column names that have gone since.
CREATE OR REPLACE FUNCTION rowcast.feed_storage(root oid, was jsonb) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object(
        'files', coalesce(files, '{}'), 'columns', columns, 'key', key, 'constraint', key_oid, 'crash', crash,
        'leaves', coalesce(was -> 'leaves', '{}') || coalesce(leaves, '{}'),
        'numbers', coalesce(was -> 'numbers', '{}') || numbers)
    FROM (SELECT jsonb_object_agg(oid, relfilenode) AS files, jsonb_object_agg(oid, true) AS leaves,
                 CASE WHEN bool_or(relpersistence = 'u')
                      THEN (SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver) END AS crash
          FROM rowcast.feed_family(root) WHERE relkind = 'r') family,
         (SELECT jsonb_agg(version ORDER BY attnum) AS columns, jsonb_object_agg(attname, attnum) AS numbers,
                 jsonb_agg(version ORDER BY attnum) FILTER (WHERE attnum = ANY (conkey)) AS key,
                 min(k.oid) AS key_oid
          FROM pg_attribute a LEFT JOIN pg_constraint k ON conrelid = root AND contype = 'p',
               concat(attnum, ':', a.xmin) version
          WHERE attrelid = root AND attnum > 0 AND NOT attisdropped) attributes
    WHERE key_oid IS NOT NULL
$$;

-- Whether every file that two results of feed_storage() share is new, and a column has changed. That is
-- the mark of ALTER COLUMN TYPE and of a volatile default. TRUNCATE and VACUUM FULL do only the first,
-- and other migrations only the second.
CREATE OR REPLACE FUNCTION rowcast.feed_files_rewritten(was jsonb, now jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT was -> 'columns' @> (now -> 'columns') AND bool_and(a.value <> b.value) IS TRUE
    FROM jsonb_each(was -> 'files') a JOIN jsonb_each(now -> 'files') b USING (key)
$$;

-- What has changed without events: 'values', 'rows' if keys may have too, or NULL. A name that has passed
-- to another column leaves copies with the earlier column's values.
CREATE OR REPLACE FUNCTION rowcast.feed_rewritten(was jsonb, now jsonb) RETURNS text
LANGUAGE sql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN was ->> 'crash' <> now ->> 'crash' OR was -> 'constraint' <> now -> 'constraint' THEN 'rows'
        WHEN rowcast.feed_files_rewritten(was, now)
        THEN CASE WHEN was -> 'key' @> (now -> 'key') THEN 'values' ELSE 'rows' END
        WHEN NOT now -> 'numbers' @> (was -> 'numbers') THEN 'values' END
$$;

-- Makes the publication hold `roots` and no other table.
CREATE OR REPLACE PROCEDURE rowcast.feed_publish(slot name, roots oid[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
