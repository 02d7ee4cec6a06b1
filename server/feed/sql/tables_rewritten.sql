-- Makes a snapshot due for each table of consumer $1 whose rows were rewritten without events, and
-- gives those. Where keys may have changed, its progress becomes $2, which has it begin with a
-- truncation. The rewrite explains the new files of the table's partitions.
WITH checked AS MATERIALIZED (
    SELECT relation, rowcast.feed_rewritten(storage, now) AS rewritten,
           -- Names are remembered after their columns have gone.
           jsonb_set(now, '{numbers}', (storage -> 'numbers') || (now -> 'numbers')) AS now
    FROM rowcast.consumer_tables, rowcast.feed_storage(relation) now
    WHERE consumer = $1 AND now ->> 'numbers' IS NOT NULL),
noted AS (
    UPDATE rowcast.consumer_tables t
    SET storage = now, snapshot_due = snapshot_due OR rewritten IS NOT NULL,
        snapshot_after = CASE WHEN rewritten = 'rows' THEN $2
                              WHEN rewritten IS NULL OR snapshot_after = $2 THEN snapshot_after END,
        partitions = CASE
            WHEN rewritten IS NULL OR storage -> 'columns' = now -> 'columns'
              OR EXISTS (SELECT FROM jsonb_each(nullif(now -> 'files', 'null')) f
                         WHERE storage -> 'files' -> f.key = f.value) THEN partitions
            ELSE ARRAY(SELECT concat_ws(':', part[1], coalesce(now -> 'files' ->> part[1], part[2]), part[3])
                       FROM unnest(partitions) p, string_to_array(p, ':') part) END
    FROM checked c WHERE t.consumer = $1 AND t.relation = c.relation AND storage <> now
    RETURNING t.relation, snapshot_after, rewritten)
SELECT relation, snapshot_after FROM noted WHERE rewritten IS NOT NULL
