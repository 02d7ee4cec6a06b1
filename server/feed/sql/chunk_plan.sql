-- What it takes to read table $1 in the order of its key. The comparisons of a key's type must be
-- on the search path, or one for a type that it casts to would disagree with the index.
SELECT s.schema_name, s.table_name, s.columns,
       format('%s %I.%I', CASE c.relkind WHEN 'r' THEN 'ONLY' END, s.schema_name, s.table_name),
       key.names, key.definitions, (date_part('epoch', clock_timestamp()) * 1000000)::bigint,
       pg_current_wal_lsn() - '0/0',
       (SELECT sum(reltuples)::bigint FROM rowcast.feed_family($1) WHERE relkind = 'r'),
       set_config('search_path', concat_ws(',', nullif(current_setting('search_path'), ''), key.schemas), true)
FROM pg_class c, rowcast.feed_shape($1) s,
(SELECT string_agg(quote_ident(name), ', ' ORDER BY key_order) AS names,
        string_agg(format('%I %s', name, format_type(t.oid, -1)), ', ') AS definitions,
        string_agg(t.typnamespace::regnamespace::text, ',') FILTER (WHERE t.oid >= 16384) AS schemas
 FROM rowcast.feed_columns($1) JOIN pg_type t ON t.oid = rowcast.feed_base_type(type)
 WHERE key_order IS NOT NULL) key
WHERE c.oid = $1
