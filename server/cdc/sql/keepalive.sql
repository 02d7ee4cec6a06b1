-- Tells triggers that an instance listens for $1 ms more. Gives the time, and whether writers must
-- keep off the channel: PREPARE TRANSACTION fails after a NOTIFY, and a commit fails once the queue
-- is full. It fills while any listener stays in a transaction. The limit is a quarter, or 64 MB.
with moment as materialized (
    select (date_part('epoch', clock_timestamp()) * 1000)::int8 as now_ms,
           current_setting('max_prepared_transactions') <> '0'
           or pg_notification_queue_usage() > least(0.25, 8192 / coalesce(
                  current_setting('max_notify_queue_pages', true), '1048576')::float8) as is_closed
)
select now_ms, is_closed,
       case when is_closed then setval('rowcast.spill_polled_until', now_ms + $1) end,
       setval('rowcast.spill_read_until', now_ms + $1)
from moment
