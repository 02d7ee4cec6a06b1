-- Whether backend $1 should give way: see enum lock_watch_mode. $2 says that it may wait for rows,
-- and $3 that it commits. pg_locks, unlike pg_stat_activity, shows every login's backends.
with waits as materialized (
    select pid, locktype in ('relation', 'object') as is_for_schema,
           clock_timestamp() - waitstart > current_setting('deadlock_timeout')::interval / 2 as is_long
    from pg_locks where not granted
)
select exists (select from waits where pid = $1 and (is_for_schema or not $2))
    or exists (select from waits
               where case when is_long and (is_for_schema and not $3
                                            or exists (select from waits where pid = $1))
                          then $1 = any (pg_blocking_pids(pid)) end)
