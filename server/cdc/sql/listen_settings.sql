-- The side table is often empty when the plan is made. A client that has stopped reading must not
-- keep the cluster's notification queue from being emptied.
select pg_catalog.set_config(name, value, false)
from (values ('search_path', 'pg_catalog'),
             ('default_transaction_isolation', 'read committed'),
             ('default_transaction_read_only', 'off'),
             ('synchronous_commit', 'off'),
             ('plan_cache_mode', 'force_generic_plan'),
             ('enable_seqscan', 'off'),
             ('enable_bitmapscan', 'off'),
             ('jit', 'off'),
             ('max_parallel_workers_per_gather', '0'),
             ('lock_timeout', '0'),
             ('tcp_user_timeout', '30s')) settings (name, value)
