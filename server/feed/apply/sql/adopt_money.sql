-- Has the session read money as the schema event $1 says. Gives the table and the locale if it cannot.
SELECT relation::text, money ->> 'locale'
FROM json_to_record($1) event (schema text, "table" text, money json),
     to_regclass(format('%I.%I', schema, "table")) relation
WHERE NOT rowcast.feed_adopt_money(relation, money)
