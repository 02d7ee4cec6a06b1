-- The last instance to stop silences the triggers at once. Each holds this lock in shared mode
-- while it runs, so one that is starting waits for the commit and then announces itself.
select setval('rowcast.spill_read_until', 1), setval('rowcast.spill_polled_until', 1)
where case when pg_advisory_unlock_shared(@LOCK_LISTENING@)
           then pg_try_advisory_xact_lock(@LOCK_LISTENING@) end
