-- Findings about the server and the login. $1 is the backend's pid as the connection was told it:
-- a pooler makes one up. $2 is the size of the pool.
with facts as (
    select current_setting('server_version_num')::int / 10000 as version,
           current_setting('server_version_num')::int % 10000 as minor,
           pg_is_in_recovery() as standby,
           pg_notification_queue_usage() as queue,
           pg_backend_pid() <> $1::int8 as pooled,
           current_setting('max_connections')::int
               - current_setting('superuser_reserved_connections')::int as connections,
           login.*
    from pg_roles login where rolname = current_user
)
select verdict, topic, finding, fix
from facts
-- Earlier minor releases refuse ATTACH PARTITION for a statement trigger with a transition table.
left join (values (14, 19), (15, 14), (16, 10), (17, 6)) as fixed (version, fixed_minor) using (version),
lateral (values
    (version >= 14, 'ok', 'database',
     format('PostgreSQL %s, database %I, as %I', split_part(current_setting('server_version'), ' ', 1),
            current_database(), rolname), null),
    (version < 14, 'problem', 'database', format('PostgreSQL %s is too old', version),
     'upgrade to 14 or later'),
    (minor < fixed_minor, 'note', 'database',
     'this minor release of PostgreSQL cannot attach a captured table as a partition',
     format('update to %s.%s or later', version, fixed_minor)),
    (standby, 'problem', 'database', 'DATABASE_URL leads to a standby', 'point it at the primary'),
    (not standby and current_setting('default_transaction_read_only')::bool, 'warning', 'database',
     'transactions are read-only by default, so provisioning and REST writes fail',
     'log in as a role that is meant to write'),
    (pooled, 'note', 'database', 'DATABASE_URL leads through a pooler', null),
    (rolsuper, 'warning', 'login', format('%I is a superuser, which Rowcast does not need', rolname),
     'log in as the owner of the tables, or as a role set up with `rowcast doctor --sql`'),
    (not pooled and not rolsuper and rolconnlimit between 0 and $2::int + 2, 'warning', 'login',
     format('%I may open %s connections, and an instance uses up to %s', rolname, rolconnlimit, $2::int + 3),
     'lower ROWCAST_POOL_SIZE'),
    (not pooled and connections < $2::int + 3, 'warning', 'database',
     format('max_connections leaves %s connections, and an instance uses up to %s', connections, $2::int + 3),
     'raise max_connections, or lower ROWCAST_POOL_SIZE'),
    (queue < 0.01, 'ok', 'notify', 'the NOTIFY queue has room', null),
    (queue >= 0.01, case when queue < 0.5 then 'warning' else 'problem' end, 'notify',
     format('the NOTIFY queue is %s%% full; when it is full, writes to captured tables fail',
            round(queue * 100)),
     'end the session that listens and stays in a transaction: see xact_start in pg_stat_activity'),
    (current_setting('max_prepared_transactions')::int > 0, 'note', 'notify',
     'two-phase commit is on, so triggers announce keys through a table that is polled',
     'if nothing uses PREPARE TRANSACTION, set max_prepared_transactions = 0')
) as findings (applies, verdict, topic, finding, fix)
where applies
