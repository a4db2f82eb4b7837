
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

CREATE FUNCTION croft.alter_check(tbl regclass, name text, changes jsonb) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_alter_check';
COMMENT ON FUNCTION croft.alter_check IS 'Changes the listed options of a check, keeps the others, and returns its name.';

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

CREATE FUNCTION croft.set_key(tbl regclass, columns text[], not_valid boolean DEFAULT false) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_set_key';
COMMENT ON FUNCTION croft.set_key IS 'Makes these columns the table''s key: unique, not null, and first in samples.';

CREATE FUNCTION croft.drop_check(tbl regclass, name text, if_exists boolean DEFAULT false) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_drop_check';
COMMENT ON FUNCTION croft.drop_check IS 'Drops the check with this name or this rule.';

CREATE FUNCTION croft.validate_check(tbl regclass, name text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_validate_check';
COMMENT ON FUNCTION croft.validate_check IS 'Judges the rows that a not_valid check skipped, while writers go on.';

CREATE FUNCTION croft.disable_check(tbl regclass, name text DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_disable_check';
COMMENT ON FUNCTION croft.disable_check IS 'Stops enforcing one check, or all of the table''s.';

CREATE FUNCTION croft.enable_check(tbl regclass, name text DEFAULT NULL, not_valid boolean DEFAULT false) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_enable_check';
COMMENT ON FUNCTION croft.enable_check IS 'Enables and repairs one check, or all of the table''s, and looks at the whole table again.';

CREATE FUNCTION croft.check_now() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_check_now';
COMMENT ON FUNCTION croft.check_now IS 'Judges the checks that this transaction has waiting for commit.';

CREATE FUNCTION croft.begin_load(tbl regclass) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_begin_load';
COMMENT ON FUNCTION croft.begin_load IS 'Has this connection''s commits skip the table''s min_rows and whole_table checks.';

CREATE FUNCTION croft.end_load(tbl regclass) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_end_load';
COMMENT ON FUNCTION croft.end_load IS 'Ends a load, and judges the checks that it skipped.';

CREATE FUNCTION croft.replay(tbl regclass, filter text DEFAULT NULL, upsert boolean DEFAULT false)
RETURNS TABLE (replayed bigint, remaining bigint)
LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'croft_replay';
COMMENT ON FUNCTION croft.replay IS 'Inserts quarantined rows again; those that still fail stay in quarantine.';

CREATE FUNCTION croft.replaying(croft_id bigint) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_replaying';
COMMENT ON FUNCTION croft.replaying IS 'Internal: tracks the row that croft.replay is inserting.';
