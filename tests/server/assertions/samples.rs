//! The offending rows that a failed assertion shows, and to whom.

use super::*;

#[test]
fn the_sample_is_the_offending_rows() {
    let db = with_seats();
    db.rejects(ONE_TOO_MANY).says("false for 1 row").detail_has("id=1").detail_has("seats=1");
    db.run("SET croft_checks.error_format = 'json'");
    let detail = db.rejects("UPDATE orgs SET seats = -1").json();
    assert_eq!(detail["sample"].as_array().unwrap().len(), 2);
    assert_eq!(detail["sample"][0]["seats"], -1);
}

#[test]
fn what_the_query_selects_is_shown() {
    let db = Db::new(ORGS);
    let condition =
        "NOT EXISTS (SELECT org, count(*) AS n FROM members GROUP BY org HAVING count(*) > 1)";
    db.run(&add_assertion("alone", condition, ""));
    db.rejects(ONE_TOO_MANY).detail_has("org=1").detail_has("n=2");
}

#[test]
fn a_writer_sees_only_what_it_could_select() {
    let db = Db::new(&format!("{ORGS}; GRANT ALL ON members TO writer"));
    let condition = "NOT EXISTS (SELECT m.note, o.secret, upper(o.secret) AS loud
                                 FROM members m JOIN orgs o ON o.id = m.org WHERE m.id > 5)";
    db.run(&add_assertion("few", condition, ""));
    let (writer, write) = (db.connect("writer"), "INSERT INTO members VALUES (6, 1, 'mine')");
    for format in ["text", "json"] {
        writer.run(&format!("SET croft_checks.error_format = '{format}'"));
        db.run("REVOKE ALL ON orgs FROM writer; ALTER TABLE orgs DISABLE ROW LEVEL SECURITY");
        writer.rejects(write).by("few").omits("hush").omits("HUSH");
        db.run("GRANT SELECT (id, seats) ON orgs TO writer");
        writer.rejects(write).omits("hush").omits("HUSH");
        db.run("GRANT SELECT ON orgs TO writer");
        writer.rejects(write).detail_has("mine").detail_has("hush").detail_has("HUSH");
        db.run("ALTER TABLE orgs ENABLE ROW LEVEL SECURITY");
        writer.rejects(write).omits("hush").omits("HUSH");
    }
}

#[test]
fn nor_what_a_subquery_or_a_function_fetches_only_to_show_it() {
    for offenders in [
        "SELECT id, (SELECT secret FROM orgs o WHERE o.id = org) FROM members WHERE id > 5",
        "SELECT FROM (SELECT id, (SELECT secret FROM orgs o WHERE o.id = org) FROM members) m WHERE id > 5",
        "SELECT id, peek(org) FROM members WHERE id > 5",
        "SELECT max(peek(org)) FROM members GROUP BY id HAVING id > 5",
        "SELECT FROM members, peek(org) s WHERE id > 5 AND s <> ''",
    ] {
        let db = Db::new(&format!(
            "{ORGS}; REVOKE ALL ON orgs FROM writer; GRANT ALL ON members TO writer;
             CREATE FUNCTION peek(int) RETURNS text STABLE RETURN (SELECT secret FROM orgs WHERE id = $1)"
        ));
        db.run(&add_assertion("few", &format!("NOT EXISTS ({offenders})"), ""));
        let write = "INSERT INTO members VALUES (6, 1, 'mine')";
        db.rejects(write).detail_has("hush");
        db.connect("writer").rejects(write).by("few").omits("hush");
    }
}
