-- The rows that the migrations put in, which a dump of the schema alone lacks.
DO $$
BEGIN
    IF to_regclass('rowcast.journal_state') IS NOT NULL THEN
        INSERT INTO rowcast.journal_state (format)
        SELECT 1 WHERE NOT EXISTS (SELECT FROM rowcast.journal_state);
        INSERT INTO rowcast.journal_commits
        SELECT 0, '0', 0, 0, now(), '0/0', 0, 0, 0 WHERE NOT EXISTS (SELECT FROM rowcast.journal_commits);
    END IF;
END
$$;
