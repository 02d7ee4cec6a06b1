-- The columns of table $1, each with the SQL that goes around a parameter to make its value from
-- JSON, and the cast that makes it from its text form. The
-- casts have no length, so that a value which is too long is refused and not cut. It runs on
-- the login's search path, so every function that has no exact match is qualified.
SELECT to_json(attname), quote_ident(attname), rowcast.feed_comparison(atttypid, '='),
       CASE WHEN structured THEN $$(SELECT v FROM json_to_record(pg_catalog.json_build_object('v', $$
            WHEN t.typname = 'hstore' THEN format(
                '(SELECT (SELECT %s.hstore(coalesce(pg_catalog.array_agg(key), ''{}''), '
                'coalesce(pg_catalog.array_agg(value), ''{}'')) FROM json_each_text(v)) FROM CAST(',
                t.typnamespace::regnamespace)
            ELSE '' END,
       CASE WHEN structured THEN format('::json)) r (v %s))::%s', format_type(parsed, -1), format_type(t.oid, -1))
            WHEN t.typname = 'hstore' THEN ' AS json) v WHERE v IS NOT NULL)'
            ELSE '::' || format_type(t.oid, -1) END,
       '::' || format_type(t.oid, -1), t.oid = 'json'::regtype,
       structured OR t.typname IN ('json', 'jsonb', 'hstore'),
       t.typname IN ('json', 'jsonb') AND attnotnull, attgenerated <> '', attidentity = 'a',
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND contype = 'p' AND attnum = ANY (conkey))
FROM pg_attribute, rowcast.feed_base_type(atttypid) base JOIN pg_type t ON t.oid = base,
LATERAL (SELECT t.typtype = 'c' OR t.typelem <> 0 AND t.typlen = -1) kind (structured),
-- json_to_record cannot check a domain over a type that has no binary form, so the cast does that.
coalesce((SELECT nullif(typarray, 0) FROM pg_type
          WHERE oid = (SELECT rowcast.feed_base_type(t.typelem)) AND oid <> t.typelem
            AND rowcast.feed_spelling(t.oid) = 'array'), t.oid) parsed
WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
ORDER BY attnum
