, used_types as (
    select distinct a.atttypid as type
    from relations c join pg_attribute a on a.attrelid = c.oid and a.attnum > 0
),
bases as (
    select type, type as base from used_types
    union all
    select b.type, t.typbasetype from bases b join pg_type t on t.oid = b.base and t.typtype = 'd'
),
-- The user-defined types that a type is made of.
parts as (
    select type, type as part from used_types where type >= 16384
    union
    select p.type, inner_type.oid
    from parts p
    join pg_type t on t.oid = p.part,
    lateral (select t.typbasetype union all select t.typelem
             union all select atttypid from pg_attribute where attrelid = t.typrelid
             union all select rngsubtype from pg_range where t.oid in (rngtypid, rngmultitypid)
            ) as inner_type (oid)
    where inner_type.oid >= 16384
),
types as materialized (
    select b.type as declared, b.base, format_type(b.base, -1) as type_sql, t.typcategory,
           declared.typname as type_name, declared.typdefaultbin,
           (select string_agg(concat(
                       array(select (enumlabel, enumsortorder, xmin) from pg_enum
                             where enumtypid = p.part order by enumsortorder),
                       array(select (attname, atttypid, a.xmin) from pg_type pt
                             join pg_attribute a on attrelid = pt.typrelid and attnum > 0
                             where pt.oid = p.part order by attnum)), '' order by p.part)
            from parts p where p.type = b.type) as shape
    from bases b
    join pg_type declared on declared.oid = b.type
    join pg_type t on t.oid = b.base and t.typtype <> 'd'
),
partition_columns as materialized (
    select distinct pg_partition_root(p.partrelid)::oid as root, a.attname
    from pg_partitioned_table p
    join pg_attribute a on a.attrelid = p.partrelid and a.attnum = any (p.partattrs)
),
bytewise_collations as (
    select l.oid
    from pg_collation l, pg_database d
    where d.datname = current_database() and getdatabaseencoding() = 'UTF8'
      and case l.collprovider
              when 'd' then case coalesce(to_jsonb(d) ->> 'datlocprovider', 'c')
                                when 'c' then d.datcollate in ('C', 'POSIX')
                                when 'b' then true end
              when 'c' then l.collcollate in ('C', 'POSIX')
              when 'b' then true end
)
select c.oid as table, a.attname as name, a.attnum as number, t.base as type, t.type_sql,
       t.type_name, t.typcategory as category, a.atttypid as declared_type,
       a.attgenerated <> '' as generated, coalesce(l.collisdeterministic, true) as deterministic,
       t.base in ('text'::regtype, 'varchar'::regtype)
           and a.attcollation in (select oid from bytewise_collations) as bytewise,
       (c.oid, a.attname) in (select root, attname from partition_columns) as partitions,
       (select coalesce(bit_or(bit), 0) & c.usable_by from clients
        where has_column_privilege(clients.oid, c.oid, a.attnum, 'select')) as readable_by,
       case when a.attgenerated <> '' then null
            when a.attidentity <> '' then
                (select format('pg_catalog.nextval(%L::regclass)', objid::regclass) from pg_depend
                 where (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, c.oid, a.attnum)
                   and classid = 'pg_class'::regclass and deptype = 'i')
            else pg_get_expr(coalesce(d.adbin, t.typdefaultbin), 0) end as default_sql,
       (select min(format('OPERATOR(%s.=)', o.oprnamespace::regnamespace))
        from regexp_matches(coalesce(d.adbin, t.typdefaultbin)::text,
                            '(?:NULLIF|DISTINCT)EXPR :opno (\d+)|OPEXPR :opno (\d+) [^{]*(?:\{\w+ :arg )*\{CASETESTEXPR',
                            'g') as found
        join pg_operator o on o.oid = coalesce(found[1], found[2])::oid
        where o.oid >= 16384) as default_equals,
       -- Only for the signature.
       a.xmin, a.atttypmod, a.attcollation, a.attacl, md5(t.shape) as shape,
       case when a.attgenerated <> '' then md5(d.adbin::text) end as generated_as
from relations c
join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
join types t on t.declared = a.atttypid
left join pg_attrdef d on d.adrelid = c.oid and d.adnum = a.attnum
left join pg_collation l on l.oid = a.attcollation
order by c.oid, a.attnum
