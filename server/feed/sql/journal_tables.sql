-- The tables whose triggers and functions are to be kept up to date: those that ROWCAST_JOURNAL lists
-- ($1, $2, $3), and those that are still journaled although it has left them out.
WITH listed AS (SELECT * FROM rowcast.feed_resolve($1, $2, $3))
SELECT relation, label, option, problem, remedy FROM listed
UNION ALL
SELECT c.oid, t.relation::text, t.mode, NULL, NULL
FROM rowcast.journal_tables t JOIN pg_class c ON c.oid = t.relation
WHERE NOT EXISTS (SELECT FROM listed WHERE listed.relation = c.oid) AND pg_has_role(c.relowner, 'USAGE')
  AND t.triggers = rowcast.journal_triggers(c.oid)
