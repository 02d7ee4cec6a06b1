-- Goes before a query. The queue's rows that were committed after snapshot $1.
with fresh as (
    select * from rowcast.channel_queue
    where xid >= pg_snapshot_xmax($1) and xid < pg_snapshot_xmax(pg_current_snapshot())
    union all
    select * from rowcast.channel_queue
    where xid = any (array(select xid from pg_snapshot_xip($1) xid
                           where pg_visible_in_snapshot(xid, pg_current_snapshot())))
)
