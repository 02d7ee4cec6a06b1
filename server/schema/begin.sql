-- With no search path, deparsed text names the schema of everything that is not built in.
begin isolation level repeatable read read only;
select pg_catalog.set_config('rowcast.search_path', pg_catalog.current_setting('search_path'), true),
       pg_catalog.set_config('rowcast.schemas', pg_catalog.current_schemas(false)::text, true);
set local search_path = '';
set local lock_timeout = '50ms';
select set_config('transaction_timeout', '0', true)
where current_setting('transaction_timeout', true) is not null;
set local jit = off;
set local standard_conforming_strings = on;
set local quote_all_identifiers = off;
set local datestyle = iso;
set local extra_float_digits = 3;
