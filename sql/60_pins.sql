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

