-- Takes consumer $1 for holder $4. One that was never set up takes source $2, and slot $3 if it has
-- none yet: an earlier start may have made its slot.
WITH unfinished AS (
    DELETE FROM rowcast.consumer_tables t USING rowcast.consumers c
    WHERE c.name = $1 AND c.position IS NULL AND t.consumer = c.name)
INSERT INTO rowcast.consumers AS c (name, source, slot, holder) VALUES ($1, $2, $3, $4)
ON CONFLICT (name) DO UPDATE SET
    holder = $4,
    source = CASE WHEN c.position IS NULL AND c.slot IS NULL THEN $2 ELSE c.source END,
    slot = CASE WHEN c.position IS NULL AND c.slot IS NULL THEN $3 ELSE c.slot END
RETURNING source, slot, position, passed, last_chunk, convert_to(name, getdatabaseencoding()),
          convert_to(rowcast.feed_money()::text, getdatabaseencoding()),
          (extract(epoch FROM stored_at) * 1000000)::bigint
