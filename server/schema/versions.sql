-- Whether the xmin of the relations $1's policies, rules and children and of the functions $2, with
-- the oids of those of the roles $4 that have BYPASSRLS, add up to $3; and whether there is no sign
-- of a change that this snapshot cannot see. A row that was changed or dropped has a recent xmax. A
-- new policy or child shows only in its index, which then gives the scan more entries than it finds
-- rows. A change that was rolled back, or is long past, can leave such signs too.
-- The arrays are in subqueries so that one plan serves them all.
select pg_catalog.sum(xmin::text::int8) operator(pg_catalog.=) $3,
       pg_catalog.min(pg_catalog.age(xmax)) operator(pg_catalog.>)
           pg_catalog.age(pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot())::xid)
       and pg_catalog.sum(unseen) operator(pg_catalog.=) 0
       and pg_catalog.current_setting('track_counts')::bool
from (select '0'::xid, '0'::xid, operator(pg_catalog.-) pg_catalog.pg_stat_get_xact_tuples_returned(
                                     'pg_catalog.pg_policy_polrelid_polname_index'::regclass)
      union all
      select '0', '0', operator(pg_catalog.-) pg_catalog.pg_stat_get_xact_tuples_returned(
                           'pg_catalog.pg_inherits_parent_index'::regclass)
      union all
      select xmin, xmax, -1 from pg_catalog.pg_inherits
      where inhparent operator(pg_catalog.=) any ((select $1::oid[])::oid[])
      union all
      select xmin, xmax, -1 from pg_catalog.pg_policy
      where polrelid operator(pg_catalog.=) any ((select $1::oid[])::oid[])
      union all
      select '0', '0', pg_catalog.pg_stat_get_xact_tuples_returned(
                           'pg_catalog.pg_policy_polrelid_polname_index'::regclass)
      union all
      select '0', '0', pg_catalog.pg_stat_get_xact_tuples_returned(
                           'pg_catalog.pg_inherits_parent_index'::regclass)
      union all
      select oid::text::xid, '0', 0 from pg_catalog.pg_roles
      where rolbypassrls and oid operator(pg_catalog.=) any ((select $4::oid[])::oid[])
      union all
      select xmin, xmax, 0 from pg_catalog.pg_rewrite
      where ev_class operator(pg_catalog.=) any ((select $1::oid[])::oid[])
      union all
      select xmin, xmax, 0 from pg_catalog.pg_proc
      where oid operator(pg_catalog.=) any ((select $2::oid[])::oid[])
     ) versions (xmin, xmax, unseen)
