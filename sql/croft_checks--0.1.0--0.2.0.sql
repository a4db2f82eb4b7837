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

-- Converts the stored checks to format 2. Keep this last: the library expects the finished schema.
CREATE FUNCTION croft.upgrade_definitions() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_upgrade_definitions';
SELECT croft.upgrade_definitions();
DROP FUNCTION croft.upgrade_definitions();
