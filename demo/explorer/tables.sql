-- What scripts/demo serves from someone's own database. Takes :listed and :roles, which may be
-- empty, and gives three lines: ROWCAST_TABLES, ROWCAST_ROLES, and the page's tables as JSON.
WITH keyed AS (
    SELECT c.relrowsecurity AS secured,
           format('%I.*', n.nspname) AS wildcard,
           format('%I.%I', n.nspname, c.relname) AS qualified,
           CASE WHEN n.nspname = 'public' THEN quote_ident(c.relname) END AS bare
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE NOT c.relispartition
      AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
), chosen AS (
    SELECT coalesce(
               nullif(:'listed', ''),
               (SELECT string_agg(bare, ', ' ORDER BY bare) FROM keyed
                WHERE bare IS NOT NULL HAVING NOT bool_or(secured)),
               'public.*') AS tables,
           coalesce(
               nullif(:'roles', ''),
               (SELECT rolname FROM pg_roles
                WHERE rolname = 'authenticated' AND pg_has_role(oid, 'MEMBER')),
               current_user) AS roles
), entries AS (
    SELECT CASE WHEN entry LIKE '%"%' THEN trim(entry) ELSE lower(trim(entry)) END AS entry
    FROM chosen, string_to_table(tables, ',') entry
)
SELECT tables, roles,
       (SELECT coalesce(jsonb_agg(coalesce(bare, qualified) ORDER BY qualified), '[]') FROM keyed
        WHERE EXISTS (SELECT FROM entries
                      WHERE entry IN (bare, qualified) OR (entry = wildcard AND secured)))
FROM chosen;
