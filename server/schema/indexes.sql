select distinct indrelid as table, indkey[0] as number
from pg_index where indisvalid and indrelid in (select oid from relations)
