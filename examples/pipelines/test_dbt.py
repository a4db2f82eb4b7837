"""Runs examples/dbt. Its tests share one process, since dbt is slow to start."""

import shutil
import subprocess

import psycopg
import pytest
import yaml
from dbt.cli.main import dbtRunner

from conftest import ROOT, repaired

MODELS = ["analytics.weather", "analytics.weather_log", "analytics.weather_history"]
TABLE, LOG, HISTORY = MODELS


class Project:
    def __init__(self, path, db):
        self.path, self.db, self.loads, self.manifest = path, db, 0, None

    def load(self, rows):
        self.loads += 1
        with self.db.connection.cursor().copy("COPY raw_weather FROM STDIN") as copy:
            for row in rows:
                copy.write_row((*row, self.loads))

    def invoke(self, *arguments, succeeds=True):
        """What dbt prints, and what it returns."""
        lines = []

        def keep(event):
            if event.info.level != "debug":
                lines.append(event.info.msg)

        places = ["--project-dir", str(self.path), "--profiles-dir", str(self.path)]
        quick = ["--no-version-check", "--no-write-json", "--log-level-file", "none"]
        result = dbtRunner(self.manifest, [keep]).invoke([*arguments, *places, *quick])
        assert result.success == succeeds, "\n".join([*lines, str(result.exception)])
        return "\n".join(lines), result.result

    def dbt(self, *arguments, succeeds=True):
        self.manifest = self.manifest or self.invoke("parse")[1]
        return self.invoke(*arguments, succeeds=succeeds)[0]

    def build(self, *arguments, succeeds=True):
        return self.dbt("build", "--exclude-resource-type", "test", *arguments, succeeds=succeeds)

    def write(self, name, text):
        (self.path / name).write_text(text)
        self.manifest = None

    def describe(self, model, **entry):
        schema = yaml.safe_load((self.path / "models/schema.yml").read_text())
        others = [each for each in schema["models"] if each["name"] != model]
        schema["models"] = [*others, {"name": model, **entry}]
        self.write("models/schema.yml", yaml.safe_dump(schema))


@pytest.fixture
def project(db, tmp_path, monkeypatch):
    path = tmp_path / "examples/dbt"
    left_by_runs = shutil.ignore_patterns("target", "logs", "dbt_packages", "package-lock.yml")
    shutil.copytree(ROOT / "examples/dbt", path, ignore=left_by_runs)
    shutil.copytree(ROOT / "dbt", tmp_path / "dbt")
    monkeypatch.chdir(path)
    db.run("DROP SCHEMA IF EXISTS analytics CASCADE; DROP TABLE IF EXISTS raw_weather")
    db.run((path / "raw_weather.sql").read_text())
    return Project(path, db)


def test_every_kind_of_model_from_first_load_to_repair(db, months, project):
    january, february, march = months
    project.invoke("deps")

    def all_hold(rows):
        for model in MODELS:
            db.holds(model, rows)
        assert [len(db.checks(model)) for model in MODELS] == [6, 4, 2]

    project.load(january)
    output = project.build()
    assert "CHECK_FAILED (warning) on" in output and "temp > 12" in output
    assert "QUARANTINED" not in output
    all_hold(january)

    project.load(february)
    output = project.build()
    assert output.count("QUARANTINED") == 3
    assert f"1 of {len(february):,} rows set aside" in output
    all_hold(january + february)

    # A rebuild offers the bad row again.
    project.dbt("run", "--select", "weather", "weather_log", "--full-refresh")
    all_hold(january + february)

    for model in MODELS:
        assert db.repair(model) == [(1, 0)]
    all_hold(repaired(january + february))

    # The log now outgrows its batch rule's maximum, which no one load does.
    db.run("UPDATE raw_weather SET wind_speed = 10 WHERE wind_speed >= 200")
    project.load(march)
    assert "QUARANTINED" not in project.build()
    everything = repaired(january + february + march)
    all_hold(everything)

    hot = [("EWR", row[1].replace(year=2014), 451.0, 1.0) for row in january[:100]]
    project.load([*hot, ("EWR", None, 50.0, 1.0)])
    output = project.dbt("run", "--select", "weather", "weather_log", succeeds=False)
    assert "temp < 150: 100 of" in output and "not_null(time_hour): 1 of 101 rows" in output
    all_hold(everything)

    # Only the table models are emptied.
    project.build("--empty")
    db.holds(TABLE, [])
    db.holds(LOG, everything)
    db.holds(HISTORY, everything)
    project.dbt("run", "--empty", "--full-refresh", "--select", "weather_log")
    db.holds(LOG, [])
    assert [len(db.checks(model)) for model in MODELS] == [6, 4, 2]


def test_the_checks_follow_the_project(db, months, project, tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-b", "main"], ["add", "dbt"], ["commit", "--no-gpg-sign", "-m", "."]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    package = {"git": tmp_path.as_uri(), "subdirectory": "dbt", "revision": "main"}
    project.write("packages.yml", yaml.safe_dump({"packages": [package]}))
    project.invoke("deps")

    january, february, march = (month[:300] for month in months)
    project.load(january)
    project.dbt("run", "--select", "+weather_log")

    # The log's check goes on to read the new table.
    db.run("INSERT INTO raw_weather SELECT 'LGA', now(), 50, 1, 0")
    project.dbt("run", "--select", "airports")
    with db.connection.transaction():
        insert = f"INSERT INTO {LOG} SELECT %s, time_hour FROM {LOG}"
        db.run(insert, ["LGA"])
        db.run("SELECT croft.check_now()")
        with pytest.raises(psycopg.IntegrityError, match="airports"), db.connection.transaction():
            db.run(insert, ["SFO"])
            db.run("SELECT croft.check_now()")
        raise psycopg.Rollback

    # A batch rule that is new judges this run's rows, and not the earlier ones with them.
    checks = [
        {"rule": "row_count(max => 400)", "on_failure": "quarantine_batch"},
        {"rule": "origin !~ '\\d|%|x$$'", "message": 'It\'s "odd".'},
        "not_null(origin)",
    ]
    quarantining = {"config": {"meta": {"croft": {"on_failure": "quarantine"}}}}
    known = {"accepted_values": {"arguments": {"values": ["EWR"]}, **quarantining}}
    unknown = {"unique": {"config": {"error_if": ">9"}}}
    later = {"relationships": {"arguments": {"to": "ref('weather')", "field": "origin"}}}
    project.describe(
        "weather_log",
        config={"meta": {"croft": {"checks": checks}, "croft_data_tests": True}},
        columns=[{"name": "origin", "data_tests": ["not_null", known, unknown, later]}],
    )
    stranger = ("LGA", *february[0][1:])
    project.load([*february, stranger])
    output = project.dbt("run", "--select", "weather_log")
    assert output.count("left to dbt test") == 2
    db.holds(LOG, [*january, *february, stranger], quarantined=[stranger])
    assert checks[1]["rule"] in db.checks(LOG)

    # With no spec left, not even this run's rows are judged.
    project.describe("weather_log")
    db.run(f"DELETE FROM {LOG}_quarantine")
    march.append((None, *march[0][1:]))
    project.load(march)
    project.dbt("run", "--select", "weather_log")
    db.holds(LOG, january + february + march, quarantined=[])
    assert db.checks(LOG) == []

    # A rule may come with the column that it reads.
    db.run("ALTER TABLE raw_weather ADD humid int DEFAULT 50")
    project.describe("weather_log", config={"meta": {"croft": {"checks": ["humid <= 100"]}}})
    project.dbt("run", "--select", "weather_log")
    assert db.checks(LOG) == ["humid <= 100"]
