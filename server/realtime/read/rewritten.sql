-- The clock, and those of the relations $1 whose file is no longer the one in this snapshot.
-- It also returns to the login's role, since clients may have no right to what versions.sql reads.
select pg_catalog.clock_timestamp(),
       (select pg_catalog.string_agg(relation::text, ' ')
          from pg_catalog.unnest($1::pg_catalog.oid[]) relation
         where coalesce(pg_catalog.pg_relation_filenode(relation), 0)
               <> coalesce((select relfilenode from pg_catalog.pg_class where oid = relation), 0)),
       pg_catalog.set_config('role', null, true)
