-- A finding about function $1, which is IMMUTABLE but calls something that is not.
--
-- PostgreSQL lets ALTER FUNCTION make it STABLE even while an index, a generated column or a
-- partition key needs it immutable, and a dump then fails to restore. So the fix is offered only
-- if nothing but policies, views and other functions depends on it, and no extension owns it.
select case when is_needed then 'note' else 'warning' end, 'policy',
       format('%s is IMMUTABLE but may read claims, tables or the clock, so statements that reach '
              'it are planned anew for each user%s', signature,
              case when is_needed then '; other objects may need it to stay IMMUTABLE' end),
       case when not is_needed then format('ALTER FUNCTION %s STABLE', signature) end,
       signature::text
from (select $1::oid::regprocedure as signature,
             exists (select from pg_depend
                     where (refclassid, refobjid) = ('pg_proc'::regclass, $1::oid)
                           and classid not in ('pg_policy'::regclass, 'pg_rewrite'::regclass,
                                               'pg_proc'::regclass)
                        or (classid, objid, deptype) = ('pg_proc'::regclass, $1::oid, 'e'))
                 as is_needed) as facts
