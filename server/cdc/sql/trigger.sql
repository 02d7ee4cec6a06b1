-- Announces writes to Rowcast. Generated for keys of type {{types}}.
-- Each expression that runs costs every writing transaction about a microsecond, so the variables
-- start as NULL, which stands for the usual case.
DECLARE
    silent boolean;   -- no NOTIFY
    in_table boolean; -- the side table takes the announcement
    flag text;
    keys text[];
    old_keys text[];
    room integer;
    batches text[];   -- NULL announces the whole table
    payload text;
BEGIN
    -- Nothing in this block writes, so trapping its errors uses up no transaction id.
    BEGIN
        IF current_setting('max_prepared_transactions') <> '0' THEN
            silent := true; -- PREPARE TRANSACTION fails after a NOTIFY
            in_table := pg_sequence_last_value('rowcast.spill_read_until') > {{now_ms}};
        ELSIF NOT pg_try_advisory_xact_lock(1919907683, 2) THEN
            -- Notifying transactions commit one at a time. So while one is at it the others use
            -- the side table, provided that Rowcast has promised to poll it.
            flag := ' contended';
            silent := pg_sequence_last_value('rowcast.spill_polled_until') > {{now_ms}};
            in_table := silent;
        END IF;
{{if unlisted}}
        in_table := in_table OR pg_sequence_last_value('rowcast.spill_read_until') > {{now_ms}};
{{end}}

        IF pg_my_temp_schema() <> 0
           AND coalesce(to_regclass('new_rows'), to_regclass('old_rows')) IS NOT NULL THEN
            NULL; -- it may be a view, whose code would run with this function's rights
        ELSIF TG_OP = 'INSERT' THEN
            keys := {{new_keys}};
        ELSIF TG_OP = 'DELETE' THEN
            keys := {{old_keys}};
        ELSIF TG_OP = 'UPDATE' THEN
            keys := {{new_keys}};
            IF cardinality(keys) <= {{max_rows}} THEN
                old_keys := {{old_keys}};
            END IF;
        END IF;

        IF keys = '{}' THEN
            RETURN NULL;
        ELSIF cardinality(keys) <= {{max_rows}} THEN
            IF old_keys <> keys THEN
                keys := ARRAY(SELECT unnest(old_keys) UNION SELECT unnest(keys));
            END IF;
            IF cardinality(keys) <= 1000 AND octet_length(array_to_string(keys, E'\n')) <= 7900 THEN
                batches := ARRAY[array_to_string(keys, E'\n')];
            ELSE
                -- A batch takes the keys that end within its `room`, and so one that starts before.
                room := 7900 - (SELECT max(octet_length(k)) FROM unnest(keys) k);
                IF room >= 4000 THEN
                    batches := ARRAY(
                        SELECT string_agg(k, E'\n')
                        FROM (SELECT k, sum(greatest(octet_length(k) + 1, room / 1000::float8))
                                        OVER (ROWS UNBOUNDED PRECEDING) AS reached
                              FROM unnest(keys) k) placed
                        GROUP BY ceil(reached / room));
                END IF;
            END IF;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        batches := NULL; -- a migration renamed, retyped or dropped a key column
    END;
{{if unlisted}}

    -- This table is not open to clients, so its keys stay off the channel.
    IF in_table IS NOT TRUE THEN
        batches := NULL;
    ELSIF silent IS NOT TRUE THEN
        PERFORM pg_notify('rowcast_cdc',
                          concat('1 ', {{relation}}, ' ', pg_current_xact_id(), ' SPILLED'));
    END IF;
{{end}}

    FOREACH payload IN ARRAY coalesce(batches, '{NULL}') LOOP
        payload := concat('1 ', {{relation}}, ' ', pg_current_xact_id(), ' ',
                          CASE WHEN payload IS NULL THEN 'ALL' ELSE TG_OP END, flag,
                          E'\n' || payload);
        IF in_table THEN
            INSERT INTO rowcast.spill VALUES (pg_current_xact_id(), payload);
        ELSIF silent IS NOT TRUE THEN
            payload := pg_notify('rowcast_cdc', payload); -- cheaper than PERFORM
        END IF;
    END LOOP;
    RETURN NULL;
END
