-- Findings about what works under Supabase or PostgREST and will not under Rowcast. There are none
-- unless the database shows signs of either. $1 is the listed tables, $2 the listed functions, $3 the
-- client roles, $4 whether one of them is for clients without a token, and $5 whether channels are on.
-- $6 and $7 are the names and texts of the listed tables' policies, which a lock could hold up here.
with gateway as (
    select oid from pg_roles where rolname = 'authenticator'
), api_roles as (
    select oid, rolname from pg_roles
    where rolname in ('anon', 'authenticated')
       or not rolsuper and not rolbypassrls
          and oid in (select roleid from pg_auth_members where member in (table gateway))
), role_settings as (
    select setrole, split_part(setting, '=', 1) as name,
           substr(setting, strpos(setting, '=') + 1) as value
    from pg_db_role_setting, unnest(setconfig) setting
    where setdatabase in (0, (select oid from pg_database where datname = current_database()))
), api_schemas as (
    select oid from pg_namespace
    where nspname not in ('graphql_public', 'storage')
      and nspname = any (regexp_split_to_array(coalesce(
              (select min(value) from role_settings
               where name = 'pgrst.db_schemas' and setrole in (table gateway)), 'public'), '\s*,\s*'))
), extensions_own as (
    select classid, objid from pg_depend where deptype = 'e'
), api_functions as (
    select p.*, format('%s.%s', pronamespace::regnamespace, proname) as name from pg_proc p
    where pronamespace in (table api_schemas)
      and ('pg_proc'::regclass, oid) not in (table extensions_own)
), texts (name, text) as (
    select name || '()', prosrc from api_functions
    union all
    select * from unnest($6::text[], $7::text[])
), published as (
    select format('%I.%I', schemaname, tablename)::regclass::oid as oid
    from pg_publication_tables where pubname = 'supabase_realtime'
), findings (verdict, subject, finding, fix) as (
    select 'warning', oid::regclass::text,
           format(case when oid in (table published)
                       then '%s has Realtime events today, and is not served under ROWCAST_TABLES'
                       else '%s is in the API today, and is not served under ROWCAST_TABLES' end,
                  oid::regclass), null
    from pg_class c
    where relnamespace in (table api_schemas) and relkind in ('r', 'p', 'v', 'm', 'f')
      and not relispartition and oid <> all ($1::oid[])
      and ('pg_class'::regclass, oid) not in (table extensions_own)
      and exists (select from api_roles r where has_any_column_privilege(r.oid, c.oid, 'select, insert, update'))

    union all
    select 'note', name || '()',
           format('%s() can be called today, and needs ROWCAST_FUNCTIONS if the app calls it', name), null
    from api_functions f
    where prokind = 'f' and prorettype not in ('trigger'::regtype, 'event_trigger'::regtype)
      and oid <> all ($2::oid[])
      and exists (select from api_roles r where has_function_privilege(r.oid, f.oid, 'execute'))

    union all
    select 'warning', null,
           format('policies admit role %s, whose clients are refused unless it is %s', rolname,
                  case rolname when 'anon' then 'ROWCAST_ANON_ROLE' else 'in ROWCAST_ROLES' end), null
    from api_roles r
    where case rolname when 'anon' then not $4::bool else rolname <> all ($3::text[]) end
      and exists (select from pg_policy
                  where polpermissive and polrelid = any ($1::oid[]) and r.oid = any (polroles))

    union all
    select 'note', null,
           'clients that have not signed in get role anon today, and need ROWCAST_ANON_ROLE', null
    where not $4::bool and exists (select from api_roles where rolname = 'anon')

    union all
    select case when is_used then 'warning' else 'note' end, null,
           case when is_used then 'the database has policies or senders for channels, which need '
                                  'ROWCAST_CHANNELS: `private`, or `all` for public ones too'
                else 'broadcast and presence need ROWCAST_CHANNELS, if the app uses them' end, null
    from (select exists (select from pg_policy join pg_class c on c.oid = polrelid
                         where relname = 'messages' and relnamespace = to_regnamespace('realtime'))
                 or exists (select from texts where text ~* 'realtime\.(send|broadcast_changes)')
              as is_used) as channels
    where not $5::bool and to_regnamespace('realtime') is not null

    union all
    select 'warning', null,
           format('PostgREST runs %s before each request, and Rowcast does not', value),
           'if it refuses requests or sets anything that policies read, do that in the policies'
    from role_settings where name = 'pgrst.db_pre_request' and value <> ''

    union all
    select 'note', null,
           format('PostgREST cuts results at %s rows; Rowcast refuses one over ROWCAST_MAX_ROWS', value),
           'give a limit to each query of a large table'
    from role_settings where name = 'pgrst.db_max_rows'

    union all
    select 'warning', format('%s of role %s', name, setrole::regrole),
           format('the setting %s of role %s is not applied', name, setrole::regrole),
           'set it on the login that Rowcast uses'
    from role_settings
    where (setrole in (select oid from api_roles) or setrole in (table gateway))
      and name !~ '^pgrst\.|_timeout$|_preload_libraries$'

    union all
    select 'warning', name,
           format('%s tests session_user, which is Rowcast''s login and not authenticator', name),
           'test current_user or the claims'
    from texts where text ~* '\msession_user\M'

    union all
    select 'warning', name,
           format('%s reads a header that Supabase''s network adds, and that any client can now send', name),
           'have the proxy in front of Rowcast set or remove it'
    from texts where text ~* '''(cf-[a-z-]+|x-real-ip)'''

    union all
    select 'warning', name || '()',
           format('%s() gives a media type of its own, which Rowcast does not serve', name), null
    from api_functions join pg_type t on t.oid = prorettype
    where typtype = 'd' and typname like '%/%'
)
select verdict, 'moving', finding, fix, subject
from findings
where exists (table gateway) or exists (select from pg_publication where pubname = 'supabase_realtime')
order by verdict desc, finding
