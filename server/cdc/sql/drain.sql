-- One row that describes this moment, then the announcements that were committed after snapshot $1,
-- until they pass $2 bytes, in which each counts for $3 more than its length.
with fresh as (
    select payload from rowcast.spill
    where xid >= pg_snapshot_xmax($1) and xid < pg_snapshot_xmax(pg_current_snapshot())
    union all
    select payload from rowcast.spill
    where xid = any (array(select xid from pg_snapshot_xip($1) xid
                           where pg_visible_in_snapshot(xid, pg_current_snapshot())))
)
select pg_current_snapshot()::text,
       (date_part('epoch', clock_timestamp()) * 1000)::int8,
       pg_sequence_last_value('rowcast.spill_polled_until')
union all
select payload, bytes, null
from (select payload, sum(octet_length(payload) + $3) over (rows unbounded preceding) as bytes
      from fresh limit $2::int8 / $3::int8 + 1) counted
where bytes - octet_length(payload) - $3 <= $2
