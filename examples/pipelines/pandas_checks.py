"""Writes a DataFrame under checks, through psycopg 3. Copy this file into your project."""

import json
from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd
from pandas.io.sql import get_schema  # type: ignore[attr-defined]
from psycopg import Connection
from psycopg.errors import Diagnostic
from sqlalchemy import Engine, inspect, text


def to_sql_checked(
    frame: pd.DataFrame,
    table: str,
    engine: Engine,
    spec: Mapping[str, Any],
    if_exists: Literal["append", "replace"] = "append",
    schema: str | None = None,
) -> list[str]:
    """Like `frame.to_sql`, in one transaction, with `spec` in force from the first row.

    Returns the server's notices, such as warnings and quarantined counts.
    """
    notices: list[str] = []

    def keep(notice: Diagnostic) -> None:
        notices.append(notice.message_primary or "")

    quote = engine.dialect.identifier_preparer.quote
    name = ".".join(quote(part) for part in (schema, table) if part)
    with engine.connect() as connection:
        driver = connection.connection.driver_connection
        assert isinstance(driver, Connection), "connect with postgresql+psycopg://"
        driver.add_notice_handler(keep)
        try:
            with connection.begin():
                if not inspect(connection).has_table(table, schema):
                    create = get_schema(frame, table, con=connection, schema=schema)
                    driver.execute(create.encode())
                # The pin gives the checks to the table that "replace" makes.
                connection.execute(
                    text("SELECT croft.apply(CAST(:name AS regclass), CAST(:spec AS jsonb))"),
                    {"name": name, "spec": json.dumps({**spec, "pinned": True})},
                )
                frame.to_sql(
                    table,
                    connection,
                    schema=schema,
                    if_exists=if_exists,
                    index=False,
                    method="multi",
                    # A statement may have 65,535 parameters.
                    chunksize=min(1000, 65535 // len(frame.columns)),
                )
        finally:
            driver.remove_notice_handler(keep)
    return notices
