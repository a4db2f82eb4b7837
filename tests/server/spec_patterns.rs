//! Patterns keep the meaning that their own language gives them. The verdicts are those of the
//! crate `regex` and of Node.

use croft_tests::*;

use crate::spec_sources::accepts;
use crate::specs::apply;

/// The pattern, texts that match and texts that do not.
type Case<'a> = (&'a str, &'a [&'a str], &'a [&'a str]);

const TABLE: &str = "CREATE TABLE t (v text COLLATE \"C\")";

fn faucet(pattern: &str) -> Value {
    let check =
        json!({"type": "regex_match", "field": "v", "pattern": pattern, "on_failure": "abort"});
    json!({"quality": {"record": [check]}})
}

fn verify(db: &Db, (pattern, matching, others): Case) {
    for text in matching.iter().chain(others) {
        let verdict = accepts(db, &format!("INSERT INTO t VALUES ({})", lit(text)));
        assert_eq!(verdict, matching.contains(text), "{pattern} on {text:?}");
    }
}

#[test]
fn rust_patterns() {
    let db = Db::new(TABLE);
    let a = |count| "a".repeat(count);
    let cases: [Case; _] = [
        ("^a.b$", &["a-b", "a\rb", "a😀b"], &["a\nb", "a-b\n"]),
        ("(?s)^a.b$", &["a\nb"], &["ab"]),
        ("(?m)^b$", &["a\nb\nc"], &["a\rb"]),
        (r"^\p{L}+$", &["Zoë", "東京"], &["a1", ""]),
        (r"^(?P<n>\d+)\s\w$", &["٣\u{a0}é"], &["x a", "1 -"]),
        (r"(?-u)^\d$", &["3"], &["٣"]),
        (r"\bcat\b", &["a cat."], &["écat", "cats"]),
        ("^x(?i)é+?$", &["xÉé"], &["Xé"]),
        ("^[a-z&&[^aeiou]][[:digit:]]$", &["b1"], &["a1", "&1"]),
        ("^a{1,300}$", &["a", &a(255), &a(256), &a(300)], &["", &a(301)]),
        ("^a{600,}$", &[&a(600), &a(700)], &[&a(599)]),
        (r"^\w*/';--\$1$", &["é/';--$1"], &["é"]),
        ("[a&&b]", &[], &["a", "é"]),
    ];
    for case in cases {
        apply(&db, faucet(case.0));
        verify(&db, case);
        assert_eq!(db.rows("SELECT action FROM croft.apply('t', croft.export('t'))"), ["kept"]);
    }
    let spec = lit(&faucet("(a{1000}){1000}").to_string());
    db.fails(&format!("SELECT croft.apply('t', {spec})")).code("42P17").says("too large");
}

#[test]
fn javascript_patterns() {
    let db = Db::new(TABLE);
    let import = |pattern: &str| {
        let property = json!({"name": "v", "logicalTypeOptions": {"pattern": pattern}});
        let contract =
            json!({"apiVersion": "v3.1.0", "schema": [{"name": "t", "properties": [property]}]});
        let contract = lit(&contract.to_string());
        db.rows(&format!("SELECT action FROM croft.import('t', {contract}, 'odcs')")).join(",")
    };
    let cases: [Case; _] = [
        ("^a.b$", &["a-b", "a😀b"], &["a\nb", "a\rb", "a\u{2028}b", "a-b\n"]),
        (r"^(?<n>\d+)\w$", &["12_"], &["٣a", "1é"]),
        (r"^\s$", &["\u{feff}", "\u{a0}"], &["\u{85}"]),
        (r"\bcat\b", &["écat"], &["cats"]),
        (r"^\p{Lu}\u{e9}\ud83d\ude00$", &["Éé😀"], &["éé😀"]),
        (r"^(?=.*\d)(?!0).{2,300}(?<!x)$", &["a1"], &["ab", "01", "1x"]),
        ("^[a&&b][^]$", &["&\n"], &["c\n"]),
    ];
    for case in cases {
        import(case.0);
        verify(&db, case);
    }
    assert!(import(r"(a)\1").contains("skipped: its pattern has a back reference"));
}

#[test]
fn patterns_in_other_encodings() {
    let cases: [(&str, Case); _] = [
        ("LATIN1", (r"^\w\d.$", &["é1ÿ"], &["×1a"])),
        ("WIN1252", (r"(?i)^š\p{Sc}$", &["Š€"], &["s€", "ša"])),
        ("KOI8R", ("^[а-в]+$", &["абв"], &["ц"])),
        ("EUC_JP", ("^東[^京].$", &["東北a"], &["東京a", "東北\n"])),
    ];
    for (encoding, case) in cases {
        let db = Db::encoded(encoding, TABLE);
        apply(&db, faucet(case.0));
        verify(&db, case);
    }
    let spec = lit(&faucet(r"\p{L}").to_string());
    let db = Db::encoded("EUC_JP", TABLE);
    db.fails(&format!("SELECT croft.apply('t', {spec})")).code("42P17").says("encoding");
}

#[test]
fn classes_that_cannot_be_spelt_out_are_left_to_postgresql() {
    let (long, word) = (r"\w".repeat(40), "a".repeat(40));
    let cases: [(&str, Case); _] = [
        ("SQL_ASCII", (r"^\d+$", &["12"], &["1a"])),
        ("EUC_JP", (r"^\w\s$", &["a "], &["ab"])),
        ("UTF8", (&long, &[&word], &["a"])),
    ];
    for (encoding, case) in cases {
        let db = Db::encoded(encoding, TABLE);
        apply(&db, faucet(case.0));
        verify(&db, case);
    }
}
