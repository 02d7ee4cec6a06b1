-- Makes a snapshot due for each table of consumer $1 whose rows were rewritten without events, and
-- gives those. Where keys may have changed, its progress becomes $2, which has it begin with a
-- truncation. A rewrite explains the new files of the table's partitions.
WITH changed AS MATERIALIZED (
    SELECT relation, now, rowcast.feed_rewritten(storage, now) AS rewritten
    FROM rowcast.consumer_tables, rowcast.feed_storage(relation, storage) now
    WHERE consumer = $1 AND storage <> now),
noted AS (
    UPDATE rowcast.consumer_tables t
    SET storage = now, snapshot_due = snapshot_due OR rewritten IS NOT NULL,
        snapshot_after = CASE WHEN rewritten = 'rows' THEN $2
                              WHEN rewritten IS NULL OR snapshot_after = $2 THEN snapshot_after END,
        partitions = CASE WHEN NOT rowcast.feed_files_rewritten(storage, now) THEN partitions ELSE ARRAY(
            SELECT concat_ws(':', part[1], coalesce(file.value, part[2]), part[3])
            FROM unnest(partitions) p CROSS JOIN string_to_array(p, ':') part
            LEFT JOIN jsonb_each_text(now -> 'files') file ON file.key = part[1]) END
    FROM changed c WHERE t.consumer = $1 AND t.relation = c.relation
    RETURNING t.relation, snapshot_after, rewritten)
SELECT relation, snapshot_after FROM noted WHERE rewritten IS NOT NULL
