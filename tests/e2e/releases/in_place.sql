-- Makes a restored dump look like the database that it was taken from. Without this Rowcast would
-- rightly report a restore, since the cluster, oids and files that it remembers are all new.
UPDATE rowcast.journal_state
SET origin = concat((pg_control_system()).system_identifier, ':', 'rowcast.journal'::regclass::oid);
UPDATE rowcast.journal SET relation = table_name::regclass;
UPDATE rowcast.journal_shapes SET relation = table_name::regclass;
UPDATE rowcast.journal_tables SET triggers = rowcast.journal_triggers(relation);
UPDATE rowcast.consumer_tables
SET relation = name::regclass, partitions = rowcast.feed_partitions(name::regclass);
