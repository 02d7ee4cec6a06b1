select ev_class as view, ev_action::text as tree
from pg_rewrite
where ev_type = '1' and ev_class in (select oid from relations where relkind in ('v', 'm'))
