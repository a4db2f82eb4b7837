//! The warning for a transaction that deletes a row, and then has its replacement quarantined.

use crate::catalog::table::column_sql;
use crate::check::queries::Purpose;
use crate::check::{Check, sql};
use crate::error::{Error, SqlState, shorten};
use crate::pg::binder::ROW;
use crate::pg::layout::Column;
use crate::pg::query::{Snapshot, input_name};
use crate::pg::relation::{self, Lock};
use crate::pg::store::Rows;
use crate::pg::{session, spi};
use crate::settings::sample_rows;

const KEPT: &str = "croft_kept";

/// Call it as the writer, when the rows set aside are not in the table.
pub fn warning(check: &Check, set_aside: &Rows) -> Option<Error> {
    let table = &check.table;
    let key = table.key_columns();
    if key.is_empty() || !may_have_deleted(check) {
        return None;
    }
    let equal = |it: &&Column| sql::equal(&column_sql(ROW, it), &column_sql(KEPT, it), it.type_id);
    let same_key = session::with_path(&[], || key.iter().map(equal).collect::<Option<Vec<_>>>());
    let (same_key, input) = (sql::all(same_key?), input_name(0));
    let deleted = Rows::new(&table.layout);
    let query = || {
        let (select, from) = (sql::select_rows(check), &table.sql);
        format!(
            "{select} FROM {from} {ROW} WHERE EXISTS (SELECT FROM {input} {KEPT} WHERE {same_key})"
        )
    };
    check.query(Purpose::Once, query, &[set_aside], Snapshot::BeforeTransaction, &mut |row| {
        deleted.push_columns(row, &table.key);
        true
    });
    let columns: Vec<String> = key.iter().map(|it| column_sql(KEPT, it)).collect();
    let query = || {
        let (columns, from) = (columns.join(", "), &table.sql);
        format!(
            "SELECT {columns} FROM {input} {KEPT}
             WHERE NOT EXISTS (SELECT FROM {from} {ROW} WHERE {same_key}) ORDER BY {columns}"
        )
    };
    let may_see = table.key.iter().all(|column| session::may_select(table.id, *column))
        && !session::row_security_applies(table.id);
    let room = if may_see { sample_rows() } else { 0 };
    let (mut lost, mut shown) = (0, Vec::new());
    check.query(Purpose::Once, query, &[&deleted], Snapshot::Latest, &mut |row| {
        lost += 1;
        if shown.len() < room {
            let pair = |(index, column): (usize, &&Column)| {
                format!("{}={}", column.name, shorten(&row.text(index).unwrap_or_default()))
            };
            shown.push(format!(
                "({})",
                key.iter().enumerate().map(pair).collect::<Vec<_>>().join(", ")
            ));
        }
        true
    });
    let what = match lost {
        0 => return None,
        1 => "1 row, and its replacement was".to_owned(),
        _ => format!("{lost} rows, and their replacements were"),
    };
    let keys = match shown.len() {
        0 => String::new(),
        all if all == lost => format!(": {}", shown.join(", ")),
        some => format!(": {} and {} more", shown.join(", "), lost - some),
    };
    let message =
        format!("{} has lost rows: this transaction deleted {what} quarantined{keys}", table.name);
    Some(Error::new(SqlState::WARNING, message).hint(
        "Repair and replay them. To keep the last good row, load by upsert or MERGE under quarantine_updates.",
    ))
}

/// The statistics spare a plain load the search. They may include earlier transactions' deletes.
fn may_have_deleted(check: &Check) -> bool {
    let sql = "SELECT FROM unnest($1::oid[]) AS member
               WHERE pg_stat_get_xact_tuples_deleted(member) > 0 OR NOT current_setting('track_counts')::boolean
               LIMIT 1";
    !spi::catalog(sql, &[&relation::family(check.table.id, Lock::Read)]).is_empty()
}
