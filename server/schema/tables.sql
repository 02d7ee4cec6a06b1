select c.oid, c.nspname as schema, c.relname as name, c.relkind as kind, c.relowner as owner,
       c.reltype as type,
       o.bypasses as owner_bypasses, c.relrowsecurity as row_security,
       c.relforcerowsecurity as force_row_security,
       (select coalesce(bit_or(bit), 0) from clients join pg_roles r using (oid)
        where r.rolsuper or r.rolbypassrls
           or (not c.relforcerowsecurity and pg_has_role(r.oid, c.relowner, 'usage'))) as bypassed_by,
       (select coalesce(bit_or(bit), 0) & c.usable_by from clients
        where has_table_privilege(clients.oid, c.oid, 'select')) as selectable_by,
       has_schema_privilege(c.relnamespace, 'usage') and has_table_privilege(c.oid, 'select')
           and not row_security_active(c.oid) as sees_every_row,
       exists (select from pg_options_to_table(c.reloptions)
               where case when option_name = 'security_invoker' then option_value::bool end)
           as security_invoker,
       exists (select from pg_trigger
               where tgrelid = c.oid and not tgisinternal and tgname !~ '^rowcast_(live|journal)_')
           or exists (select from pg_rewrite where ev_class = c.oid and ev_type <> '1')
           as has_app_triggers,
       (select array_to_string(conkey, ' ') from pg_constraint
        where conrelid = c.oid and contype = 'p') as key,
       (select sum(xmin::text::int8) from pg_rewrite where ev_class = c.oid) as rules_version,
       (select sum(xmin::text::int8) from pg_inherits where inhparent = c.oid) as children_version,
       -- Only for the signature.
       c.version, c.relfilenode, c.relacl, case when c.relkind = 'v' then o.rights end as owner_rights
from relations c
join owners o on o.oid = c.relowner
order by c.oid
