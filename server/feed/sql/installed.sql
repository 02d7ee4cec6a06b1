-- Whether the functions whose digest is $1 are installed, and whether there is a journal to keep.
SELECT obj_description(p.oid, 'pg_proc') = $1, p.oid IS NOT NULL AND pg_relation_size(c.oid) > 0
FROM (SELECT) one
LEFT JOIN pg_catalog.pg_namespace n ON n.nspname = 'rowcast'
LEFT JOIN pg_catalog.pg_proc p ON p.pronamespace = n.oid AND p.proname = 'journal_sequence'
LEFT JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = 'journal'
