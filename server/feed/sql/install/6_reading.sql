-- Turns the journal into one order of transactions, and bounds it.
--
-- Ids and transaction ids are drawn long before the commit, so neither can be followed: a reader
-- would pass over whoever commits late. Instead each transaction is numbered once it is seen to have
-- committed. Those seen together go by their last change: one that waited for another's row made
-- that change after the other's last.

-- Numbers the transactions that have changes among `txids`, or from `from_txid` to before `to_txid`.
CREATE OR REPLACE FUNCTION rowcast.journal_number(
    seen pg_snapshot, txids xid8[], from_txid xid8, to_txid xid8, after_id bigint)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    latest rowcast.journal_commits := (SELECT c FROM rowcast.journal_commits c ORDER BY seq DESC LIMIT 1);
    stamp bigint := greatest(latest.stamp + 1, extract(epoch FROM clock_timestamp()) * 1000000);
BEGIN
    INSERT INTO rowcast.journal_commits
    SELECT latest.seq + row_number() OVER earlier, txid, first_id, last_id, at, lsn, stamp, bytes,
           latest.total_bytes + sum(bytes) OVER earlier
    FROM (
        SELECT txid, min(id) AS first_id, max(id) AS last_id, max(at) AS at,
               sum(160 + coalesce(pg_column_size(key), 0) + coalesce(pg_column_size(before), 0)
                       + coalesce(pg_column_size(after), 0) + coalesce(pg_column_size(before_text), 0)
                       + coalesce(pg_column_size(after_text), 0)) AS bytes
        FROM rowcast.journal
        WHERE (txid = ANY (txids) OR txid >= from_txid AND txid < to_txid) AND id > after_id
        GROUP BY txid HAVING seen IS NULL OR pg_visible_in_snapshot(txid, seen)
    ) fresh, pg_current_wal_lsn() lsn
    WINDOW earlier AS (ORDER BY last_id ROWS UNBOUNDED PRECEDING);
    RETURN FOUND;
END
$$;

-- Gives nested changes of the transactions that `seen` sees their true places.
CREATE OR REPLACE PROCEDURE rowcast.journal_settle_steps(seen pg_snapshot)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off
SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    txids xid8[] := ARRAY(SELECT DISTINCT txid FROM rowcast.journal_steps
                          WHERE seen IS NULL OR pg_visible_in_snapshot(txid, seen));
BEGIN
    IF txids <> '{}' THEN
        WITH steps AS (DELETE FROM rowcast.journal_steps WHERE txid = ANY (txids) RETURNING *)
        UPDATE rowcast.journal j SET place = s.place, step = NULL
        FROM steps s WHERE j.txid = ANY (txids) AND j.txid = s.txid AND j.step = s.step;
    END IF;
END
$$;

-- In a restored dump the stored transaction ids mean nothing, and what happened after the dump is
-- gone. What it holds is kept for retention to remove, and no earlier position counts any more.
CREATE OR REPLACE PROCEDURE rowcast.journal_begin_history(new_origin text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' AS $$
BEGIN
    LOCK rowcast.journal IN SHARE MODE;
    CALL rowcast.journal_settle_steps(NULL);
    PERFORM rowcast.journal_number(NULL, ARRAY(
        SELECT DISTINCT txid FROM rowcast.journal j WHERE NOT EXISTS (
            SELECT FROM rowcast.journal_commits c
            WHERE c.txid = j.txid AND j.id BETWEEN c.first_id AND c.last_id)), '0', '0', 0);
    UPDATE rowcast.journal_state
    SET origin = new_origin, history = ('x' || left(gen_random_uuid()::text, 8))::bit(32)::bigint,
        history_from_id = nextval('rowcast.journal_ids'), numbered = pg_current_snapshot();
END
$$;

-- Numbers what `seen` sees, by default everything, and gives the latest number. A snapshot that is
-- passed must have been taken under the lock below.
CREATE OR REPLACE FUNCTION rowcast.journal_sequence(seen pg_snapshot DEFAULT NULL)
RETURNS TABLE (history bigint, seq bigint, stamp bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    here text := concat((pg_control_system()).system_identifier, ':', 'rowcast.journal'::regclass::oid);
    state rowcast.journal_state;
BEGIN
    LOCK rowcast.journal_state IN EXCLUSIVE MODE;
    SELECT * INTO state FROM rowcast.journal_state;
    seen := coalesce(seen, pg_current_snapshot());
    IF state.origin IS DISTINCT FROM here THEN
        CALL rowcast.journal_begin_history(here);
    ELSIF rowcast.journal_number(seen, ARRAY(SELECT pg_snapshot_xip(state.numbered)),
                                 pg_snapshot_xmax(state.numbered), pg_snapshot_xmax(seen),
                                 state.history_from_id) THEN
        CALL rowcast.journal_settle_steps(seen);
        UPDATE rowcast.journal_state SET numbered = seen;
    END IF;
    RETURN QUERY SELECT s.history, c.seq, c.stamp
    FROM rowcast.journal_state s, (SELECT * FROM rowcast.journal_commits c ORDER BY c.seq DESC LIMIT 1) c;
END
$$;

-- Removes some of the oldest transactions, and says whether it did: those past `max_age` that no
-- consumer needs, and those past `max_bytes` whoever needs them.
CREATE OR REPLACE FUNCTION rowcast.journal_trim(max_age interval, max_bytes bigint)
RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    most_at_once CONSTANT integer := 10000;
    floor bigint := (SELECT min(seq) FROM rowcast.journal_commits);
    total bigint := (SELECT total_bytes FROM rowcast.journal_commits ORDER BY seq DESC LIMIT 1);
    passed bigint := (SELECT min(c.passed) FROM rowcast.consumers c WHERE source = 'journal');
    new_floor bigint := floor;
    oldest record;
BEGIN
    FOR oldest IN SELECT * FROM rowcast.journal_commits WHERE seq > floor ORDER BY seq LIMIT most_at_once
    LOOP
        EXIT WHEN total - oldest.total_bytes + oldest.bytes <= max_bytes
              AND (oldest.at > now() - max_age OR oldest.seq > coalesce(passed, oldest.seq));
        new_floor := oldest.seq;
    END LOOP;
    IF new_floor = floor OR NOT pg_try_advisory_xact_lock(@LOCK_JOURNAL_TRIM@) THEN
        RETURN false;
    END IF;
    DELETE FROM rowcast.journal j USING rowcast.journal_commits c
    WHERE c.seq > floor AND c.seq <= new_floor
      AND j.txid = c.txid AND j.id BETWEEN c.first_id AND c.last_id;
    DELETE FROM rowcast.journal_commits WHERE seq < new_floor;
    RETURN true;
END
$$;
