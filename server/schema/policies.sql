select p.polrelid as table, p.oid, p.polname as name, p.polcmd as command,
       p.xmin as version, p.polpermissive as permissive, p.polqual is not null as has_using,
       p.polwithcheck is not null as has_check,
       (select coalesce(bit_or(bit), 0) from clients
        where exists (select from unnest(p.polroles) as role
                      where case when role = 0 then true
                                 else pg_has_role(clients.oid, role, 'usage') end)) as applies_to,
       -- Only for the signature.
       p.polroles
from pg_policy p
where p.polrelid in (select oid from relations)
order by p.polrelid, p.polname
