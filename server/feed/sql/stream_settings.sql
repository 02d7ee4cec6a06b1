-- Statements that make a replication connection spell values as snapshots and the journal do.
-- A reader may take any time over its events, so TCP is what finds a dead peer. The timeout is
-- the longest there is: with 0 the sender would look for a reply after every message.
SELECT string_agg(format('SELECT pg_catalog.set_config(%L, %L, false);', name, value), '')
FROM (SELECT name, current_setting(name)
      FROM rowcast.feed_pin_spelling(),
           unnest('{TimeZone,DateStyle,IntervalStyle,extra_float_digits,bytea_output,lc_monetary,'
                  'search_path,client_encoding}'::text[]) name
      UNION ALL
      VALUES ('wal_sender_timeout', '24d'), ('tcp_keepalives_idle', '10'),
             ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3')) settings (name, value)
