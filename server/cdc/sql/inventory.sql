-- What capture has on the relations in $1 and, if $2, on every other. $3 names the intact
-- functions. It reads catalogs only, so it waits for no lock.
with recursive
ours as materialized (
    select t.oid, t.xmin, tgrelid, tgname, tgtype, tgenabled, tgparentid,
           format('%s.%I', pronamespace::regnamespace, proname) as proname, p.xmin as function_xmin
    from pg_trigger t
    join pg_proc p on p.oid = tgfoid
    where tgname ~ '^rowcast_live_[a-z0-9_]+$'
),
published as (
    select prrelid, concat(r.oid, ' ', p.xmin) as stamp,
           pubinsert and pubupdate and pubdelete and pubtruncate and pubviaroot as complete
    from pg_publication p
    join pg_publication_rel r on prpubid = p.oid
    where pubname = 'rowcast_live'
),
relations (oid) as (
    select unnest($1::oid[])
    union select tgrelid from ours where $2 and tgparentid = 0
    union select prrelid from published where $2
),
family (root, member) as (
    select oid, oid from relations
    union select root, inhrelid from family join pg_inherits on inhparent = member
),
-- A trigger and its copies on partitions.
triggers as (
    select own.tgrelid, own.tgname, own.tgtype, own.proname,
           bool_and(copy.tgenabled = 'A') and strpos($3, ' ' || own.proname) > 0 as sound,
           sum(copy.oid::int8 + copy.xmin::text::int8 + copy.function_xmin::text::int8) as stamp
    from ours own
    join family on root = own.tgrelid
    join ours copy on copy.tgrelid = member and copy.tgname = own.tgname
                  and (copy.oid = own.oid or copy.tgparentid <> 0)
    where own.tgparentid = 0
    group by 1, 2, 3, 4
),
summaries as (
    select tgrelid, string_agg(tgname || ' ', '') as names, sum(stamp) as stamp,
           string_agg(concat(tgtype, ' ', case when sound then proname end, ' '), ''
                      order by tgtype) as installed
    from triggers
    group by 1
),
-- Publishing must not make updates fail, and the WAL must carry the primary key of old rows.
identities as (
    select root,
           bool_and(coalesce(
               c.relpersistence = 'p' and c.relispartition = (member <> root)
               and k.indimmediate and not k.indkey::int2[] && generated.columns
               and case c.relreplident
                   when 'd' then true
                   when 'f' then generated.columns = '{}'
                                 or current_setting('server_version_num')::int < 180000
                   when 'i' then (i.indkey::int2[])[:i.indnkeyatts - 1]
                                     @> (k.indkey::int2[])[:k.indnkeyatts - 1]
                                 and not i.indkey::int2[] && generated.columns
                   end, false)) as publishable
    from family
    join pg_class c on c.oid = member
    left join pg_index k on k.indrelid = member and k.indisprimary
    left join pg_index i on i.indrelid = member and i.indisreplident and i.indisvalid
    cross join lateral (select array(select attnum from pg_attribute
                                     where attrelid = member and attgenerated <> ''
                                       and not attisdropped) as columns) generated
    group by 1
)
select c.oid,
       format('%I.%I', nspname, relname),
       pg_has_role(relowner, 'USAGE'),
       c.oid in (select srrelid from pg_subscription_rel),
       publishable and c.oid not in (select inhrelid from pg_inherits),
       published.complete is not null,
       case when published.complete then published.stamp end,
       summaries.names,
       summaries.installed,
       summaries.stamp,
       case when has_schema_privilege(relowner, n.oid, 'create') then quote_ident(nspname)
            else 'rowcast' end
from identities
join pg_class c on c.oid = root
join pg_namespace n on n.oid = relnamespace
left join published on prrelid = c.oid
left join summaries on tgrelid = c.oid
order by c.oid
