-- Whether one of the relations $1, or a column of one, was dropped after this snapshot was taken.
-- Privileges come from the latest catalog, so for those they are NULL, which reads as "denied".
select exists (select from pg_attribute
               where attrelid = any ($1::oid[]) and attnum > 0 and not attisdropped
                 and has_column_privilege(attrelid, attnum, 'select') is null)
