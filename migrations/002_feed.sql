-- The journal, the feed's consumers, and what `rowcast apply` remembers. Only tables live here:
-- each start brings the functions in server/feed/sql/install up to date.

CREATE TABLE rowcast.journal (
    id bigint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME rowcast.journal_ids),
    at timestamptz NOT NULL,
    txid xid8 NOT NULL,
    place bigint NOT NULL, -- a transaction made its changes in the order (place, id)
    shape bigint NOT NULL, -- in journal_shapes
    relation oid NOT NULL,
    op "char" NOT NULL,    -- c, u, d or t
    schema_name text NOT NULL,
    table_name text NOT NULL,
    key json,
    old_key json,          -- of an update that changed the key
    before json,
    after json,
    changed text[],
    step text              -- in journal_steps
) WITH (vacuum_truncate = false); -- truncating would lock writers out
CREATE INDEX ON rowcast.journal (txid);

-- The true places of nested changes, until their transaction is numbered.
CREATE TABLE rowcast.journal_steps (
    txid xid8 NOT NULL,
    step text NOT NULL,
    place bigint NOT NULL
) WITH (vacuum_truncate = false);

-- A table's name and columns at some time. Not unique, so that writers never wait for each other.
CREATE TABLE rowcast.journal_shapes (
    id bigint NOT NULL,
    relation oid NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    columns text NOT NULL
);

-- Committed transactions, numbered without holes. The first row's changes are no longer stored.
CREATE TABLE rowcast.journal_commits (
    seq bigint PRIMARY KEY,
    txid xid8 NOT NULL,
    first_id bigint NOT NULL,
    last_id bigint NOT NULL,
    at timestamptz NOT NULL,
    lsn pg_lsn NOT NULL,
    stamp bigint NOT NULL, -- when it was numbered, in microseconds: a restore reuses `seq`
    bytes bigint NOT NULL,
    total_bytes bigint NOT NULL
);
INSERT INTO rowcast.journal_commits VALUES (0, '0', 0, 0, now(), '0/0', 0, 0, 0);

CREATE TABLE rowcast.journal_state (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    format integer NOT NULL,
    origin text,            -- the cluster and table to which transaction ids belong
    history bigint,         -- drawn anew when the origin changes; part of every position
    history_from_id bigint, -- earlier changes belong to an earlier history
    numbered pg_snapshot    -- what it sees is in journal_commits
);
INSERT INTO rowcast.journal_state (format) VALUES (1);

CREATE TABLE rowcast.journal_tables (
    id integer GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME rowcast.journal_table_ids) PRIMARY KEY,
    relation regclass NOT NULL UNIQUE,
    mode text NOT NULL,
    definition text, -- a digest of its trigger function
    triggers text,   -- its triggers as they were left
    since bigint     -- moves whenever they had to be installed
);

CREATE TABLE rowcast.consumers (
    name text PRIMARY KEY,
    source text NOT NULL CHECK (source IN ('journal', 'wal')),
    slot name,       -- and the publication of the same name
    holder bigint NOT NULL, -- the process that may move it
    position text,   -- of its last event; NULL until it is set up
    passed bigint,   -- the `seq` or LSN up to which the source holds nothing more for it
    last_chunk text, -- the position of its latest snapshot chunk
    stored_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE rowcast.consumer_tables (
    consumer text REFERENCES rowcast.consumers ON DELETE CASCADE,
    relation oid,
    name text NOT NULL,
    capture text,      -- stays the same for as long as every change is captured
    partitions text[], -- their files, which change without an event
    snapshot_due boolean NOT NULL,
    snapshot_after text, -- the last key of the latest chunk
    PRIMARY KEY (consumer, relation)
);

CREATE TABLE rowcast.applied (
    history bigint,
    subject text, -- a table, or "feed NAME"
    position text,
    columns text, -- of the table's latest schema event
    PRIMARY KEY (history, subject)
) WITH (fillfactor = 20);

CALL rowcast.make_private(
    'rowcast.journal', 'rowcast.journal_ids', 'rowcast.journal_steps', 'rowcast.journal_shapes',
    'rowcast.journal_commits', 'rowcast.journal_state', 'rowcast.journal_tables',
    'rowcast.journal_table_ids', 'rowcast.consumers', 'rowcast.consumer_tables', 'rowcast.applied');
