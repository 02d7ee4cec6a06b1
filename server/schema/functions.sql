, loose_types as (
    select t.oid from pg_type t left join pg_collation l on l.oid = t.typcollation
    where t.oid in ('bpchar'::regtype, 'bpchar[]'::regtype) or not l.collisdeterministic
    union
    select t.oid from loose_types join pg_type t on loose_types.oid in (t.typbasetype, t.typelem)
)
select f.oid, s.nspname as schema, f.proname as name, l.lanname as language, f.prosrc as body,
       f.prosqlbody is not null as standard_body, f.provolatile = 'i' as immutable,
       f.provolatile = 'v' as volatile, f.prorows <= 1 as gives_one_row,
       f.proisstrict as strict, f.prokind <> 'f' as aggregate, f.proretset as returns_set,
       exists (select from pg_proc b
               where b.proname = f.proname and b.pronamespace = 'pg_catalog'::regnamespace)
           as shadows_builtin,
       f.pronargdefaults as default_count, f.provariadic <> 0 as variadic,
       pg_get_expr(f.proargdefaults, 0) as defaults_sql,
       f.proargmodes && '{o,b,t}' as has_outputs, f.xmin as version,
       -- The result, then the inputs: [name, type as SQL, type's oid, base type's oid, category].
       (select json_agg(json_build_array(coalesce(a.name, ''), format_type(a.type, -1),
                                         case when t.typtype = 'p' then 0 else a.type::int8 end,
                                         coalesce(d.base, a.type)::int8, t.typcategory)
                        order by a.position)
        from unnest(f.prorettype || coalesce(f.proallargtypes, f.proargtypes::oid[]),
                    ''::text || f.proargnames, 'i'::"char" || f.proargmodes)
             with ordinality as a (type, name, mode, position)
        join pg_type t on t.oid = a.type
        left join domains d on d.oid = a.type
        where coalesce(a.mode, 'i') in ('i', 'b', 'v')) as types,
       f.prorettype || coalesce(f.proallargtypes, f.proargtypes::oid[])
           && array(select oid from loose_types) as loose_equality,
       f.prosecdef as security_definer, f.proowner as owner, o.rolname as owner_name,
       o.bypasses as owner_bypasses,
       (select substr(setting, length('search_path=') + 1) from unnest(f.proconfig) as setting
        where setting like 'search_path=%') as search_path,
       exists (select from unnest(f.proconfig) as setting
               where setting !~ '^(search_path|row_security)=') as changes_settings,
       (select coalesce(bit_or(bit), 0) & s.usable_by from clients
        where has_function_privilege(clients.oid, f.oid, 'execute')) as callable_by,
       (select coalesce(bit_or(bit), 0) from clients, aclexplode(f.proacl) as given
        where case when given.grantee not in (0, f.proowner)
                   then pg_has_role(clients.oid, given.grantee, 'usage') end) as granted_to,
       (select extname from pg_depend d join pg_extension e on e.oid = d.refobjid
        where (d.classid, d.objid, d.deptype) = (f.tableoid, f.oid, 'e')) as extension,
       (select lower(split_part(setting, '=', 2)) from unnest(f.proconfig) as setting
        where setting ~* '^default_transaction_isolation=(repeatable read|serializable)$') as isolation,
       -- Only for the signature.
       o.rights as owner_rights
from pg_proc f
join schemas s on s.oid = f.pronamespace
join pg_language l on l.oid = f.prolang
left join owners o on f.prosecdef and o.oid = f.proowner
where f.prorettype not in ('trigger'::regtype, 'event_trigger'::regtype)
order by convert_to(f.proname, 'UTF8'), f.oid
