-- Whether another session of this role and application is at work, and not waiting for its client.
SELECT EXISTS (
    SELECT FROM pg_catalog.pg_stat_activity
    WHERE usename = session_user AND datname = current_database() AND pid <> pg_backend_pid()
      AND application_name = current_setting('application_name')
      AND state IN ('active', 'disabled') AND wait_event_type IS DISTINCT FROM 'Client')
