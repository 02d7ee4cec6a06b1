-- For each table, statements that drop Rowcast's triggers, and what they remove.
select string_agg(format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), '; '),
       format('%s triggers from %s', count(*), tgrelid::regclass)
from pg_trigger join pg_proc p on p.oid = tgfoid
where pronamespace = to_regnamespace('rowcast') and tgparentid = 0
  and proname ~ '^(capture_[0-9a-f]{16}|journal_record_[0-9]+|journal_copy)$'
group by tgrelid
