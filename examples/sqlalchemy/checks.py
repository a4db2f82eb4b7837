"""All that a SQLAlchemy and Alembic project needs for croft_checks. Copy it into yours."""

import json
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import sqlalchemy as sa
from alembic.operations import MigrateOperation, Operations
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session
from sqlalchemy.types import TypeEngine, UserDefinedType

# form_errors reads JSON. The ORM expects an id back for every row, so none may be set aside.
OPTIONS = "-c croft_checks.error_format=json -c croft_checks.quarantine=off"

# Where form_errors puts the messages that belong to no field.
FORM = "__all__"


class _Untyped(UserDefinedType[str]):
    """Text sent with no cast, so that the server gives it the type of its argument."""

    cache_ok = True

    def literal_processor(self, dialect: sa.Dialect) -> Any:
        text: TypeEngine[str] = sa.String()
        return text.literal_processor(dialect)


def _call(function: str, **arguments: object) -> sa.Executable:
    named = [
        sa.column(name).op("=>")(sa.literal(str(value), _Untyped()))
        for name, value in arguments.items()
        if value is not None
    ]
    return sa.select(getattr(sa.func.croft, function)(*named))


class _Add(MigrateOperation):
    add: sa.Executable
    drop: sa.Executable

    def reverse(self) -> "Drop":
        return Drop(self)


class AddCheck(_Add):
    """Adds a check. The options are those of croft.add_check."""

    def __init__(self, table: str, name: str, rule: str, **options: object) -> None:
        self.add = _call("add_check", tbl=table, name=name, rule=rule, **options)
        self.drop = _call("drop_check", tbl=table, name=name)


class AddAssertion(_Add):
    """Adds an assertion. The options are those of croft.add_assertion."""

    def __init__(self, name: str, condition: str, **options: object) -> None:
        self.add = _call("add_assertion", name=name, condition=condition, **options)
        self.drop = _call("drop_assertion", name=name, tbl=options.get("tbl"))


class Drop(MigrateOperation):
    """Drops what an AddCheck or AddAssertion added."""

    def __init__(self, added: _Add) -> None:
        self.added = added

    def reverse(self) -> _Add:
        return self.added


@Operations.implementation_for(_Add)
def _add(operations: Operations, operation: _Add) -> None:
    operations.execute(operation.add)


@Operations.implementation_for(Drop)
def _drop(operations: Operations, operation: Drop) -> None:
    operations.execute(operation.added.drop)


def _is_installed(connection: sa.Connection) -> bool:
    return connection.scalar(sa.text("SELECT to_regclass('croft.checks')")) is not None


_MADE_BY_CHECKS = sa.text("""
    SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid IN (SELECT quarantine FROM croft.checks)
       OR c.oid IN (SELECT indexrelid FROM pg_index JOIN croft.catalog ON tbl = indrelid
                    WHERE definition ->> 'index' = relname)
""")


def without_checks(connection: sa.Connection) -> Callable[[str | None, str, Any], bool]:
    """Alembic's `include_name`, which hides the indexes and tables that checks have made."""

    # Not asked at once: Alembic does not commit a transaction that it finds already open.
    @cache
    def made() -> set[tuple[str, str]]:
        if not _is_installed(connection):
            return set()
        return {(row.nspname, row.relname) for row in connection.execute(_MADE_BY_CHECKS)}

    def include_name(name: str | None, kind: str, parents: Mapping[str, str | None]) -> bool:
        if kind == "schema":
            return name != "croft"
        schema = parents.get("schema_name") or connection.dialect.default_schema_name
        return kind not in ("table", "index") or (schema, name) not in made()

    return include_name


def drop_checks(
    metadata: sa.MetaData, connection: sa.Connection, tables: Collection[sa.Table], **_: object
) -> None:
    """A metadata's "before_drop" listener, without which a table that a rule reads cannot go."""
    if not _is_installed(connection):
        return
    names = [connection.dialect.identifier_preparer.format_table(table) for table in tables]
    find = sa.text(
        "SELECT tbl::text, name, quarantine::text FROM croft.checks"
        " WHERE tbl IN (SELECT to_regclass(t) FROM unnest(CAST(:names AS text[])) t)"
    )
    found = connection.execute(find, {"names": names}).all()
    for check in found:
        connection.execute(_call("drop_check", tbl=check.tbl, name=check.name))
    # These would outlive their tables, and keep the enum types of their columns from going.
    for quarantine in {check.quarantine for check in found} - {None}:
        connection.exec_driver_sql(
            f"DROP TABLE {quarantine}", execution_options={"no_parameters": True}
        )


def judge_commits(session: Session) -> None:
    """Has a session whose commits only release a savepoint judge checks as a real commit would."""

    @sa.event.listens_for(session, "before_commit")
    def check_now(session: Session) -> None:
        if not session.in_nested_transaction():
            session.flush()
            session.execute(_call("check_now"))


def form_errors(error: DBAPIError, fields: Collection[str]) -> dict[str, list[str]]:
    """The messages of the failed checks, by field. Any other error is raised again."""
    report = getattr(error.orig, "diag", None)
    if report is None or not (report.message_primary or "").startswith("CHECK_FAILED"):
        raise error
    errors: dict[str, list[str]] = {}
    for result in json.loads(report.message_detail)["results"]:
        if not result["ok"]:
            for field in [name for name in result["columns"] if name in fields] or [FORM]:
                errors.setdefault(field, []).append(result["message"] or result["check"])
    return errors
