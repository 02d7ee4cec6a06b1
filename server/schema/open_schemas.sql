-- The schemas in which every database user may create things.
select quote_ident(nspname) as sql_name, nspname as name
from schemas where has_schema_privilege('public', oid, 'create')
order by 1
