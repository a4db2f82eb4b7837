//! Applying specs, headers and imports, and exporting a table's checks.

use super::inspect::lint_record;
use crate::catalog::table::{open_owned, open_readable_root, require_checkable};
use crate::error::{Error, SqlState, shorten};
use crate::inspect;
use crate::manage::apply::Applied;
use crate::manage::diff::Action;
use crate::manage::{alter, apply, pins, plan};
use crate::pg::arguments::Jsonb;
use crate::pg::call::Reply;
use crate::pg::error::{OrRaise, attempt_only, rolled_back};
use crate::pg::query::Analysed;
use crate::pg::relation::{Lock, Relation};
use crate::pg::session::search_path;
use crate::pg::{self, Oid, export, names, spi};
use crate::rule::{Request, quote_name};
use crate::spec::header::Header;
use crate::spec::pattern::{BACKEND, Backend, Encoding};
use crate::spec::{self, Format, Import, Kind, Shape, Skipped, Spec, Target, header};

/// The arguments that `apply`, `apply_header` and `import` share.
struct Change {
    table: Oid,
    shape: Shape,
    prune: bool,
    as_load: bool,
}

impl Change {
    fn new(table: Oid, prune: bool, as_load: bool) -> Self {
        let relation = open_owned(table, Lock::Alter);
        require_checkable(&relation);
        Self { table: relation.id(), shape: shape_of(&relation), prune, as_load }
    }

    fn apply(&self, requests: &[Request]) -> Vec<Applied> {
        apply::apply(self.table, requests, self.prune, self.as_load)
    }
}

fn encoding() -> Encoding {
    let sql = "SELECT name::text, pg_encoding_max_length(pg_char_to_encoding(name))::text
               FROM getdatabaseencoding() name";
    let character = |byte: u8| {
        let read =
            || spi::catalog("SELECT chr($1::int)", &[&byte.to_string()])[0].text(0).chars().next();
        Some((byte, attempt_only(|code| code.in_class("22"), read).ok()??))
    };
    let found = &spi::catalog(sql, &[])[0];
    match (found.text(0), found.text(1)) {
        ("UTF8", _) => Encoding::Utf8,
        (name, "1") if name != "SQL_ASCII" => {
            Encoding::SingleByte((0x80..=0xff).filter_map(character).collect())
        }
        _ => Encoding::Other,
    }
}

fn shape_of(relation: &Relation) -> Shape {
    BACKEND.get_or_init(|| Backend {
        encoding: encoding(),
        allow_cancel: pg::check_for_interrupts,
        warn: |warning| warning.warn(),
    });
    // A domain has the category and the output function of its base type.
    let sql = "SELECT attname, typcategory, typoutput::text
               FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
               WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped";
    let column = |record: spi::Record| {
        let kind = match (record.text(1), record.text(2)) {
            (_, "json_out") => Kind::Json,
            (_, "jsonb_out") => Kind::Jsonb,
            (_, "float4out") => Kind::Real,
            (_, "int2out" | "int4out" | "int8out" | "float8out" | "numeric_out") => Kind::Number,
            (_, "bpcharout") => Kind::Padded,
            (_, "cash_out") => Kind::Money,
            (_, "byteaout") => Kind::Bytes,
            (_, "date_out") => Kind::Date,
            (_, "timestamp_out") => Kind::Timestamp,
            (_, "timestamptz_out") => Kind::TimestampTz,
            ("S", _) => Kind::Text,
            _ => Kind::Other,
        };
        (record.text(0).to_owned(), kind)
    };
    let columns = spi::catalog(sql, &[&relation.id()]).into_iter().map(column);
    Shape { schema: relation.schema(), name: relation.name(), columns: columns.collect() }
}

fn cells(Applied { name, rule, action }: Applied) -> Vec<Option<String>> {
    let action = match action {
        Action::Added => "added",
        Action::Kept => "kept",
        Action::Changed => "changed",
        Action::Dropped => "dropped",
    };
    vec![Some(name), Some(rule), Some(action.to_owned())]
}

fn report(applied: Vec<Applied>, skipped: Vec<Skipped>) -> Reply {
    let applied = applied.into_iter().map(cells);
    let skipped = skipped
        .into_iter()
        .map(|Skipped { what, why }| vec![None, Some(what), Some(format!("skipped: {why}"))]);
    Reply::Table(applied.chain(skipped).collect())
}

export!(
    #[function(croft_apply)]
    fn apply(tbl: Oid, spec: Jsonb, prune: bool, as_load: bool) -> Reply {
        let change = Change::new(tbl, prune, as_load);
        apply_spec(&change, &spec.0)
    }
);

fn apply_spec(change: &Change, spec: &str) -> Reply {
    pg::require_room(spec::memory_for(spec));
    let Spec { mut requests, loads, pinned } = Spec::read(spec, &change.shape).or_raise();
    requests.iter().for_each(|request| require_role(request, &change.shape));
    let finish = |applied| {
        pinned.into_iter().for_each(|pinned| pins::set_pinned(change.table, pinned));
        report(applied, Vec::new())
    };
    if change.as_load || loads.is_empty() {
        return finish(change.apply(&requests));
    }
    // Only some checks ask for `as_load`. They are first added as not valid, which keeps the
    // spec's order, and then applied again as a load.
    let loading = |place: &usize| Request { key: false, ..requests[*place].clone() };
    let loading: Vec<Request> = loads.iter().map(loading).collect();
    loads.iter().for_each(|place| requests[*place].not_valid = true);
    let applied = change.apply(&requests);
    apply::apply(change.table, &loading, false, true);
    finish(applied)
}

export!(
    #[function(croft_plan)]
    fn plan(tbl: Oid, spec: Jsonb, prune: bool) -> Reply {
        let relation = open_readable_root(tbl);
        require_checkable(&relation);
        let shape = shape_of(&relation);
        pg::require_room(spec::memory_for(&spec.0));
        let spec = Spec::read(&spec.0, &shape).or_raise();
        spec.requests.iter().for_each(|request| require_role(request, &shape));
        let row = |plan::Planned { outcome, versions, scans, lock }| {
            let changes = versions.as_ref().map(spec::differences);
            [cells(outcome), vec![changes, Some(scans.to_string()), Some(lock.to_owned())]].concat()
        };
        let planned = plan::plan(&relation, &spec.requests, &spec.loads, prune);
        let pin = spec.pinned.and_then(|new| {
            let lock = plan::pin_lock(relation.id(), new)?;
            let changes = serde_json::json!({"pinned": {"old": !new, "new": new}}).to_string();
            let cells =
                [None, Some("pinned"), Some("changed"), Some(&changes), Some("false"), Some(lock)];
            Some(cells.map(|cell| cell.map(str::to_owned)).to_vec())
        });
        Reply::Table(planned.into_iter().map(row).chain(pin).collect())
    }
);

export!(
    #[function(croft_alter_check)]
    fn alter_check(tbl: Oid, name: String, changes: Jsonb) -> Reply {
        let Change { table, shape, .. } = Change::new(tbl, false, false);
        pg::require_room(spec::memory_for(&changes.0));
        Reply::Value(alter::alter(table, &name, |check| {
            let (request, as_load) = spec::altered(&check, &changes.0, &shape).or_raise();
            require_role(&request, &shape);
            (request, as_load)
        }))
    }
);

fn require_role(request: &Request, shape: &Shape) {
    if let Some(role) = &request.options.for_role
        && names::find_role(role).is_none()
    {
        Error::invalid(format!("for_role \"{role}\" does not exist"))
            .about(&shape.name, &request.rule)
            .raise();
    }
}

export!(
    #[function(croft_apply_header)]
    fn apply_header(tbl: Oid, sql: String, prune: bool, as_load: bool) -> Reply {
        let change = Change::new(tbl, prune, as_load);
        pg::require_room(spec::memory_for(&sql));
        let Header { requests, ignored } = header::parse(&sql, &change.shape).or_raise();
        let warn = |what: String, hint: &str| {
            let message = format!("apply_header on {} {what}", change.shape.name);
            Error::new(SqlState::WARNING, message).hint(hint).warn();
        };
        if !ignored.is_empty() {
            warn(
                format!("ignored {}", shorten(&ignored.join("; "))),
                "A check starts with \"-- check:\", \"-- warn:\" or \"-- key:\".",
            );
        }
        let applied = change.apply(&requests);
        if requests.is_empty() && applied.iter().any(|each| matches!(each.action, Action::Dropped))
        {
            warn(
                "dropped every check, since the header has none".to_owned(),
                "To keep checks that a header does not list, pass prune => false.",
            );
        }
        report(applied, Vec::new())
    }
);

export!(
    #[function(croft_import)]
    fn import(tbl: Oid, document: String, format: String, prune: bool, as_load: bool) -> Reply {
        let change = Change::new(tbl, prune, as_load);
        let shape = &change.shape;
        let format = shape.at("format", format.parse()).or_raise();
        let mut schemas = vec![shape.schema.clone()];
        schemas.extend(search_path());
        let find_table = |schema: Option<&str>, name: &str| {
            let has_it = |schema: &&str| names::find_relation(schema, name).is_some();
            let schema = match schema {
                Some(schema) => Some(schema).filter(has_it),
                None => schemas.iter().map(String::as_str).find(has_it),
            };
            Some(format!("{}.{}", quote_name(schema?), quote_name(name)))
        };
        let target =
            Target { shape, find_table: &find_table, allow_cancel: pg::check_for_interrupts };
        pg::require_room(spec::memory_for(&document));
        if matches!(format, Format::Croft) {
            return apply_spec(&change, &target.own_spec(&document).or_raise());
        }
        let mut import = Import::read(&document, format, target).or_raise();
        if !import.repeated_keys.is_empty() {
            let keys = shorten(&import.repeated_keys.join(", "));
            let message =
                format!("import on {} took the last of a repeated key: {keys}", shape.name);
            Error::new(SqlState::SUCCESS, message).notice();
        }
        skip_invalid(&mut import, &change);
        let applied = change.apply(&import.requests);
        if !import.skipped.is_empty() {
            // A dbt post-hook discards the result, so what was skipped goes into a notice too.
            let what: Vec<&str> = import.skipped.iter().map(|each| each.what.as_str()).collect();
            let message =
                format!("import on {} skipped: {}", shape.name, shorten(&what.join("; ")));
            Error::new(SqlState::SUCCESS, message).notice();
        }
        report(applied, import.skipped)
    }
);

/// Skips rules that are invalid here, where `apply` would refuse them: an imported document may
/// hold another dialect of SQL, or a filter on the current time.
fn skip_invalid(import: &mut Import, change: &Change) {
    let verdicts =
        inspect::lint_with_guards(&Relation::open(change.table, Lock::Read), &import.requests);
    for (request, verdict) in std::mem::take(&mut import.requests).into_iter().zip(verdicts) {
        match verdict {
            Err(error) if error.code == SqlState::INVALID_DEFINITION && !request.key => {
                let subject = Error::invalid("").about(&change.shape.name, &request.rule);
                import.skipped.push(Skipped {
                    what: shorten(&request.rule),
                    why: error.message.replacen(&subject.message, "", 1),
                });
            }
            _ => import.requests.push(request),
        }
    }
}

export!(
    #[function(croft_export)]
    fn export(tbl: Oid) -> Reply {
        Reply::Value(Spec::write(&inspect::export(tbl), pins::is_pinned(tbl)))
    }
);

export!(
    #[function(croft_spec_schema)]
    fn spec_schema() -> Reply {
        Reply::Value(spec::schema())
    }
);

export!(
    #[function(croft_lint_header)]
    fn lint_header(sql: String) -> Reply {
        let refuse = |mut error: Error| {
            error.message = format!("CHECK_INVALID: the SQL file: {}", error.message);
            error
        };
        let sql = header::statement(&sql).map_err(refuse).or_raise();
        // This must come first: it is what keeps a second statement from being run below.
        attempt_only(
            |code| code == SqlState::INVALID_DEFINITION,
            || drop(Analysed::new(sql, Default::default(), &[])),
        )
        .map_err(refuse)
        .or_raise();
        Reply::Table(rolled_back(|| {
            // The rules are vetted on an empty table with the view's columns. Vetting plans them, and
            // planning over the view itself would evaluate parts of the user's SELECT.
            spi::run_as_written(&format!("CREATE TEMPORARY VIEW croft_select AS {sql}"));
            spi::run_as_written("CREATE TEMPORARY TABLE croft_header (LIKE pg_temp.croft_select)");
            let found = spi::run_as_written(
                "SELECT 'pg_temp.croft_header'::pg_catalog.regclass::pg_catalog.oid",
            );
            lint_lines(sql, &Relation::open(found.records[0].oid(0), Lock::Read))
        }))
    }
);

fn lint_lines(sql: &str, columns: &Relation) -> Vec<Vec<Option<String>>> {
    pg::require_room(spec::memory_for(sql));
    let (shape, mut rows) = (shape_of(columns), Vec::new());
    for line in header::lines(sql, &shape).or_raise() {
        match shape.at(&format!("line {}", line.number), line.requests) {
            Ok(requests) => {
                let verdicts = inspect::lint(columns, &requests);
                let rules = requests.into_iter().map(|request| Some(request.rule));
                rows.extend(rules.zip(verdicts).map(|(rule, verdict)| lint_record(rule, verdict)));
            }
            Err(error) => rows.push(lint_record(Some(line.text.to_owned()), Err(error))),
        }
    }
    rows
}
