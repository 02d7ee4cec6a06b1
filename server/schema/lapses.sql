-- Goes before fingerprint.sql and scope.sql. A membership, BYPASSRLS or a partition that comes and
-- goes leaves no row version for a login to see, but the statistics count it some seconds later.
-- Before PostgreSQL 15 each look at those has a file written, so there this gives no row.
with recursive
lapses as materialized (
    select pg_stat_get_tuples_updated('pg_authid'::regclass)
               + pg_stat_get_tuples_updated('pg_auth_members'::regclass)
               + pg_stat_get_tuples_deleted('pg_auth_members'::regclass) as of_roles,
           pg_stat_get_tuples_deleted('pg_inherits'::regclass) as of_children
    where current_setting('server_version_num')::int >= 150000
),
