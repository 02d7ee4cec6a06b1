-- A finding unless an index of table $1 starts with column $2, or with an expression over it.
select 'warning', 'index',
       format('a policy looks up %s by %I, which no index starts with', $1::oid::regclass, attname),
       -- A plain CREATE INDEX blocks writes, and a partitioned table takes no other kind.
       case when relkind = 'p'
            then 'index that column on each partition, CONCURRENTLY, and then on the parent'
            else format('CREATE INDEX CONCURRENTLY ON %s %s(%I)', $1::oid::regclass,
                        case when typcategory = 'A' then 'USING gin ' end, attname)
       end,
       format('%s by %I', $1::oid::regclass, attname)
from pg_attribute
join pg_class on pg_class.oid = attrelid
join pg_type on pg_type.oid = atttypid
where attrelid = $1::oid and attnum = $2::int2 and relkind in ('r', 'm', 'p')
  and not exists (
      select from pg_index i
      where i.indrelid = attrelid and i.indisvalid
        and (i.indkey[0] = attnum
             or i.indkey[0] = 0 and exists (select from pg_depend
                                            where (objid, refobjid, refobjsubid)
                                                = (i.indexrelid, attrelid, attnum))))
