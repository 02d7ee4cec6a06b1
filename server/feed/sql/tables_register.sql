-- Makes $2, named $3, the tables of consumer $1, whose slot is $4. New ones get a snapshot if $5,
-- and those in $6 in any case. For those, or for all if $7, a gap is forgiven.
--
-- A known table that is not among them, although the patterns (schemas $8, names $9) still ask for its
-- name, was dropped, moved or lost its key. It stays, as a gap, until that is forgiven.
WITH absent AS (
    SELECT relation, NOT $7 AND name <> ALL ($3::text[]) AND EXISTS (
               SELECT FROM unnest($8::text[], $9::text[]) pattern (schema, name), parse_ident(t.name) part
               WHERE pattern.schema = part[1] AND coalesce(pattern.name = part[2], true)) AS missed
    FROM rowcast.consumer_tables t WHERE consumer = $1 AND relation <> ALL ($2::oid[])),
gone AS (
    DELETE FROM rowcast.consumer_tables t USING absent
    WHERE consumer = $1 AND t.relation = absent.relation AND NOT missed),
missed AS (
    UPDATE rowcast.consumer_tables t SET capture = 'it was left out' FROM absent
    WHERE consumer = $1 AND t.relation = absent.relation AND missed),
listed AS (
    SELECT l.*, l.relation = ANY ($6::oid[]) AS again, known.relation IS NULL AS new,
           known.capture, known.partitions, known.snapshot_due, known.snapshot_after, known.storage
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
       again OR coalesce(snapshot_due, $5), CASE WHEN NOT again THEN snapshot_after END,
       CASE WHEN again OR storage IS NULL THEN rowcast.feed_storage(relation, storage) ELSE storage END
FROM listed
ON CONFLICT (consumer, relation) DO UPDATE
SET (name, capture, partitions, snapshot_due, snapshot_after, storage) = (
    excluded.name, excluded.capture, excluded.partitions, excluded.snapshot_due,
    excluded.snapshot_after, excluded.storage)
RETURNING relation, snapshot_due, convert_to(snapshot_after, getdatabaseencoding())
