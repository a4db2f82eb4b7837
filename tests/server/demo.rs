//! `examples/demo.sql` shows what it says that it shows.

use croft_tests::*;

#[test]
fn the_demo_warns_rejects_quarantines_and_replays() {
    let db = Db::bare();
    let script = std::fs::read(project_root().join("examples/demo.sql")).unwrap();
    let ran = db.psql("postgres", script);
    assert!(ran.success, "{}", ran.stderr);
    for shown in [
        "CHECK_FAILED (warning) on orders: not_null(email): 1 of 2 rows",
        "CHECK_FAILED on orders: amount > 0: 2 of 4 rows",
        "QUARANTINED",
        "CHECK_FAILED on orders: assertion(",
        "status='new' -> 'sent'",
    ] {
        assert!(ran.stderr.contains(shown), "no {shown:?} in\n{}", ran.stderr);
    }
    assert_eq!(ran.stderr.matches("ERROR:").count(), 4, "{}", ran.stderr);
    let admin = db.admin();
    assert_eq!((admin.count("orders"), admin.count("orders_quarantine")), (8, 0));
}
