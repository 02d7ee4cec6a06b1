-- Each consumer, how far it is behind, and what is kept for it.
SELECT c.name, c.source,
       CASE WHEN c.position IS NULL THEN 'starting'
            WHEN coalesce(s.wal_status <> 'lost' AND s.restart_lsn IS NOT NULL AND s.confirmed_flush_lsn - '0/0' <= c.passed, false)
              OR passed.seq IS NOT NULL
            THEN CASE WHEN EXISTS (
                SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                WHERE locktype = 'advisory' AND datname = current_database() AND granted
                  AND classid = @LOCK_CONSUMERS@ AND objid = hashtext(c.name)::oid)
                THEN 'running' ELSE 'stopped' END
            ELSE 'gap' END,
       coalesce(latest.total_bytes - passed.total_bytes, pg_current_wal_lsn() - s.confirmed_flush_lsn),
       coalesce(latest.total_bytes - passed.total_bytes, pg_current_wal_lsn() - s.restart_lsn),
       c.position,
       (SELECT string_agg(name, ',' ORDER BY name) FROM rowcast.consumer_tables WHERE consumer = c.name)
FROM rowcast.consumers c
LEFT JOIN pg_replication_slots s ON s.slot_name = c.slot AND s.database = current_database()
LEFT JOIN rowcast.journal_commits passed ON c.source = 'journal' AND passed.seq = c.passed
    AND split_part(c.position, '-', 2) = (SELECT to_hex(history) FROM rowcast.journal_state),
(SELECT total_bytes FROM rowcast.journal_commits ORDER BY seq DESC LIMIT 1) latest
ORDER BY c.name
