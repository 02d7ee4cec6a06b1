-- PostgreSQL itself ignores casts on domains. Only a domain's owner can create one.
select castsource as source, casttarget as target, castfunc as function
from pg_cast
where oid >= 16384 and castcontext = 'i' and castmethod = 'f'
  and (castsource in (select oid from domains) and casttarget = 'json'::regtype
       or casttarget in (select oid from domains) and castsource in ('json'::regtype, 'text'::regtype))
