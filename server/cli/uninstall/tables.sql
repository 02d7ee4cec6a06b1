-- A statement that drops the tables which script $1 creates, and what it removes.
select 'DROP TABLE ' || string_agg(oid::regclass::text, ', '), count(*) || ' tables from schema rowcast'
from pg_class
where relnamespace = to_regnamespace('rowcast') and relkind = 'r'
  and strpos($1, format('TABLE %s (', oid::regclass)) > 0
having count(*) > 0
