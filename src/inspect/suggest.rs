//! Rules that a table's data meets today.
//!
//! Candidates come from each column's statistics. Each is then judged like any tried rule, so none
//! is suggested that does not hold.

use std::rc::Rc;

use super::try_rules;
use crate::catalog::definition::Bound;
use crate::catalog::table::Table;
use crate::catalog::triggers::Installed;
use crate::manage::bind;
use crate::pg::layout::Column;
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::session::{self, search_path, with_fixed_syntax, with_settings};
use crate::pg::spi::{self, Record};
use crate::pg::{Oid, keys, names};
use crate::report::counted;
use crate::rule::{Request, quote_name};

const SMALL_SET: u64 = 10;
/// With fewer rows for each value, a small set is only a small table.
const ROWS_PER_VALUE: u64 = 3;
const LONGEST_SET_VALUE: usize = 100;
/// Well within what a btree can hold.
const LONGEST_KEY_BYTES: u64 = 1000;
const PARENTS_TRIED: usize = 10;

const INTEGERS: [&str; 3] = ["smallint", "integer", "bigint"];
const FRACTIONS: [&str; 3] = ["numeric", "real", "double precision"];
const MOMENTS: [&str; 3] = ["date", "timestamp without time zone", "timestamp with time zone"];

pub struct Suggestion {
    pub rule: String,
    pub evidence: String,
}

struct Profile<'a> {
    table: &'a Rc<Table>,
    column: &'a Column,
    /// The column's name as a rule spells it.
    name: String,
    /// Of the type under any domain.
    type_name: String,
    rows: u64,
    filled: u64,
    distinct: u64,
    longest: u64,
    range: Option<(String, String)>,
    natively_not_null: bool,
    natively_unique: bool,
    natively_refers: bool,
}

pub fn suggest(table: Oid) -> Vec<Suggestion> {
    let relation = Relation::open(table, Lock::Read);
    let (table, installed) = (Table::for_caller(&relation), Installed::read(&relation));
    // Raises if the caller may read nothing at all.
    select(&format!("SELECT FROM {} LIMIT 0", table.sql));
    let columns = table.readable.iter().filter_map(|number| table.layout.column(*number));
    let mut candidates: Vec<Suggestion> =
        columns.flat_map(|column| Profile::new(&table, column).candidates()).collect();
    let path = search_path();
    candidates.retain(|candidate| {
        let is_new =
            |bound| installed.checks.iter().all(|check| !implies(&check.definition.bound, &bound));
        bind::bind(&table, &candidate.rule, None, &path).is_ok_and(|(bound, _)| is_new(bound))
    });
    candidates.retain(|candidate| holds(&table, &candidate.rule));
    candidates
}

fn implies(stored: &Bound, candidate: &Bound) -> bool {
    match (stored.rule.form.as_str(), candidate.rule.form.as_str()) {
        ("not_null", "not_null") if stored.filter.is_none() => {
            stored.rule.terms.contains(&candidate.rule.terms[0])
        }
        _ => stored.same_rule_as(candidate),
    }
}

fn holds(table: &Rc<Table>, rule: &str) -> bool {
    try_rules(table, &[Request::new(rule)]).is_ok_and(|verdicts| verdicts[0].ok())
}

fn select(sql: &str) -> Vec<Record> {
    let path = search_path();
    with_settings(&[(c"row_security", "on")], || {
        with_fixed_syntax(&path, || spi::run_as_written(sql).records)
    })
}

fn text_literal(value: &str) -> String {
    match value.contains('\\') {
        true => names::literal(value),
        false => format!("'{}'", value.replace('\'', "''")),
    }
}

impl<'a> Profile<'a> {
    fn new(table: &'a Rc<Table>, column: &'a Column) -> Self {
        let native = spi::catalog(
            "SELECT attnotnull,
                    EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND indnkeyatts = 1
                                                   AND indkey[0] = attnum AND indpred IS NULL),
                    EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'f' AND attnum = ANY (conkey))
             FROM pg_attribute WHERE attrelid = $1::oid AND attname = $2",
            &[&table.id, &column.name],
        );
        let type_name = names::type_sql(keys::base_type(column.type_id), -1);
        let (name, value) = (quote_name(&column.name), names::quote(&column.name));
        let has_range = [INTEGERS, FRACTIONS, MOMENTS].concat().contains(&type_name.as_str());
        let sortable = keys::operators(column.type_id).comparison.is_some();
        let found = select(&format!(
            "SELECT pg_catalog.count(*), pg_catalog.count({value}), {}, {},
                    coalesce(pg_catalog.max(pg_catalog.octet_length({value}::pg_catalog.text)), 0) FROM {}",
            if sortable {
                format!("pg_catalog.count(DISTINCT {value})")
            } else {
                "0".to_owned()
            },
            if has_range {
                format!("pg_catalog.min({value}), pg_catalog.max({value})")
            } else {
                "NULL, NULL".to_owned()
            },
            table.sql,
        ));
        let [natively_not_null, natively_unique, natively_refers] =
            [0, 1, 2].map(|index| native[0].text(index) == "t");
        Self {
            table,
            column,
            name,
            type_name,
            rows: found[0].number(0),
            filled: found[0].number(1),
            distinct: found[0].number(2),
            longest: found[0].number(5),
            range: found[0].0[3].clone().zip(found[0].0[4].clone()),
            natively_not_null,
            natively_unique,
            natively_refers,
        }
    }

    fn candidates(&self) -> Vec<Suggestion> {
        if self.filled == 0 {
            return Vec::new();
        }
        // A reference says more than the values that it happens to have today.
        let values = self.reference().or_else(|| self.value_set()).or_else(|| self.bounds());
        [self.not_null(), self.unique(), values].into_iter().flatten().collect()
    }

    fn is_one_of(&self, types: [&str; 3]) -> bool {
        types.contains(&self.type_name.as_str())
    }

    fn is_identifier(&self) -> bool {
        self.distinct == self.filled && !self.is_one_of(FRACTIONS) && !self.is_one_of(MOMENTS)
    }

    fn not_null(&self) -> Option<Suggestion> {
        (self.filled == self.rows && !self.natively_not_null).then(|| Suggestion {
            rule: format!("not_null({})", self.name),
            evidence: format!("no NULL in {}", counted(self.rows, "row")),
        })
    }

    fn unique(&self) -> Option<Suggestion> {
        let fits_an_index = self.longest <= LONGEST_KEY_BYTES;
        (self.is_identifier() && self.filled > 1 && fits_an_index && !self.natively_unique).then(
            || Suggestion {
                rule: format!("unique({})", self.name),
                evidence: format!("{}, all different", counted(self.filled, "value")),
            },
        )
    }

    fn value_set(&self) -> Option<Suggestion> {
        let is_text = keys::is_string(self.column.type_id);
        let is_small = (1..=SMALL_SET).contains(&self.distinct)
            && self.filled >= self.distinct * ROWS_PER_VALUE;
        if !is_small || !(is_text || self.is_one_of(INTEGERS)) || self.natively_refers {
            return None;
        }
        let (value, table) = (names::quote(&self.column.name), &self.table.sql);
        let values = select(&format!(
            "SELECT DISTINCT {value} FROM {table} WHERE {value} IS NOT NULL ORDER BY 1"
        ));
        let spell = |record: &Record| {
            if is_text { text_literal(record.text(0)) } else { record.text(0).to_owned() }
        };
        values.iter().all(|record| record.text(0).len() <= LONGEST_SET_VALUE).then(|| Suggestion {
            rule: format!(
                "{} IN ({})",
                self.name,
                values.iter().map(spell).collect::<Vec<_>>().join(", ")
            ),
            evidence: format!(
                "only {} in {}",
                counted(self.distinct, "value"),
                counted(self.filled, "row")
            ),
        })
    }

    /// Times and serial numbers keep rising, so they get no upper bound.
    fn bounds(&self) -> Option<Suggestion> {
        let (least, most) =
            self.range.as_ref().filter(|_| !self.natively_refers && !self.natively_unique)?;
        let is_plain = |value: &str| {
            self.type_name != "real" && value.parse::<f64>().is_ok_and(f64::is_finite)
        };
        let spell = |value: &str| {
            if is_plain(value) { value.to_owned() } else { text_literal(value) }
        };
        Some(Suggestion {
            rule: match self.is_one_of(MOMENTS) || self.is_identifier() {
                true => format!("{} >= {}", self.name, spell(least)),
                false => format!("{} BETWEEN {} AND {}", self.name, spell(least), spell(most)),
            },
            evidence: format!("{} from {least} to {most}", counted(self.filled, "value")),
        })
    }

    /// Small integers are found in any table's keys, so for them the names must agree too.
    fn reference(&self) -> Option<Suggestion> {
        let is_code = keys::is_string(self.column.type_id) || self.type_name == "uuid";
        if self.natively_refers || !(is_code || self.is_one_of(INTEGERS)) {
            return None;
        }
        let keys = spi::catalog(
            "SELECT c.oid, a.attnum, a.attname, named FROM pg_class c
             JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
             JOIN pg_type theirs ON theirs.oid = a.atttypid
             JOIN pg_type ours ON ours.oid = $3::oid AND ours.typcategory = theirs.typcategory,
             LATERAL (SELECT regexp_replace(lower($2), '_?(id|key|code|no)$', '')) AS stem (stem),
             LATERAL (SELECT stem <> '' AND (lower(c.relname) IN (stem, stem || 's', stem || 'es', left(stem, -1) || 'ies')
                                             OR a.attname = $2)) AS named (named)
             WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence <> 't' AND c.oid <> $1::oid
               AND c.oid >= 16384 AND c.relnamespace <> 'croft'::regnamespace AND a.attname <> 'croft_id'
               AND (named OR $4::boolean)
               AND (EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND indnkeyatts = 1 AND indkey[0] = a.attnum)
                    OR EXISTS (SELECT FROM croft.catalog WHERE tbl = c.oid
                               AND definition #> '{bound,rule,unique}' = jsonb_build_array(format('croft_row.%I', a.attname)))
                    OR (named AND a.attname = 'id'))
             ORDER BY named DESC, c.oid, a.attnum",
            &[&self.table.id, &self.column.name, &self.column.type_id, &(is_code && self.distinct > 1)],
        );
        let is_readable = |key: &&Record| {
            relation::owner_of(key.oid(0)).is_some()
                && session::may_select(key.oid(0), key.number(1) as i16)
        };
        keys.iter().filter(is_readable).take(PARENTS_TRIED).find_map(|key| {
            let parent = Relation::try_open(key.oid(0), Lock::Read)?;
            let parent = format!("{}.{}", quote_name(&parent.schema()), quote_name(&parent.name()));
            let rule =
                format!("{} IN (SELECT {} FROM {parent})", self.name, quote_name(key.text(2)));
            holds(self.table, &rule).then(|| Suggestion {
                evidence: format!(
                    "all of its {} are in {parent}.{}",
                    counted(self.distinct, "value"),
                    quote_name(key.text(2))
                ),
                rule,
            })
        })
    }
}
