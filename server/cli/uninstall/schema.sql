-- A statement that drops the schema, if it is empty, and what it removes.
select 'DROP SCHEMA rowcast', 'schema rowcast'
from pg_namespace n
where nspname = 'rowcast' and not exists (
    select from pg_depend where refclassid = 'pg_namespace'::regclass and refobjid = n.oid and deptype = 'n')
