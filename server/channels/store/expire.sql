-- Deletes up to $2 messages that are older than $1 ms, and counts them.
with expired as (
    delete from realtime.messages
    where (inserted_at, id) in (select inserted_at, id from realtime.messages
                                where inserted_at < localtimestamp - $1::int8 * interval '1 ms'
                                  and (select pg_try_advisory_xact_lock(@LOCK_MESSAGES@))
                                limit $2)
    returning 1
)
select count(*) from expired
