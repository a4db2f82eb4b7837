
CREATE FUNCTION croft.audit(tbl regclass DEFAULT NULL, record boolean DEFAULT false)
RETURNS TABLE (tbl regclass, name text, rule text, on_failure text, ok boolean, failing bigint,
               checked bigint, scope text, sample jsonb, summary text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_audit';
COMMENT ON FUNCTION croft.audit IS 'Judges whole tables by their checks, without raising: one table, or all that the caller owns.';

CREATE FUNCTION croft.try_check(tbl regclass, rule text, filter text DEFAULT NULL)
RETURNS TABLE (tbl regclass, name text, rule text, on_failure text, ok boolean, failing bigint,
               checked bigint, scope text, sample jsonb, summary text)
LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'croft_try_check';
COMMENT ON FUNCTION croft.try_check IS 'Judges any readable relation by a rule, as the caller, without adding it.';

CREATE FUNCTION croft.preview(statement text)
RETURNS TABLE (tbl regclass, name text, rule text, on_failure text, ok boolean, failing bigint,
               checked bigint, scope text, sample jsonb, summary text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_preview';
COMMENT ON FUNCTION croft.preview IS 'Runs one write, judges its checks, and rolls it back.';

CREATE FUNCTION croft.lint(tbl regclass, rules text[])
RETURNS TABLE (rule text, valid boolean, problem text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_lint';
COMMENT ON FUNCTION croft.lint IS 'Says which rules are valid for a table, without reading its rows.';

CREATE FUNCTION croft.failing_rows(tbl anyelement, name text) RETURNS SETOF anyelement
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_failing_rows';
COMMENT ON FUNCTION croft.failing_rows IS 'All rows that fail a check. Name the table like NULL::orders.';

CREATE FUNCTION croft.explain(tbl regclass, name text DEFAULT NULL)
RETURNS TABLE (name text, written regclass, event text, reads text, waits_for text, advice text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_explain';
COMMENT ON FUNCTION croft.explain IS 'Says what each kind of write reads and waits for under a table''s checks, and which index is missing.';

CREATE FUNCTION croft.suggest(tbl regclass) RETURNS TABLE (rule text, evidence text)
LANGUAGE c ROWS 20 AS 'MODULE_PATHNAME', 'croft_suggest';
COMMENT ON FUNCTION croft.suggest IS 'Rules that the table''s data meets today, and that nothing enforces yet.';

CREATE FUNCTION croft.help(topic text DEFAULT NULL) RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'croft_help';
COMMENT ON FUNCTION croft.help IS 'The manual: a page, a section, or the list of both.';

CREATE TABLE croft.failure_log (
    id bigint CONSTRAINT failure_log_pkey PRIMARY KEY,
    at timestamptz NOT NULL,
    tbl oid,
    table_name text,
    owner oid,
    name text,
    rule text,
    severity text NOT NULL,
    failing bigint,
    checked bigint,
    summary text,
    sample jsonb,
    role text,
    application_name text,
    xid xid8
);
COMMENT ON TABLE croft.failure_log IS 'Internal: the recorded failures. Read croft.failures instead.';
COMMENT ON INDEX croft.failure_log_pkey IS 'Orders the records, so that the oldest go first.';

CREATE TRIGGER keep_local BEFORE INSERT OR UPDATE OR DELETE ON croft.failure_log
FOR EACH ROW EXECUTE FUNCTION croft.keep_local();
ALTER TABLE croft.failure_log ENABLE REPLICA TRIGGER keep_local;
COMMENT ON TRIGGER keep_local ON croft.failure_log IS 'Another server''s OIDs mean nothing here.';

-- A table that is gone, or was never committed, still belongs to the owner that it had.
CREATE VIEW croft.failures WITH (security_barrier) AS (
SELECT f.at,
       f.tbl::regclass AS tbl,
       f.name,
       f.rule,
       f.severity,
       f.failing,
       f.checked,
       CASE WHEN f.summary IS NULL
            THEN f.failing || CASE f.failing WHEN 1 THEN ' record has' ELSE ' records have' END || ' been dropped'
            -- The error that a rule raised can quote a row's value.
            WHEN f.failing IS NULL AND NOT seen.as_owner THEN f.rule || ' could not run'
            ELSE f.summary END AS summary,
       CASE WHEN seen.as_owner THEN f.sample END AS sample,
       f.role,
       f.application_name,
       f.table_name,
       f.xid
FROM croft.failure_log f
LEFT JOIN pg_class c ON c.oid = f.tbl
CROSS JOIN LATERAL (SELECT pg_has_role(coalesce(c.relowner, f.owner), 'USAGE')) AS seen (as_owner)
WHERE seen.as_owner OR f.severity = 'dropped' OR pg_has_role('pg_monitor', 'USAGE')
ORDER BY f.id)
UNION ALL
SELECT at, tbl::regclass, name, rule, severity, failing, checked, summary, sample, role, application_name, table_name, xid
FROM croft.workers_failures();
COMMENT ON VIEW croft.failures IS 'Recent warnings, quarantines and rejected writes, rolled-back ones included.';
