-- Events already hold all that the source's triggers and cascades did, and a snapshot meets rows
-- before the rows that they refer to. So the target acts as a replica, where the role may do that.
SET row_security = off;
SET default_transaction_isolation = 'read committed';
SET statement_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET idle_session_timeout = 0;
SET plan_cache_mode = force_generic_plan;
SET enable_seqscan = off; -- a plan made while a table is empty lasts while it fills
SET jit = off;
SET extra_float_digits = 1; -- a revert compares values as text
SET xmloption = content;
SET array_nulls = on;
DO $$
BEGIN
    SET session_replication_role = replica;
EXCEPTION WHEN insufficient_privilege THEN
    NULL;
END
$$
