
-- Dumps name the first four, so they keep their names and arguments in every release.
CREATE FUNCTION croft.check_definition() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_check_definition';
COMMENT ON FUNCTION croft.check_definition IS 'Internal: does nothing; its trigger''s argument is a check''s definition.';

CREATE FUNCTION croft.enforce_checks() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_enforce_checks';
COMMENT ON FUNCTION croft.enforce_checks IS 'Internal: judges a statement''s writes.';

CREATE FUNCTION croft.screen_row() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_screen_row';
COMMENT ON FUNCTION croft.screen_row IS 'Internal: sets aside an inserted row that fails a quarantining check.';

CREATE FUNCTION croft.void_totals() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_void_totals';
COMMENT ON FUNCTION croft.void_totals IS 'Internal: notes that a row was written in replica mode.';

CREATE FUNCTION croft.judge_pending() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_judge_pending';
COMMENT ON FUNCTION croft.judge_pending IS 'Internal: judges the checks that wait for commit.';

CREATE CONSTRAINT TRIGGER judge_pending AFTER INSERT ON croft.commit_queue
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION croft.judge_pending();
ALTER TABLE croft.commit_queue ENABLE ALWAYS TRIGGER judge_pending;
COMMENT ON TRIGGER judge_pending ON croft.commit_queue IS 'Fires at commit, or at SET CONSTRAINTS ALL IMMEDIATE.';

CREATE FUNCTION croft.keep_local() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_keep_local';
COMMENT ON FUNCTION croft.keep_local IS 'Internal: discards rows that logical replication brings to our own tables.';

CREATE TRIGGER keep_local BEFORE INSERT OR UPDATE OR DELETE ON croft.catalog
FOR EACH ROW EXECUTE FUNCTION croft.keep_local();
ALTER TABLE croft.catalog ENABLE REPLICA TRIGGER keep_local;
COMMENT ON TRIGGER keep_local ON croft.catalog IS 'Another server''s OIDs mean nothing here.';

CREATE FUNCTION croft.refuse_truncate() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'croft.catalog cannot be truncated'
        USING ERRCODE = 'feature_not_supported', HINT = 'Leave schema croft out, and use croft.drop_check to drop checks.';
END
$$;
COMMENT ON FUNCTION croft.refuse_truncate IS 'Internal: protects croft.catalog from tools that empty every table.';

CREATE TRIGGER refuse_truncate BEFORE TRUNCATE ON croft.catalog EXECUTE FUNCTION croft.refuse_truncate();
COMMENT ON TRIGGER refuse_truncate ON croft.catalog IS 'Without the catalog, checks would not follow DDL.';

CREATE FUNCTION croft.before_ddl() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_before_ddl';
COMMENT ON FUNCTION croft.before_ddl IS 'Internal: notes what checks name before it is renamed.';

CREATE FUNCTION croft.after_ddl() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_after_ddl';
COMMENT ON FUNCTION croft.after_ddl IS 'Internal: has checks follow a change of the schema.';

CREATE FUNCTION croft.after_drop() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_after_drop';
COMMENT ON FUNCTION croft.after_drop IS 'Internal: drops the checks that need a dropped object, or refuses the drop.';

-- ALWAYS, because restores often set session_replication_role.
CREATE EVENT TRIGGER croft_checks_before_ddl ON ddl_command_start EXECUTE FUNCTION croft.before_ddl();
ALTER EVENT TRIGGER croft_checks_before_ddl ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER croft_checks_before_ddl IS 'Part of croft_checks: see croft.before_ddl.';

CREATE EVENT TRIGGER croft_checks_after_ddl ON ddl_command_end EXECUTE FUNCTION croft.after_ddl();
ALTER EVENT TRIGGER croft_checks_after_ddl ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER croft_checks_after_ddl IS 'Part of croft_checks: see croft.after_ddl.';

CREATE EVENT TRIGGER croft_checks_after_drop ON sql_drop EXECUTE FUNCTION croft.after_drop();
ALTER EVENT TRIGGER croft_checks_after_drop ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER croft_checks_after_drop IS 'Part of croft_checks: see croft.after_drop.';
