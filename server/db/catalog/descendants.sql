, family as (
    select oid as table, oid as member, 0 as depth, false as detaching from relations
    union
    select f.table, i.inhrelid, f.depth + 1, i.inhdetachpending
    from family f join pg_inherits i on i.inhparent = f.member
)
select f.table, f.member, min(f.depth) = 1 as is_child, c.relkind <> 'p' as stores_rows,
       -- Only for the signature.
       c.relfilenode, bool_or(f.detaching) as detaching
from family f
join relations c on c.oid = f.member
group by f.table, f.member, c.relkind, c.relfilenode
order by f.table, min(f.depth), f.member
