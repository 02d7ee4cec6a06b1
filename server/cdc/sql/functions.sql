-- The capture functions that are as they were generated, each after a space. A function is named
-- after its body, and its owner may write to the side table: a stranger's could change at any time.
-- Those that read transition tables are private, which a restore without privileges undoes.
select concat(string_agg(format(' %I.%I', nspname, proname), ''))
from pg_proc p
join pg_namespace n on n.oid = p.pronamespace
where proname ~ '^rowcast_capture_' and pronargs = 0 and prosecdef
  and proname = 'rowcast_capture_' || left(encode(sha256(convert_to(prosrc, 'UTF8')), 'hex'), 16)
  and has_table_privilege(proowner, to_regclass('rowcast.spill'), 'insert')
  and not (prosrc like '%new\_rows%' and has_function_privilege('public', p.oid, 'execute'))
