-- For each foreign key from or to the tables $1: its name, and a query for a row that breaks it.
SELECT format('%I on %s', conname, conrelid::regclass),
       format('SELECT FROM %s child WHERE %s AND NOT EXISTS (SELECT FROM %s parent WHERE %s) LIMIT 1',
              conrelid::regclass, string_agg(format('child.%I IS NOT NULL', c.attname), ' AND '),
              confrelid::regclass,
              string_agg(format('parent.%I%schild.%I::%s', p.attname, rowcast.feed_comparison(p.atttypid, '='),
                                c.attname, format_type(rowcast.feed_base_type(c.atttypid), -1)), ' AND '))
FROM pg_constraint k CROSS JOIN unnest(conkey, confkey) pair (child, parent)
JOIN pg_attribute c ON c.attrelid = conrelid AND c.attnum = pair.child
JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = pair.parent
WHERE contype = 'f' AND convalidated AND conparentid = 0
  AND (conrelid = ANY ($1) OR confrelid = ANY ($1))
GROUP BY k.oid, conname, conrelid, confrelid
