-- Takes a lock on each table that the definitions mention.
select case d.kind
           when 'u' then (select pg_get_expr(polqual, polrelid) from pg_policy where oid = d.oid)
           when 'c' then (select pg_get_expr(polwithcheck, polrelid) from pg_policy where oid = d.oid)
           when 'v' then pg_get_viewdef(d.oid)
           when 'f' then pg_get_function_sqlbody(d.oid)
       end as text
from unnest($1::text[], $2::oid[]) with ordinality as d (kind, oid, position)
order by d.position
