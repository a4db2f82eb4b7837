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

GRANT EXECUTE ON FUNCTION croft.add_assertion, croft.drop_assertion, croft.explain TO PUBLIC;

-- Converts the stored checks to format 2. Keep this last: the library expects the finished schema.
CREATE FUNCTION croft.upgrade_definitions() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_upgrade_definitions';
SELECT croft.upgrade_definitions();
DROP FUNCTION croft.upgrade_definitions();
