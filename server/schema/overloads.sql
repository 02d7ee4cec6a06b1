-- The operators and aggregates on the login's search path that are made for one type, as citext's
-- are. Anyone who may create there could add one, so only those from trusted owners count.
, overloads (type, name, schema, owner, operand) as (
    select oprleft, oprname, oprnamespace, oprowner, oprright from pg_operator o
    where oid >= 16384
      and (oprleft >= 16384
           or oprleft = oprright and not exists (
               select from pg_operator b
               where (b.oprname, b.oprleft, b.oprright) = (o.oprname, o.oprleft, o.oprright)
                 and b.oid < 16384))
    union all
    select proargtypes[0], proname, pronamespace, proowner, null from pg_proc
    where oid >= 16384 and prokind = 'a' and pronargs = 1 and proargtypes[0] >= 16384
)
select o.type, o.name, s.usable_by, format_type(o.operand, -1) as operand_sql,
       format(case when o.operand is null then '%I.%3$I' else 'OPERATOR(%I.%s)' end,
              s.nspname, o.name, o.name) as sql
from overloads o
join schemas s on s.oid = o.schema
join unnest(current_setting('rowcast.schemas')::name[]) with ordinality as path (name, place)
     on path.name = s.nspname
join pg_type t on t.oid = o.type
join pg_roles r on r.oid = o.owner
left join pg_type operand on operand.oid = o.operand
where (r.rolsuper or r.oid = t.typowner or r.rolname = current_user)
  and operand.typtype is distinct from 'p'
-- The first is the one that PostgreSQL would choose for an operand without a type.
order by o.type, o.operand = o.type desc, operand.typispreferred desc, path.place, o.operand
