"""Hourly weather at New York's airports, a month to a load. One February wind is 1,048 mph."""

import csv
import os
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pytest

os.environ["DO_NOT_TRACK"] = "1"
os.environ["DBT_SEND_ANONYMOUS_USAGE_STATS"] = "false"
os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"

ROOT = Path(__file__).parents[2]
COLUMNS = ["origin", "time_hour", "temp", "wind_speed"]


def real_months(path):
    def number(text):
        return None if text == "NA" else float(text)

    months = {"1": [], "2": [], "3": []}
    with path.open() as file:
        for row in csv.DictReader(file):
            if row["month"] in months and row["origin"] != "LGA":
                at = datetime.fromisoformat(row["time_hour"])
                values = (row["origin"], at, number(row["temp"]), number(row["wind_speed"]))
                months[row["month"]].append(values)
    return list(months.values())


def generated_months():
    def row(origin, month, hour):
        at = datetime(2013, month, 1, tzinfo=UTC) + timedelta(hours=hour)
        is_bad = (origin, month, hour) == ("EWR", 2, 267)
        return (origin, at, 11.5 + hour % 50, 1048.36 if is_bad else hour % 30 + 0.5)

    return [
        [row(origin, month, hour) for origin in ("EWR", "JFK") for hour in range(670)]
        for month in (1, 2, 3)
    ]


@pytest.fixture(scope="session")
def months():
    path = Path(os.environ.get("CROFT_DATA", ROOT / "../shared/data")) / "weather.csv"
    return real_months(path) if path.exists() else generated_months()


def is_bad(row):
    return (row[3] or 0) >= 200


def repaired(rows):
    return [(*row[:3], 10.0) if is_bad(row) else row for row in rows]


class Database:
    def __init__(self, connection):
        self.connection = connection
        self.run = connection.execute

    def rows(self, query):
        return self.run(query).fetchall()

    def checks(self, table):
        query = "SELECT rule FROM croft.checks WHERE tbl = %s::regclass AND enforced"
        return sorted(rule for (rule,) in self.run(query, [table]))

    def holds(self, table, offered, quarantined=None):
        """Each row is there exactly once: in the quarantine if it is bad, and else in the table."""
        if quarantined is None:
            quarantined = [row for row in offered if is_bad(row)]
        select = f"SELECT {', '.join(COLUMNS)} FROM {table}"
        assert Counter(self.rows(f"{select}_quarantine")) == Counter(quarantined)
        assert Counter(self.rows(select)) == Counter(offered) - Counter(quarantined)

    def repair(self, table, upsert=False):
        self.run(f"UPDATE {table}_quarantine SET wind_speed = 10")
        return self.rows(f"SELECT * FROM croft.replay('{table}'{', upsert => true' * upsert})")


@pytest.fixture
def db():
    with psycopg.connect(autocommit=True) as connection:
        yield Database(connection)
