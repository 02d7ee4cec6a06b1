-- A table of consumer $1 (slot $2) that may have changed without events: whether its capture broke,
-- or else its partitions moved. Harmless changes to partitions are noted.
WITH checked AS MATERIALIZED (
    SELECT relation, name, rowcast.feed_partitions(relation) AS partitions,
           (capture = rowcast.feed_capture(relation, $2)) IS NOT TRUE AS broken,
           rowcast.feed_partitions_moved(relation, partitions) IS TRUE AS moved
    FROM rowcast.consumer_tables WHERE consumer = $1),
noted AS (
    UPDATE rowcast.consumer_tables t SET partitions = c.partitions FROM checked c
    WHERE t.consumer = $1 AND t.relation = c.relation AND NOT c.moved
      AND t.partitions IS DISTINCT FROM c.partitions)
SELECT name, broken FROM checked WHERE broken OR moved ORDER BY broken DESC LIMIT 1
