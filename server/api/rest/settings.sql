-- The idle timeout frees a write's row locks if this process freezes or the link goes silent.
select pg_catalog.set_config('statement_timeout', $1, true),
       pg_catalog.set_config('idle_in_transaction_session_timeout', '10s', true),
       pg_catalog.set_config('jit', 'off', true)
