-- For each function, its whole result at position 0, and then the columns of a result that has any.
, results as (
    select f.oid, f.proname, f.prorettype, t.typrelid, f.proallargtypes, f.proargmodes, f.proargnames
    from pg_proc f
    left join domains d on d.oid = f.prorettype
    join pg_type t on t.oid = coalesce(d.base, f.prorettype)
    where f.pronamespace in (select oid from schemas) and f.prokind = 'f'
),
parts (function, relation, position, name, type) as (
    select oid, typrelid, 0, proname::text, prorettype from results
    union all
    select r.oid, r.typrelid, a.attnum, a.attname::text, a.atttypid
    from results r join pg_attribute a on a.attrelid = r.typrelid and a.attnum > 0 and not a.attisdropped
    union all
    -- PostgreSQL numbers the OUT arguments that have no name. A single one is just the result.
    select r.oid, r.typrelid, a.position,
           coalesce(nullif(a.name, ''), 'column' || row_number() over (partition by r.oid order by a.position)),
           a.type
    from results r,
         unnest(r.proallargtypes, r.proargmodes, r.proargnames) with ordinality as a (type, mode, name, position)
    where r.typrelid = 0 and a.mode in ('o', 'b', 't') and (a.name <> '' or r.prorettype = 'record'::regtype)
)
select p.function, p.relation, p.position, p.name, p.type as declared_type, declared.typname as type_name,
       t.oid as type, format_type(t.oid, -1) as type_sql, t.typcategory as category,
       -- Only for the signature.
       array(select (enumlabel, enumsortorder) from pg_enum where enumtypid = t.oid order by enumsortorder)
           as labels
from parts p
join pg_type declared on declared.oid = p.type
left join domains d on d.oid = p.type
join pg_type t on t.oid = coalesce(d.base, p.type)
order by p.function, p.position
