-- The latest $4 messages to private room $1 since $3 (ms since 1970), oldest first, as in read.sql.
select topic, private, event, id::text, is_binary, octet_length(body) > $2,
       case when octet_length(body) <= $2 then body end
from (select null::bytea as binary_payload) fallback,
     lateral (select topic, private, event, id, inserted_at, ctid as address, payload is null as is_binary,
                     coalesce(convert_to(payload::text, 'UTF8'), binary_payload) as body
              from realtime.messages
              where topic = $1 and private and extension = 'broadcast'
                and inserted_at between timestamp 'epoch' + $3::int8 * interval '1 ms'
                                    and localtimestamp + interval '1 minute'
              order by inserted_at desc, ctid desc limit $4) message
order by inserted_at, address
