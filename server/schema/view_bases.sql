-- What each view reads directly; no base for a function that could give rows from anywhere.
-- pg_depend would leave out the system catalogs, so this looks at the stored query itself.
, mentions as (
    select distinct r.ev_class as view, found[1] as kind, found[2]::oid as oid
    from pg_rewrite r, regexp_matches(r.ev_action::text, ':(relid|funcid) (\d+)', 'g') as found
    where r.ev_type = '1' and r.ev_class in (select oid from relations where relkind = 'v')
)
select view, oid as base from mentions where kind = 'relid' and oid not in (view, 0)
union
select view, 0 from mentions join pg_proc f using (oid)
where kind = 'funcid' and f.oid >= 16384 and f.prolang not in (12, 13) -- internal and C
  and (f.proretset or f.prosecdef)
order by 1, 2
