-- The keys in the names of this database's sessions that start with $1. Anyone can take such a name,
-- so it counts only for a login that has the rights of ours, or of the owner of schema rowcast.
select substr(application_name, length($1) + 1, $2)
from pg_stat_get_activity(null)
where datid = (select oid from pg_database where datname = current_database())
  and starts_with(application_name, $1)
  and (pg_has_role(usesysid, session_user, 'member')
       or pg_has_role(usesysid, (select nspowner from pg_namespace where nspname = 'rowcast'), 'member'))
