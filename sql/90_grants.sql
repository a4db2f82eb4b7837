
-- Default privileges could let a role write to our tables, or read others' samples.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT DISTINCT c.oid::pg_catalog.regclass AS tbl, a.grantee
        FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
        WHERE c.relnamespace = 'croft'::pg_catalog.regnamespace AND a.grantee <> c.relowner
          AND c.relname IN ('catalog', 'commit_queue', 'failure_log', 'totals', 'checks', 'dependencies', 'failures',
                            'pinned', 'pins', 'baselines', 'baseline_dump', 'history_log', 'counters', 'history',
                            'stats')
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON %s FROM %s', granted.tbl,
            CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::pg_catalog.regrole::text END);
    END LOOP;
END
$$;

-- The catalog's definitions are public in pg_trigger too.
GRANT SELECT ON croft.catalog, croft.commit_queue, croft.checks, croft.dependencies, croft.failures TO PUBLIC;
GRANT SELECT ON croft.history, croft.stats TO PUBLIC;

-- Any role may run pg_dump and restore what it gives. A trigger vets each inserted row.
GRANT SELECT ON croft.pinned, croft.pins TO PUBLIC;
GRANT INSERT ON croft.pinned TO PUBLIC;
GRANT SELECT, INSERT ON croft.baseline_dump TO PUBLIC;

-- Each function checks its caller itself. The grant holds even where default privileges take
-- EXECUTE away from PUBLIC.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA croft TO PUBLIC;
