"""All that a Django project needs for croft_checks. Copy it into yours."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import IntegrityError, connection, migrations, transaction
from django.db.models import Model


def add_check(table: str, name: str, rule: str, message: str | None = None) -> migrations.RunSQL:
    """A reversible migration operation."""
    add = "SELECT croft.add_check(%s, %s, name => %s, message => %s)"
    return migrations.RunSQL(
        sql=[(add, [table, rule, name, message])],
        reverse_sql=[("SELECT croft.drop_check(%s, %s)", [table, name])],
    )


def check_now() -> None:
    """Judges the checks that would otherwise wait for the commit."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT croft.check_now()")


@contextmanager
def validated(fields: Mapping[str, str] | None = None) -> Iterator[None]:
    """Undoes a block that breaks a check, and raises ValidationError.

    `fields` maps a check's name to the field that its error belongs to.
    """
    try:
        with transaction.atomic():
            yield
            check_now()
    except IntegrityError as error:
        report = getattr(error.__cause__, "diag", None)
        if report is None or not report.message_primary.startswith("CHECK_FAILED"):
            raise
        field = (fields or {}).get(report.constraint_name, NON_FIELD_ERRORS)
        problem = ValidationError(report.message_hint, code=report.constraint_name)
        raise ValidationError({field: problem}) from error


def allow_flush(*models: type[Model]) -> None:
    """Lets this connection empty tables that have `min_rows` or `whole_table` checks."""
    with connection.cursor() as cursor:
        for model in models:
            cursor.execute("SELECT croft.begin_load(%s)", [model._meta.db_table])
