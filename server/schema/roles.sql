select given.name, r.oid is not null as exists,
       pg_has_role(r.oid, case when current_setting('server_version_num')::int >= 160000
                               then 'set' else 'member' end) as reachable,
       quote_ident(given.name) as sql_name, quote_ident(current_user) as login
from unnest($1::text[]) with ordinality as given (name, position)
left join pg_roles r on r.rolname = given.name
order by given.position
