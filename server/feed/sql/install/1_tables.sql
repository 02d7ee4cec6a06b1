-- What the feed asks of the catalog. None of it locks the tables that it describes. What writers
-- may run, and what runs for each column, is PL/pgSQL, which keeps its plans.

CREATE OR REPLACE FUNCTION rowcast.feed_base_type(declared oid) RETURNS oid
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    under oid;
BEGIN
    LOOP
        SELECT typbasetype INTO under FROM pg_type WHERE oid = declared AND typtype = 'd';
        IF NOT FOUND THEN
            RETURN declared;
        END IF;
        declared := under;
    END LOOP;
END
$$;

-- What to put between a column of type `declared` and a value of its base type, to compare them as
-- a primary key does. No search path can lead it to another operator.
CREATE OR REPLACE FUNCTION rowcast.feed_comparison(declared oid, operator text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    base oid := rowcast.feed_base_type(declared);
BEGIN
    RETURN format('::%s OPERATOR(%s.%s) ', format_type(base, -1), coalesce((
        SELECT o.oprnamespace::regnamespace FROM pg_opclass c
        JOIN pg_am ON pg_am.oid = opcmethod AND amname = 'btree'
        JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = base AND amoprighttype = base
        JOIN pg_operator o ON o.oid = amopopr
        WHERE opcdefault AND opcintype = base AND oprname = operator), 'pg_catalog'), operator);
END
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

-- A column's name as statements see it now, or NULL if there is none. A REPEATABLE READ transaction
-- that began before a migration still finds the old columns in pg_attribute.
CREATE OR REPLACE FUNCTION rowcast.feed_column_name(root oid, number integer) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_column_privilege(root, number::smallint, 'SELECT') IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN (pg_identify_object_as_address('pg_class'::regclass, root, number)).object_names[3];
END
$$;

-- The columns that were added after this transaction's snapshot, among the next 100.
CREATE OR REPLACE FUNCTION rowcast.feed_unseen_columns(root oid) RETURNS TABLE (number integer, name text)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT n, found_name
    FROM pg_class, generate_series(relnatts + 1, relnatts + 100) n, rowcast.feed_column_name(root, n) found_name
    WHERE oid = root AND xmax <> 0 AND found_name IS NOT NULL;
END
$$;

-- `fill` is from feed_fill(), if ADD COLUMN gave a value to the rows of its time.
CREATE OR REPLACE FUNCTION rowcast.feed_columns(root oid)
RETURNS TABLE (number integer, name text, type oid, modifier integer, key_order integer,
               generated "char", fill text)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY WITH fills AS MATERIALIZED (
        SELECT a.attname, min(rowcast.feed_fill(a.attrelid, a.attnum)) AS fill
        FROM rowcast.feed_family(root) f JOIN pg_attribute a ON a.attrelid = f.oid
        WHERE a.atthasmissing GROUP BY a.attname)
    SELECT a.attnum::integer, present_name, a.atttypid, a.atttypmod,
           array_position(k.conkey, a.attnum), a.attgenerated, fills.fill
    FROM pg_attribute a
    LEFT JOIN pg_constraint k ON k.conrelid = root AND k.contype = 'p'
    LEFT JOIN fills USING (attname)
    CROSS JOIN rowcast.feed_column_name(root, a.attnum) present_name
    WHERE a.attrelid = root AND a.attnum > 0 AND present_name IS NOT NULL;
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
                  ',"fill":' || fill, '}');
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

-- TimescaleDB keeps a hypertable's rows in chunks, which neither triggers nor a publication follow.
CREATE OR REPLACE FUNCTION rowcast.feed_is_hypertable(in_schema name, called name) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regnamespace('_timescaledb_catalog') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM _timescaledb_catalog.hypertable WHERE (schema_name, table_name) = (in_schema, called));
END
$$;

-- The tables of a list such as ROWCAST_JOURNAL, in which a NULL name is a wildcard. That passes over
-- what an extension has put in the schema for another owner, such as PostGIS's spatial_ref_sys.
CREATE OR REPLACE FUNCTION rowcast.feed_resolve(schemas text[], names text[], options text[])
RETURNS TABLE (relation oid, label text, option text, named boolean, problem text, remedy text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT ON (label) c.oid, label, p.option, p.name IS NOT NULL, flaw.problem, flaw.remedy
    FROM unnest(schemas, names, options) WITH ORDINALITY p (schema, name, option, n)
    LEFT JOIN pg_namespace s ON s.nspname = p.schema
    LEFT JOIN pg_class c ON c.relnamespace = s.oid AND CASE
        WHEN p.name IS NULL THEN c.relkind IN ('r', 'p') AND NOT c.relispartition AND (
            pg_has_role(c.relowner, 'USAGE') OR NOT EXISTS (
                SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'))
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
            (5, rowcast.feed_is_hypertable(s.nspname, c.relname), 'is a TimescaleDB hypertable',
                'leave it out: its changes cannot be captured'),
            (6, k.oid IS NULL, 'has no primary key', 'add one'),
            (7, k.condeferrable, 'has a deferrable primary key', 'make it NOT DEFERRABLE')
        ) flaws (rank, found, problem, remedy) WHERE found ORDER BY rank LIMIT 1) flaw ON true
    ORDER BY label, p.name IS NULL, p.n DESC
$$;

GRANT EXECUTE ON FUNCTION rowcast.feed_base_type, rowcast.feed_comparison, rowcast.feed_family,
    rowcast.feed_column_name, rowcast.feed_unseen_columns, rowcast.feed_columns,
    rowcast.feed_column_json, rowcast.feed_shape, rowcast.feed_is_hypertable,
    rowcast.feed_resolve TO PUBLIC;
