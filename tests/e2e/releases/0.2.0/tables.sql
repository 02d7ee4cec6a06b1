-- From pg_dump: the tables, rows and triggers that release 0.2.0 left. Never edit this.
CREATE TABLE public.orders (
    id integer NOT NULL,
    qty integer
);
CREATE TABLE public.readings (
    id integer NOT NULL
)
PARTITION BY RANGE (id);
CREATE TABLE public.readings_low (
    id integer NOT NULL
);
CREATE TABLE rowcast.applied (
    history bigint NOT NULL,
    subject text NOT NULL,
    "position" text,
    columns text
)
WITH (fillfactor='20');
CREATE TABLE rowcast.consumer_tables (
    consumer text NOT NULL,
    relation oid NOT NULL,
    name text NOT NULL,
    capture text,
    partitions text[],
    snapshot_due boolean NOT NULL,
    snapshot_after text
);
CREATE TABLE rowcast.consumers (
    name text NOT NULL,
    source text NOT NULL,
    slot name,
    holder bigint NOT NULL,
    "position" text,
    passed bigint,
    last_chunk text,
    stored_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT consumers_source_check CHECK ((source = ANY (ARRAY['journal'::text, 'wal'::text])))
);
CREATE UNLOGGED TABLE rowcast.instances (
    id integer NOT NULL,
    listed oid[] NOT NULL,
    triggered oid[] NOT NULL,
    published oid[] NOT NULL
);
CREATE TABLE rowcast.journal (
    id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    txid xid8 NOT NULL,
    place bigint NOT NULL,
    shape bigint NOT NULL,
    relation oid NOT NULL,
    op "char" NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    key json,
    old_key json,
    before json,
    after json,
    changed text[],
    step text
)
WITH (vacuum_truncate='false');
CREATE TABLE rowcast.journal_commits (
    seq bigint NOT NULL,
    txid xid8 NOT NULL,
    first_id bigint NOT NULL,
    last_id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    lsn pg_lsn NOT NULL,
    stamp bigint NOT NULL,
    bytes bigint NOT NULL,
    total_bytes bigint NOT NULL
);
ALTER TABLE rowcast.journal ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME rowcast.journal_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE rowcast.journal_shapes (
    id bigint NOT NULL,
    relation oid NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    columns text NOT NULL
);
CREATE TABLE rowcast.journal_state (
    only_row boolean DEFAULT true NOT NULL,
    format integer NOT NULL,
    origin text,
    history bigint,
    history_from_id bigint,
    numbered pg_snapshot,
    CONSTRAINT journal_state_only_row_check CHECK (only_row)
);
CREATE TABLE rowcast.journal_steps (
    txid xid8 NOT NULL,
    step text NOT NULL,
    place bigint NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE rowcast.journal_tables (
    id integer NOT NULL,
    relation regclass NOT NULL,
    mode text NOT NULL,
    definition text,
    triggers text,
    since bigint
);
ALTER TABLE rowcast.journal_tables ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME rowcast.journal_table_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE rowcast.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE UNLOGGED TABLE rowcast.spill (
    xid xid8 NOT NULL,
    payload text NOT NULL
)
WITH (vacuum_truncate='false');
CREATE SEQUENCE rowcast.spill_polled_until
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE rowcast.spill_polled_until OWNED BY rowcast.spill.xid;
CREATE SEQUENCE rowcast.spill_read_until
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE rowcast.spill_read_until OWNED BY rowcast.spill.xid;
ALTER TABLE ONLY public.readings ATTACH PARTITION public.readings_low FOR VALUES FROM (0) TO (10);
INSERT INTO public.orders VALUES (3, 2);
INSERT INTO public.orders VALUES (1, 11);
INSERT INTO public.readings_low VALUES (1);
INSERT INTO public.readings_low VALUES (2);
INSERT INTO rowcast.applied VALUES (2499628339, 'public.orders', 'w1-94fd4d33-16dfc70-66417667df864-0-z', '[{"name":"id","type":"integer","key":true},{"name":"qty","type":"integer","key":false}]');
INSERT INTO rowcast.applied VALUES (2499628339, 'feed "copy"', 'w1-94fd4d33-16dfc70-66417667df864-0-z', NULL);
INSERT INTO rowcast.applied VALUES (0, 'sync', NULL, NULL);
INSERT INTO rowcast.consumer_tables VALUES ('search', 16392, 'public.orders', '2', '{}', false, NULL);
INSERT INTO rowcast.consumer_tables VALUES ('search', 16397, 'public.readings', '3', '{16402:16402:736}', false, NULL);
INSERT INTO rowcast.consumers VALUES ('search', 'journal', NULL, 8510748735927629368, 'j1-313bdb67-1-664176685fc10-0-z', 1, 'j1-313bdb67-0-0-6641766852ba7-z', '2027-01-02 14:52:07.36321+00');
INSERT INTO rowcast.instances VALUES (1001107326, '{16392}', '{16392}', '{}');
INSERT INTO rowcast.journal OVERRIDING SYSTEM VALUE VALUES (5, '2027-01-02 14:52:07.314888+00', '777', 4, -3709797160907205661, 16392, 'u', 'public', 'orders', '{"id":1}', NULL, '{"id":1,"qty":1}', '{"id":1,"qty":10}', '{qty}', NULL);
INSERT INTO rowcast.journal OVERRIDING SYSTEM VALUE VALUES (7, '2027-01-02 14:52:07.375185+00', '784', 6, -3709797160907205661, 16392, 'u', 'public', 'orders', '{"id":3}', '{"id":2}', '{"id":2,"qty":2}', '{"id":3,"qty":2}', '{id}', NULL);
INSERT INTO rowcast.journal OVERRIDING SYSTEM VALUE VALUES (9, '2027-01-02 14:52:07.381755+00', '786', 8, -3709797160907205661, 16392, 'd', 'public', 'orders', '{"id":1}', NULL, '{"id":1,"qty":10}', NULL, NULL, NULL);
INSERT INTO rowcast.journal OVERRIDING SYSTEM VALUE VALUES (11, '2027-01-02 14:52:07.38361+00', '786', 10, -3709797160907205661, 16392, 'c', 'public', 'orders', '{"id":1}', NULL, NULL, '{"id":1,"qty":11}', NULL, NULL);
INSERT INTO rowcast.journal OVERRIDING SYSTEM VALUE VALUES (13, '2027-01-02 14:52:07.384765+00', '786', 12, -8831023538487645720, 16397, 'c', 'public', 'readings', '{"id":2}', NULL, NULL, '{"id":2}', NULL, NULL);
INSERT INTO rowcast.journal_commits VALUES (0, '0', 0, 0, '2027-01-02 14:52:06.733362+00', '0/0', 0, 0, 0);
INSERT INTO rowcast.journal_commits VALUES (1, '777', 5, 5, '2027-01-02 14:52:07.314888+00', '0/16F4B40', 1798901527346192, 204, 204);
INSERT INTO rowcast.journal_commits VALUES (2, '784', 7, 7, '2027-01-02 14:52:07.375185+00', '0/16F52D8', 1798901527376936, 203, 407);
INSERT INTO rowcast.journal_shapes VALUES (-3709797160907205661, 16392, 'public', 'orders', '[{"name":"id","type":"integer","key":true},{"name":"qty","type":"integer","key":false}]');
INSERT INTO rowcast.journal_shapes VALUES (-8831023538487645720, 16397, 'public', 'readings', '[{"name":"id","type":"integer","key":true}]');
INSERT INTO rowcast.journal_state VALUES (true, 1, '7726223166168455201:16434', 826006375, 1, '785:785:');
INSERT INTO rowcast.journal_tables OVERRIDING SYSTEM VALUE VALUES (1, 'public.orders', 'full', '-6342870998825776211', '16536:762,16537:762,16538:762,16539:762,16540:762,16541:762', 2);
INSERT INTO rowcast.journal_tables OVERRIDING SYSTEM VALUE VALUES (2, 'public.readings', 'full', '1663804573722507086', '16543:763,16545:763,16547:763,16549:763,16550:763,16552:763', 3);
INSERT INTO rowcast.migrations VALUES (1, '2027-01-02 14:52:06.733362+00');
INSERT INTO rowcast.migrations VALUES (2, '2027-01-02 14:52:06.733362+00');
INSERT INTO rowcast.migrations VALUES (3, '2027-01-02 14:52:06.733362+00');
SELECT pg_catalog.setval('rowcast.journal_ids', 13, true);
SELECT pg_catalog.setval('rowcast.journal_table_ids', 2, true);
SELECT pg_catalog.setval('rowcast.spill_polled_until', 1, false);
SELECT pg_catalog.setval('rowcast.spill_read_until', 1798901536177, true);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.readings
    ADD CONSTRAINT readings_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.readings_low
    ADD CONSTRAINT readings_low_pkey PRIMARY KEY (id);
ALTER TABLE ONLY rowcast.applied
    ADD CONSTRAINT applied_pkey PRIMARY KEY (history, subject);
ALTER TABLE ONLY rowcast.consumer_tables
    ADD CONSTRAINT consumer_tables_pkey PRIMARY KEY (consumer, relation);
ALTER TABLE ONLY rowcast.consumers
    ADD CONSTRAINT consumers_pkey PRIMARY KEY (name);
ALTER TABLE ONLY rowcast.instances
    ADD CONSTRAINT instances_pkey PRIMARY KEY (id);
ALTER TABLE ONLY rowcast.journal_commits
    ADD CONSTRAINT journal_commits_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY rowcast.journal_state
    ADD CONSTRAINT journal_state_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY rowcast.journal_tables
    ADD CONSTRAINT journal_tables_pkey PRIMARY KEY (id);
ALTER TABLE ONLY rowcast.journal_tables
    ADD CONSTRAINT journal_tables_relation_key UNIQUE (relation);
ALTER TABLE ONLY rowcast.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
CREATE INDEX journal_txid_idx ON rowcast.journal USING btree (txid);
CREATE INDEX spill_xid_idx ON rowcast.spill USING btree (xid);
ALTER INDEX public.readings_pkey ATTACH PARTITION public.readings_low_pkey;
CREATE TRIGGER rowcast_journal_copy AFTER INSERT OR DELETE OR UPDATE ON public.orders FOR EACH ROW WHEN ((current_setting('rowcast.journal_copy'::text, true) <> ''::text)) EXECUTE FUNCTION rowcast.journal_copy();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rowcast_journal_copy;
CREATE TRIGGER rowcast_journal_copy AFTER INSERT OR DELETE OR UPDATE ON public.readings FOR EACH ROW WHEN ((current_setting('rowcast.journal_copy'::text, true) <> ''::text)) EXECUTE FUNCTION rowcast.journal_copy();

ALTER TABLE public.readings ENABLE ALWAYS TRIGGER rowcast_journal_copy;
CREATE TRIGGER rowcast_journal_copy_truncate AFTER TRUNCATE ON public.orders FOR EACH STATEMENT WHEN ((current_setting('rowcast.journal_copy'::text, true) <> ''::text)) EXECUTE FUNCTION rowcast.journal_copy();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rowcast_journal_copy_truncate;
CREATE TRIGGER rowcast_journal_copy_truncate AFTER TRUNCATE ON public.readings FOR EACH STATEMENT WHEN ((current_setting('rowcast.journal_copy'::text, true) <> ''::text)) EXECUTE FUNCTION rowcast.journal_copy();

ALTER TABLE public.readings ENABLE ALWAYS TRIGGER rowcast_journal_copy_truncate;
CREATE TRIGGER rowcast_journal_delete AFTER DELETE ON public.orders FOR EACH ROW WHEN (rowcast.journal_step('d'::text, old.tableoid, old.ctid, false)) EXECUTE FUNCTION rowcast.journal_record_1();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rowcast_journal_delete;
CREATE TRIGGER rowcast_journal_delete AFTER DELETE ON public.readings FOR EACH ROW WHEN (rowcast.journal_step('d'::text, old.tableoid, old.ctid, false)) EXECUTE FUNCTION rowcast.journal_record_2();

ALTER TABLE public.readings ENABLE ALWAYS TRIGGER rowcast_journal_delete;
CREATE TRIGGER rowcast_journal_insert AFTER INSERT ON public.orders FOR EACH ROW WHEN (rowcast.journal_step('c'::text, new.tableoid, new.ctid, false)) EXECUTE FUNCTION rowcast.journal_record_1();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rowcast_journal_insert;
CREATE TRIGGER rowcast_journal_insert AFTER INSERT ON public.readings FOR EACH ROW WHEN (rowcast.journal_step('c'::text, new.tableoid, new.ctid, false)) EXECUTE FUNCTION rowcast.journal_record_2();

ALTER TABLE public.readings ENABLE ALWAYS TRIGGER rowcast_journal_insert;
CREATE TRIGGER rowcast_journal_truncate AFTER TRUNCATE ON public.orders FOR EACH STATEMENT EXECUTE FUNCTION rowcast.journal_record_1();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rowcast_journal_truncate;
CREATE TRIGGER rowcast_journal_truncate AFTER TRUNCATE ON public.readings FOR EACH STATEMENT EXECUTE FUNCTION rowcast.journal_record_2();

ALTER TABLE public.readings ENABLE ALWAYS TRIGGER rowcast_journal_truncate;
CREATE TRIGGER rowcast_journal_update AFTER UPDATE ON public.orders FOR EACH ROW WHEN (rowcast.journal_step('u'::text, new.tableoid, new.ctid, (age(old.xmin) <= 0))) EXECUTE FUNCTION rowcast.journal_record_1();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rowcast_journal_update;
CREATE TRIGGER rowcast_journal_update AFTER UPDATE ON public.readings FOR EACH ROW WHEN (rowcast.journal_step('u'::text, new.tableoid, new.ctid, false)) EXECUTE FUNCTION rowcast.journal_record_2();

ALTER TABLE public.readings ENABLE ALWAYS TRIGGER rowcast_journal_update;
CREATE TRIGGER rowcast_live_delete AFTER DELETE ON public.orders REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT EXECUTE FUNCTION rowcast.capture_0331e294098e65bf();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rowcast_live_delete;
CREATE TRIGGER rowcast_live_insert AFTER INSERT ON public.orders REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION rowcast.capture_0331e294098e65bf();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rowcast_live_insert;
CREATE TRIGGER rowcast_live_truncate AFTER TRUNCATE ON public.orders FOR EACH STATEMENT EXECUTE FUNCTION rowcast.capture_0331e294098e65bf();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rowcast_live_truncate;
CREATE TRIGGER rowcast_live_update AFTER UPDATE ON public.orders REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT EXECUTE FUNCTION rowcast.capture_0331e294098e65bf();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER rowcast_live_update;
ALTER TABLE ONLY rowcast.consumer_tables
    ADD CONSTRAINT consumer_tables_consumer_fkey FOREIGN KEY (consumer) REFERENCES rowcast.consumers(name) ON DELETE CASCADE;
GRANT USAGE ON SCHEMA rowcast TO PUBLIC;
GRANT SELECT ON TABLE public.orders TO authenticated;
GRANT SELECT ON TABLE rowcast.migrations TO PUBLIC;
