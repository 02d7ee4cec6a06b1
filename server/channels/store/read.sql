-- Follows fresh.sql. The messages, with no body if that is over $2 bytes. The outer column stands in
-- where an older Supabase's table has none of that name.
select topic, private, event, id::text, is_binary, octet_length(body) > $2,
       case when octet_length(body) <= $2 then body end
from (select * from fresh order by position) queued,
     (select null::bytea as binary_payload) fallback,
     lateral (select topic, private, event, payload is null as is_binary,
                     coalesce(convert_to(payload::text, 'UTF8'), binary_payload) as body
              from realtime.messages m
              where m.inserted_at = queued.inserted_at and m.id = queued.id
                and extension = 'broadcast' offset 0) message
order by position
