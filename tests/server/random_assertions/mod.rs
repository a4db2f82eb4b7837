//! Random rules under random transactions, against plain SQL on the whole database.
//!
//! Each history runs twice from the same rows. The first run has no check, and asks plain SQL after
//! each transaction. The second has the check, which must give the same verdicts.

mod conditions;
mod found;
mod queries;
mod rules;
mod world;

use croft_tests::*;
use rules::{Form, Rule};
use world::{Layout, TABLES};

/// How many transactions are drawn for a rule. Not all are used.
const DRAWN: usize = 90;
const MOST_FAULTS: usize = 8;

/// Transactions, each with whether it should commit.
type History = Vec<(String, bool)>;

fn array<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    format!("ARRAY[{}]", texts.into_iter().map(|text| lit(text)).collect::<Vec<_>>().join(", "))
}

/// Fills the tables so that the rule holds. `None` unless the history puts it at stake.
fn foresee(
    db: &Db,
    rng: &mut Rng,
    layout: Layout,
    rule: &Rule,
) -> Result<Option<History>, Box<Report>> {
    let words: Vec<_> = rule.meaning.split([' ', '(', ')']).collect();
    let read: Vec<_> = TABLES.into_iter().filter(|table| words.contains(table)).collect();
    let written = if layout == Layout::Cascading || read.is_empty() {
        [&read[..], &TABLES].concat()
    } else {
        read
    };
    let fills: Vec<_> = (0..8).map(|_| layout.fill(rng)).collect();
    let drawn: Vec<_> =
        (0..DRAWN).map(|_| layout.transaction(rng, &written, rule.is_deferred)).collect();
    let body = format!("BEGIN RETURN (SELECT ({}) IS NOT FALSE); END", rule.meaning);
    let fit = db.attempt(&format!(
        "CREATE OR REPLACE FUNCTION holds() RETURNS boolean LANGUAGE plpgsql AS {};
         SELECT first_fit({})",
        lit(&body),
        array(&fills)
    ))?;
    let Some(fill) = &fit.rows[0][0] else { return Ok(None) };
    db.run(&format!("TRUNCATE t, p, o; {fill}"));
    let verdicts =
        db.attempt(&format!("SELECT foresee({})", array(&drawn)))?.rows.remove(0).remove(0);
    let verdicts = verdicts.expect("there are verdicts");
    let used = drawn.into_iter().zip(verdicts.chars()).filter(|(_, verdict)| *verdict != '-');
    let history = used.map(|(writes, verdict)| (writes, verdict == 'p')).collect();
    Ok(['p', 'f'].iter().all(|verdict| verdicts.matches(*verdict).count() >= 4).then_some(history))
}

/// An error on a short way has the rule judged whole, which is right but slow.
fn fell_back(notices: &[Report]) -> Result<(), String> {
    let codes = notices.iter().filter_map(|it| it.message.strip_prefix("croft_checks caught "));
    // Some rules guard against a zero divisor, and the search for affected rows does not.
    let mut unexpected = codes.filter(|code| !code.contains("22012"));
    unexpected.next().map_or(Ok(()), |code| Err(format!("it fell back after {code}")))
}

fn surprise((writes, passes): &(String, bool), outcome: &str) -> String {
    format!("{writes}\nshould {}, but: {outcome}", if *passes { "pass" } else { "fail" })
}

fn commit_each(db: &Db, history: &[(String, bool)]) -> Result<(), String> {
    history.iter().try_for_each(|step| match db.attempt(&step.0) {
        Ok(reply) if step.1 => fell_back(&reply.notices),
        Ok(_) => Err(surprise(step, "it committed, and left these rows")),
        Err(error) if !step.1 && error.sqlstate == "23514" => fell_back(&error.notices),
        Err(error) => Err(surprise(step, &error.text())),
    })
}

fn run_in_server(db: &Db, history: &[(String, bool)]) -> Result<(), String> {
    let verdicts: String =
        history.iter().map(|(_, passes)| if *passes { 'p' } else { 'f' }).collect();
    let writes = array(history.iter().map(|(writes, _)| writes));
    let reply = db.attempt(&format!("SELECT * FROM first_surprise({writes}, '{verdicts}')"));
    let reply = reply.map_err(|error| error.text())?;
    match &reply.rows[0][..] {
        [Some(place), Some(outcome)] => {
            Err(surprise(&history[place.parse::<usize>().unwrap()], outcome))
        }
        _ => fell_back(&reply.notices),
    }
}

fn enforce(db: &Db, rule: &Rule, history: &History) -> Result<(), String> {
    db.attempt(&rule.add).map_err(|error| format!("it was refused: {}", error.text()))?;
    db.run("SET client_min_messages = debug1");
    let (committed, rest) = history.split_at(history.len() / 4);
    let explain = || db.attempt("SELECT croft.explain('t')").map(drop).map_err(|it| it.text());
    let outcome =
        commit_each(db, committed).and_then(|()| run_in_server(db, rest)).and_then(|()| explain());
    db.run("RESET client_min_messages; SELECT croft.drop_check('t', 'r')");
    outcome
}

fn agree(form: Form, transactions: usize) {
    let mut rng = seeded_rng();
    let dbs = Layout::ALL.map(|layout| Db::new(&layout.tables()));
    dbs.iter().for_each(|db| _ = db.run(include_str!("driver.sql")));
    let (mut drawn, mut invalid, mut rules, mut ends, mut faults) = (0, 0, 0, [0, 0], Vec::new());
    while ends[0] + ends[1] < rounds(transactions) && faults.len() < MOST_FAULTS {
        let (layout, db) = (Layout::ALL[rules % dbs.len()], &dbs[rules % dbs.len()]);
        let rule =
            rules::random(&mut rng, form, matches!(layout, Layout::Keyed | Layout::Cascading));
        drawn += 1;
        let history = match foresee(db, &mut rng, layout, &rule) {
            Ok(Some(history)) => history,
            Ok(None) => continue,
            Err(error) => {
                invalid += 1;
                assert!(invalid < 20 + drawn / 5, "too many are not valid SQL, such as {error:?}");
                continue;
            }
        };
        rules += 1;
        history.iter().for_each(|(_, passes)| ends[usize::from(*passes)] += 1);
        if let Err(fault) = enforce(db, &rule, &history) {
            let rows =
                TABLES.map(|table| format!("{table}: {:?}", db.rows(&format!("TABLE {table}"))));
            faults.push(format!("{layout:?}: {}\n{fault}\n{}", rule.add, rows.join("\n")));
            println!("FAULT in {}\n", faults[faults.len() - 1]);
        }
        if rules % 500 == 0 {
            println!("so far {rules} rules, and {} transactions", ends[0] + ends[1]);
        }
    }
    let [failed, passed] = ends;
    println!(
        "{rules} rules of {drawn} drawn ({invalid} invalid): {passed} passed, {failed} failed"
    );
    assert!(faults.is_empty(), "{} rules went wrong: see above", faults.len());
    assert!(failed * 6 > passed && passed * 6 > failed, "the verdicts are too one-sided");
}

#[test]
fn assertions() {
    agree(Form::Assertion, 2200);
}

#[test]
fn guarded_row_rules() {
    agree(Form::Row, 900);
}

#[test]
fn rules_on_groups_and_tables() {
    agree(Form::Group, 700);
}

#[test]
fn acyclic() {
    agree(Form::Acyclic, 200);
}
