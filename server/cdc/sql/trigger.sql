-- Announces writes to Rowcast. Generated for keys of type {{types}}.
-- Each expression that runs costs a busy writer a few microseconds, and so would a SET clause. So
-- variables start as NULL, and every name is qualified until search_path is pinned further down.
#variable_conflict use_column
DECLARE
    silent boolean;   -- no NOTIFY
    in_table boolean; -- the side table takes the announcement
    flag pg_catalog.text;
    payload pg_catalog.text;
    old_key pg_catalog.text;
    keys pg_catalog.text[];
    old_keys pg_catalog.text[];
    batches pg_catalog.text[]; -- NULL announces the whole table
    room integer;
    writers_path pg_catalog.text;
BEGIN
    -- Nothing in the two blocks that trap errors writes, so they use up no transaction id.
{{if listed keys}}
    <<one_row>>
    BEGIN
        IF pg_catalog.texteq(TG_OP, 'INSERT') THEN
            {{take new key}};
        ELSIF pg_catalog.texteq(TG_OP, 'UPDATE') THEN
            {{take old key}};
            old_key := payload;
            {{take new key}};
            EXIT one_row WHEN pg_catalog.textne(payload, old_key COLLATE pg_catalog."C");
        ELSIF pg_catalog.texteq(TG_OP, 'DELETE') THEN
            {{take old key}};
        ELSE
            EXIT one_row;
        END IF;
{{if long keys}}
        EXIT one_row WHEN pg_catalog.int4gt(pg_catalog.octet_length(payload), 7900);
{{end long keys}}
        IF NOT pg_catalog.pg_try_advisory_xact_lock(1919907683, 2) THEN
            in_table := {{is polled}};
        ELSIF pg_catalog.texteq(pg_catalog.current_setting('max_prepared_transactions'), '0') THEN
            payload := pg_catalog.pg_notify('rowcast_cdc', -- cheaper than PERFORM
                                            pg_catalog.concat({{head}}, TG_OP, E'\n', payload));
            RETURN NULL;
        END IF;
    EXCEPTION WHEN OTHERS THEN -- not exactly one row, or as below
    END;
    IF in_table THEN
        INSERT INTO rowcast.spill VALUES (pg_catalog.pg_current_xact_id(),
                                          pg_catalog.concat({{head}}, TG_OP, E' contended\n', payload));
        RETURN NULL;
    END IF;

{{end listed keys}}
    writers_path := pg_catalog.current_setting('search_path');
    payload := pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    BEGIN
        IF current_setting('max_prepared_transactions') <> '0' THEN
            silent := true; -- PREPARE TRANSACTION fails after a NOTIFY
            in_table := {{is read}};
        ELSIF NOT pg_try_advisory_xact_lock(1919907683, 2) THEN
            -- Notifying transactions commit one at a time. So while one is at it the others use
            -- the side table, provided that Rowcast has promised to poll it.
            flag := ' contended';
            silent := {{is polled}};
            in_table := silent;
        END IF;
{{if unlisted}}
        in_table := in_table OR {{is read}};
{{end unlisted}}

        IF TG_OP = 'INSERT' THEN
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
            batches := '{}';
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
    IF batches = '{}' THEN
        NULL;
    ELSIF in_table IS NOT TRUE THEN
        batches := NULL;
    ELSIF silent IS NOT TRUE THEN
        PERFORM pg_notify('rowcast_cdc', concat({{head}}, 'SPILLED'));
    END IF;
{{end unlisted}}

    FOREACH payload IN ARRAY coalesce(batches, '{NULL}') LOOP
        payload := concat({{head}}, CASE WHEN payload IS NULL THEN 'ALL' ELSE TG_OP END, flag,
                          E'\n' || payload);
        IF in_table THEN
            INSERT INTO rowcast.spill VALUES (pg_current_xact_id(), payload);
        ELSIF silent IS NOT TRUE THEN
            PERFORM pg_notify('rowcast_cdc', payload);
        END IF;
    END LOOP;
    payload := set_config('search_path', writers_path, true);
    RETURN NULL;
END
