-- The columns of the tables $1, and the arguments and results of the functions $2, each with the
-- TypeScript type of what to_json gives for it. Sorted by owner.
WITH RECURSIVE parameters AS (
    SELECT p.oid AS owner, a.*, p.pronargs - p.pronargdefaults AS required,
           coalesce(a.mode, 'i') IN ('i', 'b', 'v') AS is_input
    FROM pg_proc p,
         unnest(coalesce(p.proallargtypes, p.proargtypes::oid[]), p.proargmodes, p.proargnames)
             WITH ORDINALITY a (type, mode, name, position)
    WHERE p.oid = ANY ($2::oid[])
), members (owner, kind, position, name, type, nullable, optional, generated) AS (
    SELECT attrelid, 'column', attnum::bigint, attname::text, atttypid,
           NOT (attnotnull OR typnotnull),
           atthasdef OR attidentity <> '' OR typdefault IS NOT NULL OR NOT (attnotnull OR typnotnull),
           attgenerated <> '' OR attidentity = 'a'
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = ANY ($1::oid[]) AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT owner, 'argument', position, coalesce(name, ''), type, false,
           row_number() OVER (PARTITION BY owner ORDER BY position) > required, false
    FROM parameters WHERE is_input
  UNION ALL
    SELECT owner, 'output', position,
           coalesce(nullif(name, ''), 'column' || row_number() OVER (PARTITION BY owner ORDER BY position)),
           type, false, false, false
    FROM parameters WHERE mode IN ('o', 'b', 't')
  UNION ALL
    SELECT p.oid, 'output', attnum, attname::text, atttypid, NOT attnotnull, false, false
    FROM pg_proc p JOIN pg_type t ON t.oid = p.prorettype JOIN pg_attribute ON attrelid = t.typrelid
    WHERE p.oid = ANY ($2::oid[]) AND attnum > 0 AND NOT attisdropped
      AND NOT EXISTS (SELECT FROM parameters WHERE owner = p.oid AND mode IN ('o', 'b', 't'))
  UNION ALL
    SELECT oid, 'result', 0, '', prorettype, false, false, false FROM pg_proc WHERE oid = ANY ($2::oid[])
), types AS NOT MATERIALIZED (
    SELECT t.*, typcategory = 'A' AND typtype <> 'd' AS is_array,
           EXISTS (SELECT FROM pg_cast WHERE castsource = t.oid AND casttarget = 'json'::regtype
                                         AND castmethod = 'f') AS casts_to_json
    FROM pg_type t
), unwrapped (declared, type, brackets) AS (
    -- Down through domains and arrays.
    SELECT DISTINCT type, type, '' FROM members
  UNION ALL
    SELECT declared, CASE WHEN is_array THEN typelem ELSE typbasetype END,
           brackets || CASE WHEN is_array THEN '[]' ELSE '' END
    FROM unwrapped JOIN types t ON t.oid = type
    WHERE (is_array OR typtype = 'd') AND NOT casts_to_json
), scripts AS (
    SELECT declared, brackets, t.typrelid, t.typtype = 'e' AS is_enum, t.typnamespace, t.typname,
           CASE WHEN casts_to_json OR t.oid IN ('json'::regtype, 'jsonb'::regtype) THEN 'Json'
                WHEN t.oid = 'bool'::regtype THEN 'boolean'
                WHEN t.oid = ANY ('{int2,int4,int8,float4,float8,numeric}'::regtype[]) THEN 'number'
                WHEN t.oid = 'void'::regtype THEN 'undefined'
                WHEN typtype IN ('c', 'p') THEN 'Json'
                WHEN typtype = 'e' THEN
                    (SELECT coalesce(string_agg(to_json(enumlabel::text)::text, ' | ' ORDER BY enumsortorder), 'never')
                     FROM pg_enum WHERE enumtypid = t.oid)
                ELSE 'string' END AS element
    FROM unwrapped JOIN types t ON t.oid = type
    WHERE casts_to_json OR NOT (is_array OR typtype = 'd')
)
SELECT owner, kind, name,
       CASE WHEN is_enum AND brackets <> '' THEN '(' || element || ')' ELSE element END || brackets,
       nullable, optional, generated, CASE WHEN brackets = '' THEN typrelid ELSE 0 END,
       CASE WHEN is_enum THEN nspname END, typname, element
FROM members JOIN scripts ON declared = type JOIN pg_namespace n ON n.oid = typnamespace
ORDER BY owner, position
