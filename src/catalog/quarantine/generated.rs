//! The values of waiting rows in a column that stops being generated.

use super::{Follower, has_column, sql_name};
use crate::catalog::table::Table;
use crate::pg::error::attempt;
use crate::pg::names::quote;
use crate::pg::session::search_path;
use crate::pg::spi;

/// While a column is generated a replay leaves it out, so its waiting values may be missing, or
/// older than a repair. From now on a replay writes them, so they are computed one last time.
pub fn keep_values(table: &Table, follower: &Follower, column: &str) {
    let name = &follower.quarantine;
    let earlier = follower.generated.iter().find(|(each, _)| each == column);
    if let Some((_, expression)) = earlier.filter(|_| has_column(name, column)) {
        let sql = format!("UPDATE {} SET {} = {expression}", sql_name(name), quote(column));
        let fill = || table.write(&search_path(), || drop(spi::run(&sql, &[], &[])));
        if let Err(mut error) = attempt(fill) {
            error.message = format!(
                "column \"{column}\" cannot be computed for the rows in quarantine table {}: {}",
                name.name, error.message
            );
            error.hint(format!("Repair or delete those rows in {} first.", name.name)).raise();
        }
    }
}
