//! A check that 0.1.0 left on the coordinator alone.

use super::*;

/// The event triggers are off meanwhile, so today's library has no hand in it.
const AS_0_1_0_LEFT_IT: &str = r#"SET citus.enable_ddl_propagation = off;
SET citus.enable_unsafe_triggers = on;
ALTER EVENT TRIGGER croft_checks_after_ddl DISABLE;
CREATE TRIGGER croft_check_a AFTER TRUNCATE ON t EXECUTE FUNCTION croft.check_definition(
    '{"format":1,"name":"a","position":1,"rule":"n > 0","options":{"on_failure":"abort","deferred":false},
      "bound":{"rule":{"expression":"(croft_row.n > 0)"},"search_path":["public"]},"validated":true}');
CREATE TRIGGER croft_checks_begin BEFORE INSERT OR UPDATE ON t EXECUTE FUNCTION croft.enforce_checks();
CREATE TRIGGER croft_checks_insert AFTER INSERT ON t REFERENCING NEW TABLE croft_new
    EXECUTE FUNCTION croft.enforce_checks();
CREATE TRIGGER croft_checks_update AFTER UPDATE ON t REFERENCING NEW TABLE croft_new
    EXECUTE FUNCTION croft.enforce_checks();
INSERT INTO croft.catalog
SELECT tgrelid, 'a', convert_from(rtrim(tgargs, '\x00'), 'UTF8')::jsonb, '{}', '{}', ARRAY[tgrelid],
       '{"table public.t", "table column public.t.n"}', false, NULL
FROM pg_trigger WHERE tgname = 'croft_check_a';
ALTER EVENT TRIGGER croft_checks_after_ddl ENABLE ALWAYS;
RESET ALL"#;

#[test]
fn it_is_not_claimed_until_the_update_and_a_repair() {
    let citus = Citus::start("");
    let db = citus.coordinator.admin();
    db.run("DROP EXTENSION croft_checks CASCADE");
    db.run("CREATE EXTENSION croft_checks VERSION '0.1.0'");
    db.run("CREATE TABLE t (k int, n int); SELECT create_distributed_table('t', 'k')");
    db.run(AS_0_1_0_LEFT_IT);
    let enforced = || db.value("SELECT enforced FROM croft.checks");
    assert_eq!(enforced(), "f");
    db.run("BEGIN; INSERT INTO t VALUES (1, -1); SELECT croft.check_now(); COMMIT");
    for call in ["audit", "enable_check"] {
        db.fails(&format!("SELECT croft.{call}('t')")).code("0A000").mentions("UPDATE");
    }
    db.run("ALTER EXTENSION croft_checks UPDATE");
    assert_eq!(enforced(), "f");
    db.rejects("SELECT croft.enable_check('t')");
    db.run("DELETE FROM t");
    db.run("SELECT croft.enable_check('t')");
    assert_eq!(enforced(), "t");
    (1..9).for_each(|k| drop(db.rejects(&format!("INSERT INTO t VALUES ({k}, -1)"))));
}
