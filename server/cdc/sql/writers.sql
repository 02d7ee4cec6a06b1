-- Open and prepared transactions that may have written, by relation.
with locks as materialized (select * from pg_locks where granted)
select distinct r.relation, x.transactionid, pg_snapshot_xmax(pg_current_snapshot())
from locks r
join locks x using (virtualtransaction)
where r.locktype = 'relation' and r.mode in ('RowExclusiveLock', 'AccessExclusiveLock')
  and r.database = (select oid from pg_database where datname = current_database())
  and x.locktype = 'transactionid' and x.mode = 'ExclusiveLock'
