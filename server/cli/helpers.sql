-- Rowcast's helpers for policies and defaults: the user's id, and all the claims of their token.
DO $$
BEGIN
    IF to_regnamespace('rowcast') IS NULL THEN
        CREATE SCHEMA rowcast;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION rowcast.jwt() RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT nullif(current_setting('request.jwt.claims', true), '')::jsonb
$$;

CREATE OR REPLACE FUNCTION rowcast.uid() RETURNS text LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub'
$$;

GRANT USAGE ON SCHEMA rowcast TO PUBLIC;
GRANT EXECUTE ON FUNCTION rowcast.jwt(), rowcast.uid() TO PUBLIC;
