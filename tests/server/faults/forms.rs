//! The checks that the fault run has beside those on its main table.

/// A check on tables of its own.
pub struct Form {
    pub setup: &'static str,
    pub writes: &'static [&'static str],
    /// Returns a row for each breach, in plain SQL.
    pub breaches: &'static str,
    /// Is rejected, whatever the writers have done.
    pub bad_write: &'static str,
}

pub const FORMS: &[Form] = &[
    Form {
        setup: "CREATE TABLE orgs AS SELECT 1 AS id, 1 AS seats; CREATE TABLE users (org int);
                SELECT croft.add_assertion('seats',
                    'NOT EXISTS (SELECT FROM orgs o WHERE seats < (SELECT count(*) FROM users WHERE org = o.id))')",
        writes: &["INSERT INTO users VALUES (1)", "DELETE FROM users", "UPDATE orgs SET seats = $n % 3"],
        breaches: "SELECT FROM orgs WHERE seats < (SELECT count(*) FROM users)",
        bad_write: "INSERT INTO users VALUES (1), (1), (1)",
    },
    Form {
        setup: "CREATE TABLE nodes AS SELECT generate_series(0, 2) AS id, NULL::int AS parent;
                SELECT croft.add_check('nodes', 'acyclic(id, parent)')",
        writes: &["UPDATE nodes SET parent = $n % 4 WHERE id = $ref % 3"],
        breaches: "SELECT FROM nodes a JOIN nodes b ON b.id = a.parent JOIN nodes c ON c.id = b.parent
                   JOIN nodes d ON d.id = c.parent",
        bad_write: "UPDATE nodes SET parent = (id + 1) % 3",
    },
    // The group is large enough to have totals.
    Form {
        setup: "CREATE TABLE entries AS SELECT 1 AS account, 0 AS amount FROM generate_series(1, 300);
                CREATE INDEX ON entries (account);
                SELECT croft.add_check('entries', 'per_group(account, sum(amount) >= 0)')",
        writes: &["INSERT INTO entries VALUES (1, $ref)", "INSERT INTO entries VALUES (1, -2 * $ref)"],
        breaches: "SELECT FROM entries HAVING sum(amount) < 0",
        bad_write: "INSERT INTO entries SELECT 1, -sum(amount) - 1 FROM entries",
    },
    // The group starts over its bound, and may only shrink until it is within it.
    Form {
        setup: "CREATE TABLE members AS SELECT generate_series(-6, -1)::bigint AS id, 1 AS org;
                SELECT croft.add_check('members', 'per_group(org, count(*) <= 3)', allow_existing => true)",
        writes: &[
            "INSERT INTO members VALUES ($id, 1)",
            "DELETE FROM members WHERE id = (SELECT min(id) FROM members)",
        ],
        breaches: "SELECT FROM members HAVING count(*) > 3 AND max(id) >= 0",
        bad_write: "INSERT INTO members SELECT generate_series(1, 4), 1",
    },
    Form {
        setup: "CREATE TABLE docs AS SELECT 0 AS version; CREATE TABLE edits (step int);
                CREATE FUNCTION note_edit() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN INSERT INTO edits VALUES (NEW.version - OLD.version); RETURN NULL; END';
                CREATE TRIGGER note_edit AFTER UPDATE ON docs FOR EACH ROW EXECUTE FUNCTION note_edit();
                SELECT croft.add_check('docs', 'NEW.version > OLD.version')",
        writes: &["UPDATE docs SET version = version + $ref - 2"],
        breaches: "SELECT FROM edits WHERE step <= 0",
        bad_write: "UPDATE docs SET version = version",
    },
    // A lost baseline would let a large batch in.
    Form {
        setup: "CREATE TABLE feed (batch bigint);
                SELECT croft.add_check('feed', 'drift(count(*), max_change => 0.5, warm_up => 1)');
                INSERT INTO feed VALUES (-1), (-1)",
        writes: &["INSERT INTO feed SELECT $id FROM generate_series(1, 2 + 9 * $slip)"],
        breaches: "SELECT FROM feed GROUP BY batch HAVING count(*) <> 2",
        bad_write: "INSERT INTO feed SELECT generate_series(1, 4)",
    },
    Form {
        setup: "CREATE TABLE landing (batch bigint);
                SELECT croft.add_check('landing', 'row_count(min => 2)', deferred => true)",
        writes: &["INSERT INTO landing VALUES ($id); INSERT INTO landing SELECT $id WHERE $slip = 0"],
        breaches: "SELECT FROM landing GROUP BY batch HAVING count(*) <> 2",
        bad_write: "INSERT INTO landing VALUES (-1)",
    },
    Form {
        setup: "CREATE TABLE replaced AS SELECT 0 AS n;
                SELECT croft.add_check('replaced', 'n >= 0'); SELECT croft.pin('replaced')",
        writes: &[
            "DROP TABLE replaced; CREATE TABLE replaced AS SELECT $ref - 2 AS n",
            "INSERT INTO replaced VALUES ($ref - 2)",
        ],
        breaches: "SELECT FROM replaced WHERE n < 0",
        bad_write: "DROP TABLE replaced; CREATE TABLE replaced AS SELECT -1 AS n",
    },
];
