-- Tells the trigger that an instance reads the queue for $1 seconds more. Gives a text that changes
-- when messages may have passed the queue by, and whether the login sees and may delete every message.
select setval('rowcast.channel_read_until', date_part('epoch', clock_timestamp())::int8 + $1),
       concat(to_regclass('rowcast.channel_queue')::oid, ' ', t.oid, ' ', t.xmin),
       has_table_privilege(tgrelid, 'select') and not row_security_active(tgrelid),
       pg_has_role(relowner, 'usage')
from pg_trigger t join pg_class c on c.oid = tgrelid
where tgrelid = to_regclass('realtime.messages') and tgname = 'rowcast_channels'
