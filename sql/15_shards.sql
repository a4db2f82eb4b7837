
-- Dumps name it, so it keeps its name in every release.
CREATE FUNCTION croft.mark_watched() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_check_definition';
COMMENT ON FUNCTION croft.mark_watched IS 'Internal: does nothing; its trigger tells shards which tables'' checks read them.';

CREATE FUNCTION croft.this_shard_support(internal) RETURNS internal
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'croft_this_shard_support';
COMMENT ON FUNCTION croft.this_shard_support IS 'Internal: has the planner answer for croft.this_shard.';

CREATE FUNCTION croft.this_shard() RETURNS oid
LANGUAGE c STABLE SUPPORT croft.this_shard_support AS 'MODULE_PATHNAME', 'croft_this_shard';
COMMENT ON FUNCTION croft.this_shard IS 'Internal: the shard that the query reads.';

-- STABLE, so that a WHERE clause calls it once, before any row is read.
CREATE FUNCTION croft.visit_shard(shard oid, errand text) RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'croft_visit_shard';
COMMENT ON FUNCTION croft.visit_shard IS 'Internal: does one shard''s part of a call on the coordinator.';

CREATE FUNCTION croft.is_first_row(tableoid oid) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_is_first_row';
COMMENT ON FUNCTION croft.is_first_row IS 'Internal: true for the first row that a query reads, and NULL for the others.';

CREATE FUNCTION croft.workers_failures()
RETURNS TABLE (at timestamptz, tbl oid, name text, rule text, severity text, failing bigint, checked bigint,
               summary text, sample jsonb, role text, application_name text, table_name text, xid xid8)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_workers_failures';
COMMENT ON FUNCTION croft.workers_failures IS 'Internal: the part of croft.failures that is on Citus workers.';
