-- Announces writes to Rowcast. Generated for keys of type {{types}}.
DECLARE
    -- PREPARE TRANSACTION fails after a NOTIFY.
    on_channel boolean := current_setting('max_prepared_transactions') = '0';
    in_table boolean := false;
    relation oid := TG_RELID;
    flag text := '';
    keys text[];
    old_keys text[];
    room integer;
    batches text[];
    batch text;
BEGIN
    -- Nothing in this block writes, so trapping its errors uses up no transaction id.
    BEGIN
        IF TG_LEVEL = 'ROW' THEN
            relation := coalesce(pg_partition_root(TG_RELID)::oid, TG_RELID);
        END IF;

        -- Notifying transactions commit one at a time. So while one is at it the others leave
        -- their keys in the side table, provided that Rowcast has promised to poll it.
        IF on_channel AND NOT pg_try_advisory_xact_lock(1919907683, 2) THEN
            flag := ' contended';
            in_table := (pg_sequence_last_value('rowcast.spill_polled_until')
                         > date_part('epoch', clock_timestamp()) * 1000) IS TRUE;
            on_channel := NOT in_table;
        END IF;
        -- Other keys that cannot take the channel are stored only while someone reads them.
        IF NOT in_table AND NOT (on_channel AND {{listed}}) THEN
            in_table := (pg_sequence_last_value('rowcast.spill_read_until')
                         > date_part('epoch', clock_timestamp()) * 1000) IS TRUE;
        END IF;

        IF TG_LEVEL = 'ROW' THEN
            keys := CASE TG_OP WHEN 'DELETE' THEN ARRAY[{{key OLD}}] ELSE ARRAY[{{key NEW}}] END;
        ELSIF TG_OP <> 'TRUNCATE' THEN
            keys := ARRAY(SELECT {{key t}} FROM changed t LIMIT {{max_rows}} + 1);
        END IF;

        IF keys = '{}' THEN
            RETURN NULL;
        ELSIF cardinality(keys) <= {{max_rows}} THEN
            IF TG_OP = 'UPDATE' THEN
                IF TG_LEVEL = 'ROW' THEN
                    old_keys := ARRAY[{{key OLD}}];
                ELSE
                    old_keys := ARRAY(SELECT {{key t}} FROM replaced t);
                END IF;
                IF old_keys <> keys THEN
                    keys := ARRAY(SELECT unnest(old_keys) UNION SELECT unnest(keys));
                END IF;
            END IF;

            batch := array_to_string(keys, E'\n');
            IF octet_length(batch) <= 7900 AND cardinality(keys) <= 1000 THEN
                batches := ARRAY[batch];
            ELSE
                -- A batch takes the keys that start within its `room`; the longest fits after that.
                room := 7900 - (SELECT max(octet_length(k)) FROM unnest(keys) k);
                IF room >= 4000 THEN
                    batches := ARRAY(
                        SELECT string_agg(k, E'\n')
                        FROM (SELECT k, sum(greatest(octet_length(k) + 1, room / 1000.0))
                                        OVER (ROWS UNBOUNDED PRECEDING) AS reached
                              FROM unnest(keys) k) placed
                        GROUP BY ceil(reached / room));
                END IF;
            END IF;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        batches := NULL; -- a migration renamed, retyped or dropped a key column
    END;

    IF batches IS NULL OR NOT (in_table OR {{listed}}) THEN
        batches := ARRAY['ALL' || flag];
    ELSE
        FOR i IN 1 .. cardinality(batches) LOOP
            batches[i] := concat(TG_OP, flag, E'\n', batches[i]);
        END LOOP;
    END IF;
    FOREACH batch IN ARRAY batches LOOP
        batch := concat('1 ', relation, ' ', pg_current_xact_id(), ' ', batch);
        IF in_table THEN
            INSERT INTO rowcast.spill VALUES (pg_current_xact_id(), batch);
        ELSIF on_channel THEN
            batch := pg_notify('rowcast_cdc', batch); -- cheaper than PERFORM
        END IF;
    END LOOP;
    IF in_table AND on_channel THEN
        PERFORM pg_notify('rowcast_cdc',
                          concat('1 ', relation, ' ', pg_current_xact_id(), ' SPILLED'));
    END IF;
    RETURN NULL;
END
