-- Raises an error, and so keeps the COMMIT behind it from running, unless the write has surely gone
-- as it should. $1 says that it demands counts. The server then decides.
select (case when $1 and pg_catalog.current_setting('rowcast.counts_fit', true)
                         operator(pg_catalog.=) 'true' is not true
               or pg_catalog.concat(pg_catalog.current_setting('response.status', true),
                                    pg_catalog.current_setting('response.headers', true))
                  operator(pg_catalog.<>) ''
             then 'Rowcast will check this write before it commits' end)::int4
