-- Makes $2, named $3, the tables of consumer $1, whose slot is $4. New ones get a snapshot if $5,
-- and those in $6 in any case. For those, or for all if $7, a gap is forgiven.
WITH gone AS (DELETE FROM rowcast.consumer_tables WHERE consumer = $1 AND relation <> ALL ($2::oid[])),
listed AS (
    SELECT l.*, l.relation = ANY ($6::oid[]) AS again, known.relation IS NULL AS new,
           known.capture, known.partitions, known.snapshot_due, known.snapshot_after
    FROM unnest($2::oid[], $3::text[]) l (relation, name)
    LEFT JOIN rowcast.consumer_tables known ON known.consumer = $1 AND known.relation = l.relation)
INSERT INTO rowcast.consumer_tables
SELECT $1, relation, name,
       CASE WHEN again OR $7 THEN rowcast.feed_capture(relation, $4)
            WHEN EXISTS (SELECT FROM rowcast.consumer_tables other
                         WHERE consumer = $1 AND other.name = listed.name AND other.relation <> listed.relation)
            THEN 'another table had its name'
            WHEN NOT new THEN capture
            ELSE rowcast.feed_capture(relation, $4) END,
       CASE WHEN again OR $7 OR new THEN rowcast.feed_partitions(relation) ELSE partitions END,
       again OR coalesce(snapshot_due, $5), CASE WHEN NOT again THEN snapshot_after END
FROM listed
ON CONFLICT (consumer, relation) DO UPDATE
SET (name, capture, partitions, snapshot_due, snapshot_after) = (
    excluded.name, excluded.capture, excluded.partitions, excluded.snapshot_due,
    excluded.snapshot_after)
RETURNING relation, snapshot_due, snapshot_after
