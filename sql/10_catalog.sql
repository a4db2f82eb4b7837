\echo Use "CREATE EXTENSION croft_checks" to load this file. \quit

-- Whoever owns the schema could replace the objects in it.
DO $$
BEGIN
    IF NOT (SELECT rolsuper FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
            WHERE nspname = 'croft') THEN
        RAISE EXCEPTION 'schema "croft" already exists, and a role that is no superuser owns it'
            USING ERRCODE = 'insufficient_privilege', HINT = 'Drop it, or give it to a superuser.';
    END IF;
END
$$;

COMMENT ON SCHEMA croft IS 'The functions and views of croft_checks. SELECT croft.help() shows its manual.';
GRANT USAGE ON SCHEMA croft TO PUBLIC;

-- Not dumped: a restore's CREATE TRIGGER fills it again. pg_upgrade keeps the OIDs of tables and
-- roles, and no others are stored.
CREATE TABLE croft.catalog (
    tbl oid NOT NULL,
    name text NOT NULL,
    definition jsonb NOT NULL,
    reads oid[] NOT NULL,
    watches oid[] NOT NULL,
    relations oid[] NOT NULL,
    needs text[] NOT NULL,
    names_objects boolean NOT NULL,
    for_role oid,
    ignores_inserts oid[] NOT NULL DEFAULT '{}',
    totals oid[] NOT NULL DEFAULT '{}',
    series uuid NOT NULL DEFAULT gen_random_uuid(),
    added timestamptz NOT NULL DEFAULT clock_timestamp(),
    stats_reset timestamptz,
    CONSTRAINT catalog_pkey PRIMARY KEY (tbl, name)
);
CREATE INDEX catalog_relations ON croft.catalog USING gin (relations) WITH (fastupdate = off);
CREATE INDEX catalog_needs ON croft.catalog USING gin (needs) WITH (fastupdate = off);
COMMENT ON TABLE croft.catalog IS 'Internal: the stored checks. Read croft.checks instead.';
COMMENT ON INDEX croft.catalog_pkey IS 'Finds a table''s checks.';
COMMENT ON INDEX croft.catalog_relations IS 'Finds the checks that a change to a relation bears on.';
COMMENT ON INDEX croft.catalog_needs IS 'Finds the checks that need a dropped object.';
COMMENT ON COLUMN croft.catalog.definition IS 'A copy of the argument of the check''s trigger.';
COMMENT ON COLUMN croft.catalog.reads IS 'The relations in its subqueries.';
COMMENT ON COLUMN croft.catalog.watches IS 'Those of them whose writes it judges.';
COMMENT ON COLUMN croft.catalog.ignores_inserts IS 'Those that it watches, and whose new rows cannot break it.';
COMMENT ON COLUMN croft.catalog.totals IS 'The tables of whose rows it keeps totals.';
COMMENT ON COLUMN croft.catalog.series IS 'What its history and its counters are filed under.';
COMMENT ON COLUMN croft.catalog.relations IS 'The relations whose renaming it must follow.';
COMMENT ON COLUMN croft.catalog.needs IS 'The objects it cannot do without, as pg_identify_object names them, less the quotes around plain words.';
COMMENT ON COLUMN croft.catalog.names_objects IS 'Whether it names any function, type or the like.';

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

CREATE UNLOGGED TABLE croft.commit_queue ();
COMMENT ON TABLE croft.commit_queue IS 'Internal: always empty; its deferred trigger has pending checks obey SET CONSTRAINTS.';

CREATE FUNCTION croft.check_status(tbl oid, name text)
RETURNS TABLE (enforced boolean, problem text)
LANGUAGE c STRICT STABLE ROWS 1 AS 'MODULE_PATHNAME', 'croft_check_status';
COMMENT ON FUNCTION croft.check_status IS 'Internal: the enforced and problem columns of croft.checks.';

CREATE VIEW croft.checks AS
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
COMMENT ON VIEW croft.checks IS 'Every check in this database, and whether it is being enforced.';

CREATE VIEW croft.dependencies AS
SELECT tbl::regclass AS tbl, name, other::regclass AS reads
FROM croft.catalog, unnest(reads) AS other
WHERE other <> tbl;
COMMENT ON VIEW croft.dependencies IS 'The other relations that each check reads: load those first.';
