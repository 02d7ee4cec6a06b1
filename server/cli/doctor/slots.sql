-- Findings about replication slots. $1 says whether the settings ask for the WAL.
with slots as (
    select slot_name, active, wal_status,
           pg_wal_lsn_diff(pg_current_wal_lsn(), restart_lsn) as retained,
           case when slot_name ~ '^rowcast_feed_'
                then 'run that feed again, or drop it: see `rowcast feed --list`'
                -- It may be a standby's, which would have to be rebuilt without it.
                else 'find out what it belongs to, and start that again or retire it'
           end as fix
    from pg_replication_slots
    where not pg_is_in_recovery()
)
select 'problem', 'slots', format('slot %s has lost WAL that it needed', slot_name), fix
from slots where wal_status = 'lost' and slot_name ~ '^rowcast_'
union all
select case when retained < 2 ^ 30 then 'note' else 'warning' end, 'slots',
       format('slot %s is %s and retains %s of WAL', slot_name,
              case when active then 'behind' else 'not in use' end, pg_size_pretty(retained)), fix
from slots where wal_status <> 'lost' and (not active or retained >= 2 ^ 30)
union all
select 'warning', 'slots', 'a stopped feed retains WAL until the disk is full',
       'set max_slot_wal_keep_size'
where current_setting('max_slot_wal_keep_size') = '-1'
  and exists (select from slots where slot_name ~ '^rowcast_feed_')
union all
select 'warning', 'slots',
       format('%s = %s leaves no room for another instance', name, current_setting(name)),
       format('raise %s and restart PostgreSQL', name)
from (values ('max_replication_slots', (select count(*) from pg_replication_slots)),
             ('max_wal_senders', (select count(*) from pg_stat_replication))) as limits (name, used)
where $1 and used >= current_setting(name)::int
