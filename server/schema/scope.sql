-- Goes before each query that reads the catalog. $1 lists the client roles.
with recursive
clients as (
    select r.oid, 1::int8 << (given.position - 1)::int as bit
    from unnest($1::text[]) with ordinality as given (name, position)
    join pg_roles r on r.rolname = given.name
),
schemas as (
    select n.oid, n.nspname,
           (select coalesce(bit_or(bit), 0) from clients
            where has_schema_privilege(clients.oid, n.oid, 'usage')) as usable_by
    from pg_namespace n
    where n.nspname !~ '^pg_' and n.nspname <> 'information_schema'
),
relations as not materialized (
    select c.*, c.xmin as version, s.nspname, s.usable_by
    from pg_class c
    join schemas s on s.oid = c.relnamespace
    where c.relkind in ('r', 'p', 'v', 'm', 'f') and s.nspname <> 'rowcast'
),
-- Each domain with the type that it comes down to, through any other domains.
domains as (
    select d.oid, d.typbasetype as base
    from pg_type d join pg_type b on b.oid = d.typbasetype and b.typtype <> 'd'
    union all
    select d.oid, domains.base from domains join pg_type d on d.typbasetype = domains.oid
),
-- What each role may do through its memberships, for code that runs with its owner's rights.
owners as (
    select r.oid, r.rolname, r.rolsuper or r.rolbypassrls as bypasses,
           array(select m.oid from pg_roles m
                 where not r.rolsuper and pg_has_role(r.oid, m.oid, 'usage') order by 1) as rights
    from pg_roles r
    where r.oid in (select relowner from relations union select proowner from pg_proc where prosecdef)
)
