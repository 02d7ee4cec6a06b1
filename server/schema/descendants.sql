, family as (
    select oid as table, oid as member, 0 as depth, 0::int8 as version from relations
    union
    select f.table, i.inhrelid, f.depth + 1, f.version + i.xmin::text::int8
    from family f join pg_inherits i on i.inhparent = f.member
)
select f.table, f.member, min(f.depth) = 1 as is_child, c.relkind <> 'p' as stores_rows,
       -- Only for the signature.
       c.relfilenode, sum(f.version) as version
from family f
join relations c on c.oid = f.member
group by f.table, f.member, c.relkind, c.relfilenode
order by f.table, min(f.depth), f.member
