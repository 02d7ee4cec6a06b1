-- Everything whose text must be deparsed. The stamp moves whenever that text may.
, definitions (kind, class, oid, key, tree) as (
    select 'u', tableoid, oid, oid, polqual from pg_policy where polrelid in (select oid from relations)
    union all
    select 'c', tableoid, oid, oid, polwithcheck from pg_policy where polrelid in (select oid from relations)
    union all
    select 'v', tableoid, oid, ev_class, ev_action from pg_rewrite
    where ev_type = '1' and ev_class in (select oid from relations where relkind = 'v')
    union all
    select 'f', tableoid, oid, oid, prosqlbody from pg_proc where pronamespace in (select oid from schemas)
),
locked as (
    select relation from pg_locks
    where mode = 'AccessExclusiveLock'
      and database = (select oid from pg_database where datname = current_database())
)
select d.kind, d.key as oid, coalesce(uses.locked, false) as locked,
       md5(concat(d.tree, uses.names, (select md5(string_agg(enumlabel, ' ' order by oid)) from pg_enum),
                  (select proargnames from pg_proc where d.kind = 'f' and oid = d.oid))) as stamp
from definitions d,
lateral (select string_agg((pg_identify_object(refclassid, refobjid, refobjsubid)).identity, ' '
                           order by refclassid, refobjid, refobjsubid),
                bool_or(refobjid in (select relation from locked))
         from pg_depend where classid = d.class and objid = d.oid) as uses (names, locked)
where d.tree is not null
order by d.key, d.kind collate "C"
