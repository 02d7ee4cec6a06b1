-- What the feed asks of the catalog. None of it locks the tables that it describes. What writers
-- may run is PL/pgSQL, which keeps its plans.

CREATE OR REPLACE FUNCTION rowcast.feed_base_type(declared oid) RETURNS oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE chain (type, depth) AS (
        SELECT declared, 0
        UNION ALL
        SELECT t.typbasetype, depth + 1 FROM chain JOIN pg_type t ON t.oid = type
        WHERE t.typtype = 'd')
    SELECT type FROM chain ORDER BY depth DESC LIMIT 1
$$;

-- What to put between a column of type `declared` and a value of its base type, to compare them as
-- a primary key does. No search path can lead it to another operator.
CREATE OR REPLACE FUNCTION rowcast.feed_comparison(declared oid, operator text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('::%s OPERATOR(%s.%s) ', format_type(base, -1), coalesce((
        SELECT o.oprnamespace::regnamespace FROM pg_opclass c
        JOIN pg_am ON pg_am.oid = opcmethod AND amname = 'btree'
        JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = base AND amoprighttype = base
        JOIN pg_operator o ON o.oid = amopopr
        WHERE opcdefault AND opcintype = base AND oprname = operator), 'pg_catalog'), operator)
    FROM rowcast.feed_base_type(declared) base
$$;

-- The table and its partitions at every level.
CREATE OR REPLACE FUNCTION rowcast.feed_family(root oid) RETURNS SETOF pg_class
LANGUAGE plpgsql STABLE ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY WITH RECURSIVE family (member) AS (
        SELECT root
        UNION ALL
        SELECT c.oid FROM family JOIN pg_inherits ON inhparent = member
        JOIN pg_class c ON c.oid = inhrelid WHERE c.relispartition)
    SELECT c.* FROM family JOIN pg_class c ON c.oid = member;
END
$$;

-- `fill` is the JSON value that ADD COLUMN gave to the rows of its time.
CREATE OR REPLACE FUNCTION rowcast.feed_columns(root oid)
RETURNS TABLE (number integer, name text, type oid, modifier integer, key_order integer,
               generated "char", fill text)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY WITH fills AS MATERIALIZED (
        SELECT a.attname, min(left(substr(to_json(a.attmissingval)::text, 2), -1)) AS fill
        FROM rowcast.feed_family(root) f JOIN pg_attribute a ON a.attrelid = f.oid
        WHERE a.atthasmissing GROUP BY a.attname)
    SELECT a.attnum::integer, a.attname::text, a.atttypid, a.atttypmod,
           array_position(k.conkey, a.attnum), a.attgenerated, fills.fill
    FROM pg_attribute a
    LEFT JOIN pg_constraint k ON k.conrelid = root AND k.contype = 'p'
    LEFT JOIN fills USING (attname)
    WHERE a.attrelid = root AND a.attnum > 0 AND NOT a.attisdropped;
END
$$;

-- One entry of a schema event's "columns".
CREATE OR REPLACE FUNCTION rowcast.feed_column_json(
    name text, type oid, modifier integer, is_key boolean, generated "char", fill text)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN concat('{"name":', to_json(name), ',"type":', to_json(format_type(type, modifier)),
                  ',"key":', to_json(is_key),
                  CASE generated WHEN 's' THEN ',"generated":"stored"'
                                 WHEN 'v' THEN ',"generated":"virtual"' END,
                  ',"fill":' || translate(fill, E'\r\n', '  '), '}');
END
$$;

CREATE OR REPLACE FUNCTION rowcast.feed_shape(root oid)
RETURNS TABLE (id bigint, schema_name text, table_name text, columns text)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT hashtextextended(concat(root, n.nspname, '.', c.relname, list.json, list.types), 0),
           n.nspname::text, c.relname::text, '[' || list.json || ']'
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
    (SELECT string_agg(rowcast.feed_column_json(name, type, modifier, key_order IS NOT NULL,
                                                generated, fill), ',' ORDER BY number) AS json,
            array_agg(type ORDER BY number) AS types
     FROM rowcast.feed_columns(root)) list
    WHERE c.oid = root;
END
$$;

-- The tables of a list such as ROWCAST_JOURNAL, in which a NULL name is a wildcard.
CREATE OR REPLACE FUNCTION rowcast.feed_resolve(schemas text[], names text[], options text[])
RETURNS TABLE (relation oid, label text, option text, named boolean, problem text, remedy text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT ON (label) c.oid, label, p.option, p.name IS NOT NULL, flaw.problem, flaw.remedy
    FROM unnest(schemas, names, options) WITH ORDINALITY p (schema, name, option, n)
    LEFT JOIN pg_namespace s ON s.nspname = p.schema
    LEFT JOIN pg_class c ON c.relnamespace = s.oid AND CASE
        WHEN p.name IS NULL THEN c.relkind IN ('r', 'p') AND NOT c.relispartition
        ELSE c.relname = p.name END
    LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
    CROSS JOIN concat(quote_ident(p.schema), '.',
                      coalesce(quote_ident(coalesce(p.name, c.relname)), '*')) label
    LEFT JOIN LATERAL (
        SELECT problem, remedy FROM (VALUES
            (1, p.schema = 'rowcast', 'is Rowcast''s own', 'list the application''s tables'),
            (2, c.oid IS NULL, 'does not exist', 'check its spelling, schema and letter case'),
            (3, c.relkind NOT IN ('r', 'p'), 'is not a table', 'list the tables that hold its rows'),
            (4, c.relispartition, 'is a partition', 'list the partitioned table'),
            (5, k.oid IS NULL, 'has no primary key', 'add one'),
            (6, k.condeferrable, 'has a deferrable primary key', 'make it NOT DEFERRABLE')
        ) flaws (rank, found, problem, remedy) WHERE found ORDER BY rank LIMIT 1) flaw ON true
    ORDER BY label, p.name IS NULL, p.n DESC
$$;

GRANT EXECUTE ON FUNCTION rowcast.feed_base_type, rowcast.feed_comparison, rowcast.feed_family,
    rowcast.feed_columns, rowcast.feed_column_json, rowcast.feed_shape, rowcast.feed_resolve TO PUBLIC;
