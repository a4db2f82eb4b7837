CREATE FUNCTION croft.apply(tbl regclass, spec jsonb, prune boolean DEFAULT true, as_load boolean DEFAULT false)
RETURNS TABLE (name text, rule text, action text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_apply';
COMMENT ON FUNCTION croft.apply IS 'Makes a table''s checks those of a JSON spec, and says what that changed.';

CREATE FUNCTION croft.plan(tbl regclass, spec jsonb, prune boolean DEFAULT true)
RETURNS TABLE (name text, rule text, action text, changes jsonb, scans boolean, lock text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_plan';
COMMENT ON FUNCTION croft.plan IS 'Says what croft.apply would do with a spec, and does none of it.';

CREATE FUNCTION croft.apply_header(tbl regclass, sql text, prune boolean DEFAULT true, as_load boolean DEFAULT false)
RETURNS TABLE (name text, rule text, action text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_apply_header';
COMMENT ON FUNCTION croft.apply_header IS 'Makes a table''s checks those in the leading comments of a SQL file.';

CREATE FUNCTION croft.import(
    tbl regclass,
    document text,
    format text,
    prune boolean DEFAULT true,
    as_load boolean DEFAULT false
) RETURNS TABLE (name text, rule text, action text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_import';
COMMENT ON FUNCTION croft.import IS 'Makes a table''s checks those of a croft, dbt or odcs YAML file, and lists what it skipped.';

CREATE FUNCTION croft.export(tbl regclass) RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'croft_export';
COMMENT ON FUNCTION croft.export IS 'A table''s checks as a spec for croft.apply.';

CREATE FUNCTION croft.spec_schema() RETURNS jsonb
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'croft_spec_schema';
COMMENT ON FUNCTION croft.spec_schema IS 'The JSON Schema of a spec, for editors.';

CREATE FUNCTION croft.lint_header(sql text)
RETURNS TABLE (rule text, valid boolean, problem text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'croft_lint_header';
COMMENT ON FUNCTION croft.lint_header IS 'Vets a SQL file''s header against the columns of its SELECT, which is not run.';

