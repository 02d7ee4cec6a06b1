-- Table $2 in schema $1, whether it has a deferrable constraint, and what would make rows written to
-- it differ from the events.
SELECT c.oid, format('%I.%I', n.nspname, c.relname), c.relkind = 'r',
       EXISTS (SELECT FROM rowcast.feed_family(c.oid) f JOIN pg_constraint ON conrelid = f.oid
               WHERE condeferrable AND contype IN ('u', 'x')),
       CASE WHEN current_setting('session_replication_role') <> 'replica' THEN (
           SELECT min(obstacle) FROM rowcast.feed_family(c.oid) f, LATERAL (
               SELECT format('foreign key %I', conname) FROM pg_constraint
               WHERE contype = 'f' AND f.oid IN (conrelid, confrelid)
               UNION ALL
               SELECT format('trigger %I', tgname) FROM pg_trigger
               WHERE tgrelid = f.oid AND tgenabled = 'O' AND NOT tgisinternal
                 AND NOT starts_with(tgname, 'rowcast_')
               UNION ALL
               SELECT format('rule %I', rulename) FROM pg_rewrite
               WHERE ev_class = f.oid AND ev_enabled = 'O') obstacles (obstacle)) END
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'p')
