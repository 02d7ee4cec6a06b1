-- What target table $1 needs in order to take rows with the columns $2, where the previous schema
-- event had $3: each row is a problem, or else a column to add. A type's text is used only if it
-- parses as a type and nothing more.
WITH wanted AS (SELECT * FROM json_to_recordset($2) c (name text, type text, generated text)),
previous AS (SELECT * FROM json_to_recordset($3) c (name text, type text)),
present AS (SELECT * FROM rowcast.feed_columns($1::oid)),
dropped AS (SELECT name FROM previous JOIN present USING (name) EXCEPT SELECT name FROM wanted)
SELECT format('column %I has become %s', name, wanted.type), NULL
FROM wanted JOIN previous USING (name) JOIN present USING (name)
WHERE wanted.type <> previous.type AND to_regtype(previous.type) = present.type
  AND (to_regtype(wanted.type) IS DISTINCT FROM present.type
       OR previous.type = format_type(present.type, present.modifier))
UNION ALL
SELECT CASE WHEN generated IS NOT NULL THEN format('generated column %I is missing', name)
            WHEN to_regtype(type) IS NULL THEN format('column %I needs type %s', name, type)
            ELSE (SELECT format('column %I is new and %I is gone, which may be a rename',
                                wanted.name, min(dropped.name)) FROM dropped HAVING count(*) > 0) END,
       format('ALTER TABLE %s ADD %I %s', $1::oid::regclass, name, type)
FROM wanted WHERE name NOT IN (SELECT name FROM present)
