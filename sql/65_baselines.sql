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
