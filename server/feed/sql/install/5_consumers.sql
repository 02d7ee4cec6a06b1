-- Keeps a consumer's publication, and notices changes that no event reports.

-- Stays the same for as long as every change to the table reaches the journal, or the publication
-- `slot`; NULL while they do not.
CREATE OR REPLACE FUNCTION rowcast.feed_capture(root oid, slot name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT since::text FROM rowcast.journal_tables
    WHERE slot IS NULL AND relation = root AND triggers = rowcast.journal_triggers(root)
    UNION ALL
    SELECT concat(p.xmin, ':', r.oid) FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
    WHERE pubname = slot AND prrelid = root AND pubinsert AND pubupdate AND pubdelete AND pubtruncate
      AND to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL
$$;

CREATE OR REPLACE FUNCTION rowcast.feed_partitions(root oid) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT concat(oid, ':', relfilenode) FROM rowcast.feed_family(root)
                 WHERE oid <> root AND relkind <> 'p' ORDER BY oid)
$$;

-- Whether rows may have come or gone with a partition since `known`. One that was made as a
-- partition, or is attached while empty, brings none.
CREATE OR REPLACE FUNCTION rowcast.feed_partitions_moved(root oid, known text[]) RETURNS boolean
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT known <@ rowcast.feed_partitions(root) OR EXISTS (
        SELECT FROM rowcast.feed_family(root) f
        JOIN pg_inherits i ON i.inhrelid = f.oid JOIN pg_type t ON t.oid = f.reltype
        WHERE CASE WHEN f.oid = root OR concat(f.oid, ':', f.relfilenode) = ANY (known)
                     OR i.xmin = t.xmin THEN false
                   ELSE pg_relation_size(f.oid) > 0 END)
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
