-- Takes the name $1 for this session, which must last while its process does, and no longer.
SELECT pg_try_advisory_lock(@LOCK_CONSUMERS@, hashtext($1)),
       set_config('statement_timeout', '0', false), set_config('idle_session_timeout', '0', false),
       set_config('tcp_keepalives_idle', '10', false), set_config('tcp_keepalives_interval', '5', false),
       set_config('tcp_keepalives_count', '3', false)
