\echo Use "ALTER EXTENSION croft_checks UPDATE" to load this file. \quit

ALTER TABLE croft.catalog ADD ignores_inserts oid[] NOT NULL DEFAULT '{}';
COMMENT ON COLUMN croft.catalog.ignores_inserts IS 'Those that it watches, and whose new rows cannot break it.';
COMMENT ON COLUMN croft.catalog.needs IS 'The objects it cannot do without, as pg_identify_object names them, less the quotes around plain words.';

CREATE FUNCTION croft.add_assertion(
    name text,
    condition text,
    on_failure text DEFAULT 'abort',
    deferred boolean DEFAULT true,
    not_valid boolean DEFAULT false,
    message text DEFAULT NULL,
    tbl regclass DEFAULT NULL
) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_add_assertion';
COMMENT ON FUNCTION croft.add_assertion IS 'Adds a condition over any tables that no commit may make false, and returns its name.';

CREATE FUNCTION croft.drop_assertion(name text, if_exists boolean DEFAULT false, tbl regclass DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_drop_assertion';
COMMENT ON FUNCTION croft.drop_assertion IS 'Drops the assertion with this name, looking along the search_path.';

CREATE FUNCTION croft.alter_check(tbl regclass, name text, changes jsonb) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_alter_check';
COMMENT ON FUNCTION croft.alter_check IS 'Changes the listed options of a check, keeps the others, and returns its name.';

CREATE FUNCTION croft.plan(tbl regclass, spec jsonb, prune boolean DEFAULT true)
RETURNS TABLE (name text, rule text, action text, changes jsonb, scans boolean, lock text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_plan';
COMMENT ON FUNCTION croft.plan IS 'Says what croft.apply would do with a spec, and does none of it.';
GRANT EXECUTE ON FUNCTION croft.plan TO PUBLIC;

COMMENT ON FUNCTION croft.import IS 'Makes a table''s checks those of a croft, dbt or odcs YAML file, and lists what it skipped.';

CREATE FUNCTION croft.explain(tbl regclass, name text DEFAULT NULL)
RETURNS TABLE (name text, written regclass, event text, reads text, waits_for text, advice text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_explain';
COMMENT ON FUNCTION croft.explain IS 'Says what each kind of write reads and waits for under a table''s checks, and which index is missing.';

ALTER TABLE croft.catalog ADD totals oid[] NOT NULL DEFAULT '{}';
COMMENT ON COLUMN croft.catalog.totals IS 'The tables of whose rows it keeps totals.';

-- Unlogged, so that it is gone whenever the rows of an unlogged table are. The library knows its
-- columns by position.
CREATE UNLOGGED TABLE croft.totals (
    tbl oid NOT NULL,
    site bigint NOT NULL,
    hash integer NOT NULL,
    name text NOT NULL,
    stamp bigint,
    key bytea NOT NULL,
    sums numeric[] NOT NULL
) USING heap WITH (fillfactor = 50);
-- With no policy, this keeps out pg_read_all_data and pg_write_all_data too.
ALTER TABLE croft.totals ENABLE ROW LEVEL SECURITY;
CREATE INDEX totals_group ON croft.totals (tbl, site, hash);
COMMENT ON TABLE croft.totals IS 'Internal: running sums of large groups, which are made again when they are missing.';
COMMENT ON INDEX croft.totals_group IS 'Finds a group''s sums.';

CREATE FUNCTION croft.void_totals() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_void_totals';
COMMENT ON FUNCTION croft.void_totals IS 'Internal: notes that a row was written in replica mode.';

-- Default privileges could let a role write to the new tables, or read others' data in them.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT DISTINCT c.oid::pg_catalog.regclass AS tbl, a.grantee
        FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
        WHERE c.relnamespace = 'croft'::pg_catalog.regnamespace AND a.grantee <> c.relowner
          AND c.relname IN ('totals')
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON %s FROM %s', granted.tbl,
            CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::pg_catalog.regrole::text END);
    END LOOP;
END
$$;

GRANT EXECUTE ON FUNCTION croft.void_totals, croft.add_assertion, croft.drop_assertion, croft.explain TO PUBLIC;
GRANT EXECUTE ON FUNCTION croft.alter_check TO PUBLIC;

ALTER FUNCTION croft.add_check RENAME TO earlier_add_check;
CREATE FUNCTION croft.add_check(
    tbl regclass,
    rule text,
    on_failure text DEFAULT 'abort',
    name text DEFAULT NULL,
    filter text DEFAULT NULL,
    deferred boolean DEFAULT NULL,
    not_valid boolean DEFAULT false,
    message text DEFAULT NULL,
    guard boolean DEFAULT false,
    as_load boolean DEFAULT false,
    tolerance bigint DEFAULT NULL,
    tolerance_rate numeric DEFAULT NULL,
    min_batch bigint DEFAULT NULL,
    for_role regrole DEFAULT NULL,
    allow_existing boolean DEFAULT false,
    events text DEFAULT NULL,
    quarantine_updates boolean DEFAULT false
) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_add_check';
COMMENT ON FUNCTION croft.add_check IS 'Adds a check to a table, or edits it, and returns its name.';

ALTER FUNCTION croft.replay RENAME TO earlier_replay;
CREATE FUNCTION croft.replay(tbl regclass, filter text DEFAULT NULL, upsert boolean DEFAULT false)
RETURNS TABLE (replayed bigint, remaining bigint)
LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'croft_replay';
COMMENT ON FUNCTION croft.replay IS 'Inserts quarantined rows again; those that still fail stay in quarantine.';

ALTER FUNCTION croft.audit RENAME TO earlier_audit;
CREATE FUNCTION croft.audit(tbl regclass DEFAULT NULL, record boolean DEFAULT false)
RETURNS TABLE (tbl regclass, name text, rule text, on_failure text, ok boolean, failing bigint,
               checked bigint, scope text, sample jsonb, summary text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_audit';
COMMENT ON FUNCTION croft.audit IS 'Judges whole tables by their checks, without raising: one table, or all that the caller owns.';

-- Whoever could call the earlier ones can call these, and nobody else.
GRANT EXECUTE ON FUNCTION croft.add_check, croft.replay, croft.audit TO PUBLIC;
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT f.name, pg_catalog.bool_or(p.proname <> f.name) AS could,
               pg_catalog.bool_or(p.proname <> f.name AND a.is_grantable) AS could_grant,
               CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::pg_catalog.regrole::text END AS grantee
        FROM (VALUES ('add_check'), ('replay'), ('audit')) f (name), pg_catalog.pg_proc p,
             pg_catalog.aclexplode(coalesce(p.proacl, pg_catalog.acldefault('f', p.proowner))) a
        WHERE p.pronamespace = 'croft'::pg_catalog.regnamespace AND a.grantee <> p.proowner
          AND p.proname IN (f.name, 'earlier_' || f.name)
        GROUP BY f.name, a.grantee
    LOOP
        EXECUTE pg_catalog.format(CASE WHEN granted.could THEN 'GRANT EXECUTE ON FUNCTION croft.%I TO %s %s'
                                       ELSE 'REVOKE ALL ON FUNCTION croft.%I FROM %s' END,
            granted.name, granted.grantee, CASE WHEN granted.could_grant THEN 'WITH GRANT OPTION' END);
    END LOOP;
END
$$;
DROP FUNCTION croft.earlier_add_check, croft.earlier_replay, croft.earlier_audit;

CREATE OR REPLACE VIEW croft.checks AS
SELECT c.tbl::regclass AS tbl,
       c.name,
       c.definition ->> 'rule' AS rule,
       c.definition #>> '{options,on_failure}' AS on_failure,
       c.definition ->> 'filter' AS filter,
       (c.definition #>> '{options,deferred}')::boolean AS deferred,
       (c.definition ->> 'validated')::boolean AS validated,
       s.enforced,
       s.problem,
       c.definition ? 'key' AS key,
       (c.definition -> 'options') ? 'guard' AS guard,
       c.definition #>> '{options,message}' AS message,
       (c.definition #>> '{options,tolerance}')::bigint AS tolerance,
       (c.definition #>> '{options,tolerance_rate}')::numeric AS tolerance_rate,
       (c.definition #>> '{options,min_batch}')::bigint AS min_batch,
       c.for_role::regrole AS for_role,
       (SELECT q.oid::regclass FROM pg_class q
        WHERE q.oid = ANY (c.relations) AND q.relname = c.definition #>> '{quarantine,name}'
        LIMIT 1) AS quarantine,
       (c.definition ->> 'position')::integer AS position,
       (c.definition -> 'options') ? 'allow_existing' AS allow_existing,
       c.definition #>> '{options,events}' AS events,
       (c.definition -> 'options') ? 'quarantine_updates' AS quarantine_updates
FROM (SELECT tbl, name, definition, reads, watches, relations, needs, names_objects, for_role
      FROM croft.catalog ORDER BY tbl, (definition ->> 'position')::integer) c
CROSS JOIN LATERAL croft.check_status(c.tbl, c.name) s;

CREATE TABLE croft.pinned (
    schema name NOT NULL,
    name name NOT NULL,
    owner oid NOT NULL,
    owner_name name NOT NULL,
    tbl oid,
    formers oid[] NOT NULL DEFAULT '{}',
    checks jsonb NOT NULL DEFAULT '[]',
    series jsonb NOT NULL DEFAULT '{}',
    quarantine oid,
    CONSTRAINT pinned_pkey PRIMARY KEY (name, schema, owner)
);
CREATE INDEX pinned_tbl ON croft.pinned (tbl);
COMMENT ON TABLE croft.pinned IS 'Internal: the pins, and the checks of those that have no table. Read croft.pins instead.';
COMMENT ON INDEX croft.pinned_pkey IS 'Finds the pins of a name.';
COMMENT ON INDEX croft.pinned_tbl IS 'Finds a table''s pin.';
-- The others come back with their tables' triggers.
SELECT pg_catalog.pg_extension_config_dump('croft.pinned',
    'WHERE tbl IS NULL AND owner IN (SELECT oid FROM pg_catalog.pg_roles)');

CREATE TRIGGER keep_local BEFORE INSERT OR UPDATE OR DELETE ON croft.pinned
FOR EACH ROW EXECUTE FUNCTION croft.keep_local();
ALTER TABLE croft.pinned ENABLE REPLICA TRIGGER keep_local;
COMMENT ON TRIGGER keep_local ON croft.pinned IS 'Another server''s OIDs mean nothing here.';

CREATE FUNCTION croft.restore_pin() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NEW.tbl IS NOT NULL AND (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        RETURN NEW;
    END IF;
    IF NEW.tbl IS NOT NULL OR NEW.owner_name IS NULL THEN
        RAISE EXCEPTION 'must be owner of pin %', NEW.name USING ERRCODE = 'insufficient_privilege';
    END IF;
    -- The restoring role keeps what it cannot give to the owner, as it does a table.
    SELECT oid, rolname INTO NEW.owner, NEW.owner_name FROM pg_roles
    WHERE rolname IN (NEW.owner_name, current_user) AND pg_has_role(oid, 'USAGE') ORDER BY rolname = current_user;
    IF EXISTS (SELECT FROM croft.pinned WHERE (name, schema, owner) = (NEW.name, NEW.schema, NEW.owner)) THEN
        RETURN NULL;
    END IF;
    NEW.formers := '{}';
    NEW.series := '{}';
    NEW.quarantine := NULL;
    RETURN NEW;
END
$$;
COMMENT ON FUNCTION croft.restore_pin IS 'Internal: restores a pin, only ever for a role that the caller acts as.';

CREATE TRIGGER restore_pin BEFORE INSERT ON croft.pinned FOR EACH ROW EXECUTE FUNCTION croft.restore_pin();
ALTER TABLE croft.pinned ENABLE ALWAYS TRIGGER restore_pin;
COMMENT ON TRIGGER restore_pin ON croft.pinned IS 'A dump''s OIDs mean nothing here.';

-- Dumps name it, so it keeps its name in every release.
CREATE FUNCTION croft.mark_pinned() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_check_definition';
COMMENT ON FUNCTION croft.mark_pinned IS 'Internal: does nothing; its trigger says that the table is pinned.';

CREATE FUNCTION croft.pin(tbl regclass) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_pin';
COMMENT ON FUNCTION croft.pin IS 'Ties a table''s checks to its name, so that a table which replaces it gets them.';

CREATE FUNCTION croft.unpin(name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_unpin';
COMMENT ON FUNCTION croft.unpin IS 'Removes a pin. A table that has the name keeps its checks.';

CREATE FUNCTION croft.pin_spec(tbl oid, checks jsonb) RETURNS jsonb
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'croft_pin_spec';
COMMENT ON FUNCTION croft.pin_spec IS 'Internal: the spec column of croft.pins.';

CREATE VIEW croft.pins AS
SELECT format('%I.%I', p.schema, p.name) COLLATE "default" AS name,
       r.oid::regrole AS owner,
       p.tbl::regclass AS tbl,
       croft.pin_spec(p.tbl, p.checks) AS spec
FROM croft.pinned p
LEFT JOIN pg_class c ON c.oid = p.tbl
JOIN pg_roles r ON r.oid = coalesce(c.relowner, p.owner);
COMMENT ON VIEW croft.pins IS 'The names whose checks outlive their tables.';

-- The library knows its columns by position. It has no unique index, at which loaders could wait.
CREATE TABLE croft.baselines (
    tbl oid NOT NULL,
    name text COLLATE "C" NOT NULL,
    seq bigint NOT NULL,
    level numeric NOT NULL,
    pin_schema name,
    pin_name name,
    pin_owner oid
) USING heap;
-- With no policy, this keeps out pg_read_all_data and pg_write_all_data too.
ALTER TABLE croft.baselines ENABLE ROW LEVEL SECURITY, REPLICA IDENTITY FULL;
CREATE INDEX baselines_check ON croft.baselines (tbl, name);
COMMENT ON TABLE croft.baselines IS 'Internal: the aggregates of the last batches that passed each drift check.';
COMMENT ON COLUMN croft.baselines.tbl IS '0 while a vacant pin keeps the row.';
COMMENT ON INDEX croft.baselines_check IS 'Finds a check''s baseline.';

CREATE TRIGGER keep_local BEFORE INSERT OR UPDATE OR DELETE ON croft.baselines
FOR EACH ROW EXECUTE FUNCTION croft.keep_local();
ALTER TABLE croft.baselines ENABLE REPLICA TRIGGER keep_local;
COMMENT ON TRIGGER keep_local ON croft.baselines IS 'Another server''s OIDs mean nothing here.';

CREATE FUNCTION croft.reset_baseline(tbl regclass, name text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_reset_baseline';
COMMENT ON FUNCTION croft.reset_baseline IS 'Empties the baseline of one drift check, or of all of the table''s, to accept a new level.';

-- pg_dump fails on a table that its role cannot read, or that has row security. So it is given an
-- empty one, whose condition adds the baselines that this role may see.
CREATE TABLE croft.baseline_dump (schema_name text, table_name text, pin_owner text, check_name text, levels numeric[]);
ALTER TABLE croft.baseline_dump REPLICA IDENTITY FULL;
COMMENT ON TABLE croft.baseline_dump IS 'Internal: always empty; baselines pass through it to and from dumps.';

CREATE FUNCTION croft.dump_baselines()
RETURNS TABLE (schema_name text, table_name text, pin_owner text, check_name text, levels numeric[])
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_dump_baselines';
COMMENT ON FUNCTION croft.dump_baselines IS 'Internal: the baselines that the caller may see.';
SELECT pg_catalog.pg_extension_config_dump('croft.baseline_dump',
    'WHERE false UNION ALL SELECT * FROM croft.dump_baselines()');

CREATE FUNCTION croft.restore_baseline(schema_name text, table_name text, check_name text, levels text DEFAULT NULL,
                                       pin_owner text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_restore_baseline';
COMMENT ON FUNCTION croft.restore_baseline IS 'Internal: lets a role restore its own baselines, and no others.';

CREATE FUNCTION croft.route_baseline() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM croft.restore_baseline(NEW.schema_name, NEW.table_name, NEW.check_name, NEW.levels::text, NEW.pin_owner);
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION croft.route_baseline IS 'Internal: restores a row of a dump in place of inserting it.';

CREATE TRIGGER route_baseline BEFORE INSERT ON croft.baseline_dump FOR EACH ROW EXECUTE FUNCTION croft.route_baseline();
ALTER TABLE croft.baseline_dump ENABLE ALWAYS TRIGGER route_baseline;
COMMENT ON TRIGGER route_baseline ON croft.baseline_dump IS 'Keeps the table empty.';

ALTER TABLE croft.catalog
    ADD series uuid NOT NULL DEFAULT gen_random_uuid(),
    ADD added timestamptz NOT NULL DEFAULT clock_timestamp(),
    ADD stats_reset timestamptz;
COMMENT ON COLUMN croft.catalog.series IS 'What its history and its counters are filed under.';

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
GRANT EXECUTE ON FUNCTION croft.mark_watched, croft.this_shard_support, croft.this_shard, croft.visit_shard,
                          croft.is_first_row, croft.workers_failures TO PUBLIC;

ALTER TABLE croft.failure_log ADD xid xid8;
CREATE OR REPLACE VIEW croft.failures WITH (security_barrier) AS (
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

-- Default privileges could let a role write to our tables, or read others' samples.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT DISTINCT c.oid::pg_catalog.regclass AS tbl, a.grantee
        FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
        WHERE c.relnamespace = 'croft'::pg_catalog.regnamespace AND a.grantee <> c.relowner
          AND c.relname IN ('pinned', 'pins', 'baselines', 'baseline_dump', 'history_log', 'counters', 'history',
                            'stats')
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON %s FROM %s', granted.tbl,
            CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::pg_catalog.regrole::text END);
    END LOOP;
END
$$;

-- Any role may run pg_dump and restore what it gives. A trigger vets each inserted row.
GRANT SELECT ON croft.pinned, croft.pins TO PUBLIC;
GRANT INSERT ON croft.pinned TO PUBLIC;
GRANT SELECT, INSERT ON croft.baseline_dump TO PUBLIC;
GRANT EXECUTE ON FUNCTION croft.reset_baseline, croft.dump_baselines, croft.restore_baseline, croft.route_baseline
TO PUBLIC;

GRANT EXECUTE ON FUNCTION croft.restore_pin, croft.mark_pinned, croft.pin, croft.unpin, croft.pin_spec TO PUBLIC;

GRANT SELECT ON croft.history, croft.stats TO PUBLIC;
GRANT EXECUTE ON FUNCTION croft.reset_stats TO PUBLIC;

-- Converts the stored checks to format 2. Keep this last: the library expects the finished schema.
CREATE FUNCTION croft.upgrade_definitions() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_upgrade_definitions';
SELECT croft.upgrade_definitions();
DROP FUNCTION croft.upgrade_definitions();
