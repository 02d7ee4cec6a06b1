-- The capture functions that are as they were generated: each is named after its body, and those
-- that read transition tables are private, which a restore without privileges undoes.
select coalesce(array_agg(proname), '{}')
from pg_proc p
join pg_namespace n on n.oid = p.pronamespace
where nspname = 'rowcast' and prosecdef
  and not (prosrc like '%new\_rows%' and has_function_privilege('public', p.oid, 'execute'))
  and proname = 'capture_' || left(encode(sha256(convert_to(prosrc, 'UTF8')), 'hex'), 16)
