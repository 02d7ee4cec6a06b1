-- What scripts/demo serves from someone's own database. Takes :listed and :roles, which may be
-- empty, and gives three lines: ROWCAST_TABLES, ROWCAST_ROLES, and for the page, as JSON, the tables
-- and the roles that bypass their policies.
WITH keyed AS (
    SELECT c.relrowsecurity AS secured, c.relforcerowsecurity AS forced, c.relowner AS owner,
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
), served AS (
    SELECT coalesce(bare, qualified) AS name, * FROM keyed
    WHERE EXISTS (SELECT FROM entries
                  WHERE entry IN (bare, qualified) OR (entry = wildcard AND secured))
), bypassed AS (
    SELECT r.rolname AS role, jsonb_agg(name ORDER BY qualified) AS tables
    FROM chosen, string_to_table(roles, ',') entry, pg_roles r, served
    WHERE r.rolname IN (trim(BOTH ' "' FROM entry), lower(trim(entry))) AND secured
      AND (r.rolsuper OR r.rolbypassrls OR (pg_has_role(r.oid, owner, 'USAGE') AND NOT forced))
    GROUP BY r.rolname
)
SELECT tables, roles, jsonb_build_object(
           'tables', (SELECT coalesce(jsonb_agg(name ORDER BY qualified), '[]') FROM served),
           'bypassed', (SELECT coalesce(jsonb_agg(bypassed), '[]') FROM bypassed))
FROM chosen;
