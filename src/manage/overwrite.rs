//! The SQL of a replay that writes rows over those with the same key.
//!
//! ON CONFLICT would need a unique index, which `set_key` does not make.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::replay::CHOSEN;
use crate::catalog::table::{Table, column_sql};
use crate::check::sql;
use crate::engine::quarantine::screen_replacements;
use crate::error::{Error, SqlState};
use crate::pg::binder::ROW;
use crate::pg::layout::{Column, Layout};
use crate::pg::names::{literal, quote};
use crate::pg::relation::Relation;
use crate::pg::session::with_path;
use crate::pg::spi::{self, Parameter};

/// The table's row, where `ROW` is the quarantined one.
const THERE: &str = "croft_there";

pub struct Overwrite {
    table: Rc<Table>,
    quarantine: String,
    key: String,
    same_key: String,
    assignments: Vec<String>,
}

impl Overwrite {
    pub fn new(table: &Rc<Table>, quarantine: &Relation) -> Self {
        let kept = Layout::of(quarantine);
        let key = table.key_columns();
        let equal = |it: &&Column| {
            kept.named(&it.name)?;
            sql::equal(&column_sql(THERE, it), &column_sql(ROW, it), it.type_id)
        };
        let same_key = with_path(&[], || key.iter().map(equal).collect::<Option<Vec<_>>>());
        let Some(same_key) = same_key.filter(|_| !key.is_empty()) else {
            let message = format!(
                "upsert needs a key, and {} has none that its quarantined rows hold",
                table.name
            );
            Error::new(SqlState::WRONG_STATE, message)
                .hint("Give it a primary key, or call croft.set_key.")
                .raise()
        };
        // An UPDATE cannot override these.
        let fixed =
            "SELECT attname FROM pg_attribute WHERE attrelid = $1::oid AND attidentity = 'a'";
        let fixed = spi::catalog(fixed, &[&table.id]);
        let assigned = table.layout.columns().filter(|column| {
            !column.generated
                && kept.named(&column.name).is_some()
                && fixed.iter().all(|it| it.text(0) != column.name)
        });
        Self {
            table: Rc::clone(table),
            quarantine: quarantine.sql(),
            key: key.iter().map(|it| column_sql(ROW, it)).collect::<Vec<_>>().join(", "),
            same_key: sql::all(same_key),
            assignments: assigned
                .map(|it| format!("{} = {}", quote(&it.name), column_sql(ROW, it)))
                .collect(),
        }
    }

    /// True for a quarantined row whose key is in the table.
    pub fn has_row(&self) -> String {
        format!("EXISTS (SELECT FROM {} {THERE} WHERE {})", self.table.sql, self.same_key)
    }

    /// A statement can write a row only once, so each round takes the oldest version of each key.
    /// Gives each round's ids, joined by commas.
    pub fn rounds_sql(&self) -> String {
        let Self { key, quarantine, .. } = self;
        format!(
            "SELECT pg_catalog.string_agg(croft_id::pg_catalog.text, ',' ORDER BY croft_id) FROM (
                 SELECT croft_id, CASE WHEN pg_catalog.num_nulls({key}) > 0 THEN 1
                        ELSE pg_catalog.row_number() OVER (PARTITION BY {key} ORDER BY croft_id) END AS round
                 FROM {quarantine} {ROW} WHERE {CHOSEN}) versions
             GROUP BY round ORDER BY round"
        )
    }

    /// An update that fails a quarantining rule would reject the whole replay.
    pub fn without_failing(&self, mut ids: Vec<String>) -> Vec<String> {
        let candidates = format!(
            "SELECT {}, {ROW}.croft_id FROM {} {ROW} WHERE {}",
            self.table.select_list().join(", "),
            self.quarantine,
            self.has_row()
        );
        let failing = BTreeSet::from_iter(screen_replacements(self.table.id, &candidates, &ids));
        ids.retain(|id| !failing.contains(id));
        ids
    }

    /// The table's rows with the keys of these waiting ones, each followed by that one's id.
    pub fn written_sql(&self, ids: &[String]) -> String {
        // The aliases change places, which `same_key` does not mind.
        format!(
            "SELECT {}, {THERE}.croft_id FROM {} {ROW} JOIN {} {THERE} ON {}
             WHERE {THERE}.croft_id IN (SELECT pg_catalog.unnest({}::pg_catalog.int8[]))
             ORDER BY {THERE}.croft_id",
            self.table.select_list().join(", "),
            self.table.sql,
            self.quarantine,
            self.same_key,
            literal(&ids.to_vec().text())
        )
    }

    /// Joins the update to the `insert` of the other rows. Both return the ids that they wrote.
    pub fn statement(&self, insert: &str) -> String {
        let Self { table, quarantine, same_key, assignments, .. } = self;
        let chosen = format!(
            "(SELECT * FROM {quarantine} WHERE croft_id BETWEEN $2::pg_catalog.int8 AND $3::pg_catalog.int8
              AND {CHOSEN} AND croft.replaying(croft_id) IS NOT NULL OFFSET 0) {ROW}"
        );
        let update = match assignments.join(", ") {
            none if none.is_empty() => {
                format!("SELECT croft_id FROM {chosen} WHERE {}", self.has_row())
            }
            all => format!(
                "UPDATE {} {THERE} SET {all} FROM {chosen} WHERE {same_key} RETURNING {ROW}.croft_id",
                table.sql
            ),
        };
        format!(
            "WITH croft_updated AS ({update}), croft_inserted AS ({insert})
             SELECT DISTINCT * FROM croft_updated UNION ALL TABLE croft_inserted"
        )
    }
}
