-- Statements that drop what carries messages from SQL, and what they remove. Schema realtime stays,
-- since the application's policies and functions use it. Dropping the function takes its trigger along,
-- also from a table that belongs to another role.
select format('DROP FUNCTION %s CASCADE', oid::regprocedure), 'the trigger from realtime.messages'
from pg_proc
where proname = 'rowcast_channels' and pronamespace in (to_regnamespace('realtime'), to_regnamespace('rowcast'))
union all
select 'DROP TABLE rowcast.channel_queue', 'the queue of messages to rooms'
where to_regclass('rowcast.channel_queue') is not null
