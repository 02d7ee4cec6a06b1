-- Stores the snapshot progress of table $2 for consumer $1. If $5, a truncation was delivered, which
-- explains its partitions' new files.
UPDATE rowcast.consumer_tables
SET snapshot_due = $3, snapshot_after = nullif(convert_from($4, getdatabaseencoding()), ''),
    partitions = CASE WHEN $5 THEN ARRAY(SELECT regexp_replace(p, ':[0-9]*', ':') FROM unnest(partitions) p)
                      ELSE partitions END
WHERE consumer = $1 AND relation = $2
