select n.nspname as schema, call.name, call.function
from (select oprnamespace, oprname, oprcode::oid from pg_operator where oid >= 16384
      union
      select t.typnamespace, t.typname, c.castfunc
      from pg_cast c join pg_type t on t.oid = c.casttarget where c.oid >= 16384
      union
      select f.pronamespace, f.proname, unnest(array[a.aggtransfn, a.aggfinalfn])::oid
      from pg_aggregate a join pg_proc f on f.oid = a.aggfnoid where f.oid >= 16384
     ) as call (schema, name, function)
join pg_namespace n on n.oid = call.schema
join pg_proc f on f.oid = call.function
where not (f.provolatile = 'i' and f.prolang in (12, 13)) -- internal and C
order by 1, 2, 3
