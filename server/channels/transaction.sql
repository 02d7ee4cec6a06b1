-- Nothing that these transactions write has to survive a crash. Their tables are often empty when a
-- plan is made. With row security off, a read gets every row or an error.
select pg_catalog.set_config(name, value, true)
from (values ('search_path', 'pg_catalog'),
             ('synchronous_commit', 'off'),
             ('timezone', 'UTC'),
             ('row_security', 'off'),
             ('plan_cache_mode', 'force_generic_plan'),
             ('enable_seqscan', 'off'),
             ('jit', 'off'),
             ('max_parallel_workers_per_gather', '0'),
             ('lock_timeout', '1s'),
             ('idle_in_transaction_session_timeout', '10s')) settings (name, value)
