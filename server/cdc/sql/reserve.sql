-- Records what instance $1 relies on, forgets instances that have gone, and returns what the
-- others rely on. A running instance holds an advisory lock on its listening connection.
with running as (
    select objid::int8 as id from pg_locks
    where locktype = 'advisory' and classid = @LOCK_INSTANCES@ and objsubid = 2
      and database = (select oid from pg_database where datname = current_database())
),
recorded as (
    insert into rowcast.instances values ($1, $2, $3, $4)
    on conflict (id) do update
    set listed = excluded.listed, triggered = excluded.triggered, published = excluded.published
),
forgotten as (
    delete from rowcast.instances
    where id in (select id from rowcast.instances
                 where id <> $1 and id not in (select id from running) for update skip locked)
)
select relation, bool_or(relation = any (listed)), bool_or(relation = any (triggered)),
       bool_or(relation = any (published))
from rowcast.instances, unnest(triggered || published) relation
where id <> $1 and id in (select id from running)
group by 1
