-- Cancels backend $1 if it waits for a lock in the transaction that began at $2, in microseconds.
-- With track_activities off no start is shown.
select pg_cancel_backend(pid) from pg_stat_get_activity($1)
where wait_event_type = 'Lock' and coalesce(extract(epoch from xact_start) * 1e6 = $2, true)
