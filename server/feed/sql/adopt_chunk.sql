-- Stores the progress $3 that the chunk at position $2 reports.
WITH adopted AS (UPDATE rowcast.consumers SET last_chunk = $2 WHERE name = $1)
UPDATE rowcast.consumer_tables SET snapshot_after = after::text, snapshot_due = after IS NOT NULL
FROM json_to_record($3) progress (oid oid, after json)
WHERE consumer = $1 AND relation = progress.oid
