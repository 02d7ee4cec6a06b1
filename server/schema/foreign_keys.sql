select k.conname as name, k.conrelid as from, k.confrelid as to,
       array_to_string(k.conkey, ' ') as from_columns, array_to_string(k.confkey, ' ') as to_columns,
       exists (select from pg_index i
               where i.indrelid = k.conrelid and i.indisunique and i.indisvalid and i.indpred is null
                 and (i.indkey::int2[])[0:i.indnkeyatts - 1] <@ k.conkey) as unique,
       k.confupdtype in ('c', 'n', 'd') or k.confdeltype in ('c', 'n', 'd') as cascades
from pg_constraint k
where k.contype = 'f' and k.conparentid = 0
  and k.conrelid in (select oid from relations) and k.confrelid in (select oid from relations)
order by k.conname, k.conrelid
