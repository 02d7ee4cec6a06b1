DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = 'rowcast_live') THEN
        CREATE PUBLICATION rowcast_live WITH (publish_via_partition_root);
    ELSIF (SELECT NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot)
           FROM pg_publication WHERE pubname = 'rowcast_live') THEN
        ALTER PUBLICATION rowcast_live
            SET (publish = 'insert, update, delete, truncate', publish_via_partition_root);
    END IF;
END
$$;
