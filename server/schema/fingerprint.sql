-- A sum over the versions of the catalog's rows. VACUUM and ANALYZE change rows in place, which
-- keeps their xmin. Objects made by initdb have oids below 16384, so indexes can skip them.
with schemas as (
    select oid, xmin, nspname from pg_namespace where nspname !~ '^pg_(temp|toast)'
),
relations as (
    select oid, xmin from pg_class
    where oid >= 16384 and relkind in ('r', 'p', 'v', 'm', 'f', 'c')
      and relnamespace in (select oid from schemas where nspname <> 'rowcast')
),
versions (oid, xmin) as (
    select oid, xmin from schemas
    union all select oid, xmin from relations
    union all select attrelid, xmin from pg_attribute
              where attrelid >= 16384 and attnum > 0 and attrelid in (select oid from relations)
    union all select oid, xmin from pg_constraint
              where contype in ('p', 'u', 'f') and conrelid in (select oid from relations)
    union all select indexrelid, xmin from pg_index
              where indrelid in (select oid from relations)
    union all select inhrelid, xmin from pg_inherits
              where inhparent in (select oid from relations)
    union all select oid, xmin from pg_policy where polrelid in (select oid from relations)
    union all select oid, xmin from pg_trigger where tgrelid in (select oid from relations)
    union all select oid, xmin from pg_rewrite
              where oid >= 16384 and ev_class in (select oid from relations)
    union all select oid, xmin from pg_attrdef where adrelid in (select oid from relations)
    union all select oid, xmin from pg_proc
              where oid >= 16384 and pronamespace in (select oid from schemas)
    union all select oid, xmin from pg_type
              where oid >= 16384 and typtype not in ('b', 'c') and typnamespace in (select oid from schemas)
    union all select oid, xmin from pg_operator where oid >= 16384
    union all select oid, xmin from pg_cast where oid >= 16384
    union all select oid, xmin from pg_enum
    union all select oid, xmin from pg_publication
    union all select oid, xmin from pg_publication_rel
    union all select srrelid, '0' from pg_subscription_rel
    union all select member, xmin from pg_auth_members
    union all select oid, xmin from pg_database where datname = current_database()
)
select (select sum(hashoidextended(oid, xmin::text::int8)) from versions)
     + (select sum(hashtextextended(
                   (oid, rolname, rolsuper, rolinherit, rolbypassrls, rolreplication)::text, 0))
        from pg_roles)
