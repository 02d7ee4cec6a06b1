-- A finding unless an index of table $1 starts with column $2, or with an expression over it.
select 'warning', 'index',
       format('a policy looks up %s by %I, which no index starts with', $1::oid::regclass, attname),
       format('CREATE INDEX ON %s %s(%I)', $1::oid::regclass,
              case when attndims > 0 then 'USING gin ' end, attname)
from pg_attribute
where attrelid = $1::oid and attnum = $2::int2
  and not exists (
      select from pg_index i
      where i.indrelid = attrelid and i.indisvalid
        and (i.indkey[0] = attnum
             or i.indkey[0] = 0 and exists (select from pg_depend
                                            where (objid, refobjid, refobjsubid)
                                                = (i.indexrelid, attrelid, attnum))))
