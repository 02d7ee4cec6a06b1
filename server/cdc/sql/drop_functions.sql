-- Drops the capture functions that no trigger uses, those of schema version 3 among them.
DO $$
DECLARE
    unused regprocedure;
BEGIN
    FOR unused IN
        SELECT p.oid FROM pg_proc p
        WHERE (proname ~ '^rowcast_capture_[0-9a-f]{16}$'
               OR proname ~ '^capture_[0-9a-f]{16}$' AND pronamespace = to_regnamespace('rowcast'))
          AND pg_has_role(proowner, 'USAGE')
          AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = p.oid)
    LOOP
        EXECUTE format('DROP FUNCTION %s', unused);
    END LOOP;
END
$$;
