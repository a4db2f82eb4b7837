-- Only the background worker writes these two. Their rows are filed under croft.catalog.series.
CREATE TABLE croft.history_log (
    id bigint CONSTRAINT history_log_pkey PRIMARY KEY,
    series uuid NOT NULL,
    at timestamptz NOT NULL,
    source text NOT NULL,
    ok boolean NOT NULL,
    failing bigint,
    checked bigint,
    observed jsonb,
    xid xid8
);
COMMENT ON TABLE croft.history_log IS 'Internal: the recorded batches and audits. Read croft.history instead.';
COMMENT ON INDEX croft.history_log_pkey IS 'Orders the records, so that the oldest go first.';

CREATE TABLE croft.counters (
    series uuid CONSTRAINT counters_pkey PRIMARY KEY,
    stats_reset timestamptz,
    calls bigint NOT NULL,
    rows bigint NOT NULL,
    skipped bigint NOT NULL,
    failures bigint NOT NULL,
    total_ms double precision NOT NULL,
    wait_ms double precision NOT NULL,
    last_failure timestamptz
) WITH (fillfactor = 50);
COMMENT ON TABLE croft.counters IS 'Internal: the work of each check. Read croft.stats instead.';
COMMENT ON INDEX croft.counters_pkey IS 'Finds a check''s counters.';

CREATE TRIGGER keep_local BEFORE INSERT OR UPDATE OR DELETE ON croft.history_log
FOR EACH ROW EXECUTE FUNCTION croft.keep_local();
ALTER TABLE croft.history_log ENABLE REPLICA TRIGGER keep_local;
COMMENT ON TRIGGER keep_local ON croft.history_log IS 'Another server''s checks mean nothing here.';

CREATE TRIGGER keep_local BEFORE INSERT OR UPDATE OR DELETE ON croft.counters
FOR EACH ROW EXECUTE FUNCTION croft.keep_local();
ALTER TABLE croft.counters ENABLE REPLICA TRIGGER keep_local;
COMMENT ON TRIGGER keep_local ON croft.counters IS 'Another server''s checks mean nothing here.';

CREATE VIEW croft.history WITH (security_barrier) AS
SELECT h.at, c.tbl::regclass AS tbl, c.name, h.source, h.ok, h.failing, h.checked,
       CASE WHEN pg_has_role(t.relowner, 'USAGE') THEN h.observed END AS observed,
       h.xid
FROM croft.history_log h
JOIN croft.catalog c ON c.series = h.series
JOIN pg_class t ON t.oid = c.tbl
WHERE pg_has_role(t.relowner, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE')
ORDER BY h.id;
COMMENT ON VIEW croft.history IS 'Recent batches and recorded audits, passed or not, with their observed values.';

CREATE VIEW croft.stats WITH (security_barrier) AS
SELECT c.tbl::regclass AS tbl,
       c.name,
       coalesce(k.calls, 0) AS calls,
       coalesce(k.rows, 0) AS rows,
       coalesce(k.skipped, 0) AS skipped,
       coalesce(k.failures, 0) AS failures,
       coalesce(k.total_ms, 0) AS total_ms,
       coalesce(k.wait_ms, 0) AS wait_ms,
       k.last_failure,
       coalesce(c.stats_reset, c.added) AS stats_reset
FROM croft.catalog c
JOIN pg_class t ON t.oid = c.tbl
LEFT JOIN croft.counters k ON k.series = c.series AND k.stats_reset IS NOT DISTINCT FROM c.stats_reset
WHERE pg_has_role(t.relowner, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW croft.stats IS 'The work of each check, in all connections.';

CREATE FUNCTION croft.reset_stats(tbl regclass DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_reset_stats';
COMMENT ON FUNCTION croft.reset_stats IS 'Clears croft.stats for one table, or for all that the caller owns.';
