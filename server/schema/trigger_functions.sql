select s.nspname as schema, f.proname as name
from pg_proc f
join schemas s on s.oid = f.pronamespace
where f.prorettype in ('trigger'::regtype, 'event_trigger'::regtype) and f.proname !~ '^rowcast_'
order by 1, 2
