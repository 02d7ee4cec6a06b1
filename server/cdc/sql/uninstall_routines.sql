-- Rowcast's functions and procedures, each with what else uses it. Function bodies are searched
-- because PostgreSQL does not track what they call. With $1, those that migrations create stay.
select p.oid::regprocedure,
       (select string_agg(distinct user_of, ', ')
        from (select pg_describe_object(classid, objid, 0)
              from pg_depend
              where refclassid = 'pg_proc'::regclass and refobjid = p.oid
                and not (classid = 'pg_proc'::regclass
                         and objid in (select oid from pg_proc where pronamespace = p.pronamespace))
              union all
              select 'function ' || caller.oid::regprocedure
              from pg_proc caller
              where caller.pronamespace <> p.pronamespace and p.proname in ('uid', 'jwt')
                and caller.prosrc ~* ('rowcast"?\s*\.\s*"?' || p.proname)) users (user_of))
from pg_proc p
where pronamespace = to_regnamespace('rowcast')
  and not ($1 and proname in ('uid', 'jwt', 'make_private', 'make_function_private'))
