-- Where the batch after transaction $1 ends, at $2 at the latest. No row if $1 is no longer kept.
-- Its events wait in memory until it has been read, so it is small.
SELECT last.seq FROM rowcast.journal_commits first,
LATERAL (SELECT seq FROM rowcast.journal_commits
         WHERE seq > $1 AND seq <= least($2, $1::bigint + 20000)
           AND total_bytes - bytes < first.total_bytes + 8 * 1024 * 1024
         ORDER BY seq DESC LIMIT 1) last
WHERE first.seq = $1
