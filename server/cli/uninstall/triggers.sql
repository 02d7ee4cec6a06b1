-- For each table, statements that drop Rowcast's triggers, and what they remove.
select string_agg(format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), '; '),
       format('%s triggers from %s', count(*), tgrelid::regclass)
from pg_trigger join pg_proc p on p.oid = tgfoid
where tgparentid = 0 and tgname ~ '^rowcast_(live|journal)_'
  and (pronamespace = to_regnamespace('rowcast') or proname ~ '^rowcast_(capture|journal)_')
group by tgrelid
