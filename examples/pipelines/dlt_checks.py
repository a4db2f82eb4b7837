"""Runs a dlt pipeline under checks. Copy this file into your project."""

import json
from collections.abc import Mapping
from typing import Any

import dlt


def run_checked(
    pipeline: dlt.Pipeline, data: Any, specs: Mapping[str, Mapping[str, Any]]
) -> dict[str, int]:
    """Like `pipeline.run(data)`, with each table's spec in force from its first row.

    Returns how many rows of this run each table has quarantined.
    """
    pipeline.sync_destination()
    pipeline.extract(data)
    pipeline.normalize()
    # Makes the tables and their new columns, which the rules need, without loading anything.
    pipeline.sync_schema()
    with pipeline.sql_client() as client, client.begin_transaction():
        for table, spec in specs.items():
            name = client.make_qualified_table_name(table)
            client.execute_sql("SELECT croft.apply(%s, %s)", name, json.dumps(spec))

    loads = list(pipeline.load().loads_ids)

    quarantined = dict.fromkeys(specs, 0)
    with pipeline.sql_client() as client:
        for table in specs:
            found = client.execute_sql(
                "SELECT DISTINCT quarantine::text FROM croft.checks"
                " WHERE tbl = %s::regclass AND quarantine IS NOT NULL",
                client.make_qualified_table_name(table),
            )
            for (quarantine,) in found or []:
                source = quarantine.replace("%", "%%")
                count = f"SELECT count(*) FROM {source} WHERE _dlt_load_id = ANY(%s)"
                with client.execute_query(count, loads) as cursor:
                    quarantined[table] += cursor.fetchall()[0][0]
    return quarantined
