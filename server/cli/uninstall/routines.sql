-- The routines that script $1 creates or Rowcast generates, each with what else uses it. Function
-- bodies are searched because PostgreSQL does not track what they call. With $2, those that
-- migrations create stay.
with own as (
    select oid, proname from pg_proc
    where proname ~ '^rowcast_(capture|journal)_' and pg_has_role(proowner, 'usage')
       or pronamespace = to_regnamespace('rowcast')
      and (proname ~ '^(capture_[0-9a-f]{16}|journal_(record_[0-9]+|step|expressions|function_sql|create_triggers))$'
           or strpos($1, format('%s rowcast.%s(', case prokind when 'p' then 'PROCEDURE' else 'FUNCTION' end,
                                proname)) > 0))
select p.oid::regprocedure,
       (select string_agg(distinct user_of, ', ')
        from (select pg_describe_object(classid, objid, 0)
              from pg_depend
              where refclassid = 'pg_proc'::regclass and refobjid = p.oid
                and not (classid = 'pg_proc'::regclass and objid in (select oid from own))
              union all
              select 'function ' || caller.oid::regprocedure
              from pg_proc caller
              where caller.oid not in (select oid from own) and p.proname in ('uid', 'jwt')
                and caller.prosrc ~* ('rowcast"?\s*\.\s*"?' || p.proname)) users (user_of))
from own p
where not ($2 and proname in ('uid', 'jwt', 'make_private', 'make_function_private'))
