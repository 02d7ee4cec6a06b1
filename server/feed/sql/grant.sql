-- What a role that owns nothing needs to keep the journal and to read it as a feed.
GRANT ALL ON rowcast.journal, rowcast.journal_ids, rowcast.journal_steps, rowcast.journal_shapes,
    rowcast.journal_commits, rowcast.journal_state, rowcast.journal_tables, rowcast.consumers,
    rowcast.consumer_tables
