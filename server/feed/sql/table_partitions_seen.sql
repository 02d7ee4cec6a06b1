-- Consumer $1 was given rows from the partitions $3 of table $2. Those that came and went between two
-- checks join the table's known partitions, so that the next check misses them.
WITH unknown AS (
    SELECT array_agg(leaf::text) AS leaves, jsonb_object_agg(leaf, true) AS noted
    FROM rowcast.consumer_tables, unnest($3::oid[]) leaf
    WHERE consumer = $1 AND relation = $2 AND NOT storage -> 'leaves' ? leaf::text
      AND NOT EXISTS (SELECT FROM unnest(partitions) p WHERE split_part(p, ':', 1) = leaf::text)
      AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = leaf))
UPDATE rowcast.consumer_tables
SET partitions = partitions || leaves, storage = jsonb_set(storage, '{leaves}', (storage -> 'leaves') || noted)
FROM unknown WHERE consumer = $1 AND relation = $2 AND leaves IS NOT NULL
