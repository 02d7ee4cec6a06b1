-- A table of consumer $1 (slot $2) that may have changed without events: whether its capture broke,
-- or else its partitions moved, and whether that is forgiven: table $3 may lose partitions. Changes
-- to partitions that are harmless or forgiven are noted.
WITH checked AS MATERIALIZED (
    SELECT relation, name, rowcast.feed_partitions(relation) AS partitions,
           (capture = rowcast.feed_capture(relation, $2)) IS NOT TRUE
               OR (to_regclass(name) <> relation) IS TRUE AS broken,
           rowcast.feed_partitions_moved(relation, partitions) IS TRUE AS moved,
           relation = $3 AND NOT rowcast.feed_partitions_came(relation, partitions) AS forgiven
    FROM rowcast.consumer_tables WHERE consumer = $1),
noted AS (
    UPDATE rowcast.consumer_tables t SET partitions = c.partitions FROM checked c
    WHERE t.consumer = $1 AND t.relation = c.relation AND (c.forgiven OR NOT c.moved)
      AND t.partitions IS DISTINCT FROM c.partitions)
SELECT relation, name, broken, forgiven FROM checked WHERE broken OR moved
ORDER BY broken DESC, forgiven DESC, relation LIMIT 1
