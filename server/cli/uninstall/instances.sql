-- A warning, if instances are running.
select count(*) || ' running instance(s) will install again what they need: stop them first'
from pg_locks
where locktype = 'advisory' and classid = @LOCK_INSTANCES@
  and database = (select oid from pg_database where datname = current_database())
having count(*) > 0
