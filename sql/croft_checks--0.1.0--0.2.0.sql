\echo Use "ALTER EXTENSION croft_checks UPDATE" to load this file. \quit

ALTER TABLE croft.catalog ADD ignores_inserts oid[] NOT NULL DEFAULT '{}';
COMMENT ON COLUMN croft.catalog.ignores_inserts IS 'Those that it watches, and whose new rows cannot break it.';
COMMENT ON COLUMN croft.catalog.needs IS 'The objects it cannot do without, as pg_identify_object names them, less the quotes around plain words.';

-- Converts the stored checks to format 2. Keep this last: the library expects the finished schema.
CREATE FUNCTION croft.upgrade_definitions() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_upgrade_definitions';
SELECT croft.upgrade_definitions();
DROP FUNCTION croft.upgrade_definitions();
