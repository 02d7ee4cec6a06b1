select c.oid
from _timescaledb_catalog.hypertable h
join relations c on c.nspname = h.schema_name and c.relname = h.table_name
