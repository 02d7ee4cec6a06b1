-- The changes of the transactions after one number and up to another, to some tables. They are
-- counted before they are filtered, so that a position means the same to every consumer.
SELECT c.seq, c.stamp, c.txid, c.lsn, (date_part('epoch', c.at) * 1000)::bigint,
       j.n, j.relation, j.shape, j.op, j.partition, j.key, j.old_key, j.before, j.after,
       j.before_text, j.after_text
FROM rowcast.journal_commits c,
LATERAL (SELECT row_number() OVER (ORDER BY place, id) AS n, * FROM rowcast.journal
         WHERE txid = c.txid AND id BETWEEN c.first_id AND c.last_id) j
WHERE c.seq > %s AND c.seq <= %s AND j.relation = ANY ('%s')
ORDER BY c.seq, j.n
