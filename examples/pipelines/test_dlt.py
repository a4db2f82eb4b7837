import os
from urllib.parse import quote

import dlt
import pytest
from dlt.pipeline.exceptions import PipelineStepFailed

from conftest import COLUMNS, repaired
from dlt_checks import run_checked

KEY = ["origin", "time_hour"]
WIND = {"rule": "wind_speed < 200", "on_failure": "quarantine"}


@pytest.fixture
def loader(tmp_path, monkeypatch):
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path))

    def make(dataset, disposition, spec, replace_strategy=None):
        credentials = {
            # dlt puts it into a URL as it is, and it may be a socket's directory.
            "host": quote(os.environ["PGHOST"], safe=""),
            "port": int(os.environ.get("PGPORT", 5432)),
            "database": os.environ["PGDATABASE"],
            "username": os.environ["PGUSER"],
            "password": os.environ.get("PGPASSWORD", "unused"),
        }
        destination = dlt.destinations.postgres(credentials, replace_strategy=replace_strategy)
        pipeline = dlt.pipeline(
            dataset, str(tmp_path), destination=destination, dataset_name=dataset
        )
        assert not pipeline.run_context.runtime_config.dlthub_telemetry

        def load(rows):
            records = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
            resource = dlt.resource(
                [records], name="weather", write_disposition=disposition, primary_key=KEY
            )
            return run_checked(pipeline, resource, {"weather": spec})["weather"]

        return load

    return make


def test_append(db, months, loader):
    january, february, march = months
    load = loader("appended", "append", {"key": KEY, "checks": [WIND]})
    assert load(january) == 0
    db.holds("appended.weather", january)
    assert load(february) == 1
    db.holds("appended.weather", january + february)
    assert db.repair("appended.weather") == [(1, 0)]
    db.holds("appended.weather", repaired(january + february))
    assert load(march) == 0
    db.holds("appended.weather", repaired(january + february + march))


def test_the_first_load_is_judged(db, months, loader):
    rows = months[1][200:300]
    assert loader("first", "append", {"checks": [WIND]})(rows) == 1
    db.holds("first.weather", rows)


def test_merge_keeps_the_last_good_row(db, months, loader):
    january, february, march = months
    spec = {"key": KEY, "checks": [{**WIND, "quarantine_updates": True}]}
    load = loader("merged", {"disposition": "merge", "strategy": "upsert"}, spec)
    assert load(january) == 0
    db.holds("merged.weather", january)

    bad_update, good_update = (*january[0][:3], 999.0), (*january[1][:3], 1.0)
    assert load([bad_update, good_update, *february]) == 2
    current = [bad_update, good_update, *january[2:], *february]
    db.holds("merged.weather", [january[0], *current])

    assert db.repair("merged.weather", upsert=True) == [(2, 0)]
    db.holds("merged.weather", repaired(current))
    assert load(march) == 0
    db.holds("merged.weather", repaired(current + march))


def test_merge_by_delete_and_insert_leaves_a_bad_update_to_be_replayed(db, months, loader):
    rows = months[0][:100]
    load = loader("reinserted", "merge", {"key": KEY, "checks": [WIND]})
    assert load(rows) == 0
    rows[0] = (*rows[0][:3], 999.0)
    assert load(rows[:10]) == 1
    db.holds("reinserted.weather", rows)
    assert db.repair("reinserted.weather") == [(1, 0)]
    db.holds("reinserted.weather", repaired(rows))


@pytest.mark.parametrize(
    "strategy", ["truncate-and-insert", "insert-from-staging", "staging-optimized"]
)
def test_replace(db, months, loader, strategy):
    january, february, march = (month[:600] for month in months)
    dataset = strategy.replace("-", "_")
    table = f"{dataset}.weather"
    spec = {"key": KEY, "checks": [WIND, "temp < 150"]}
    if strategy == "staging-optimized":
        spec["pinned"] = True
    load = loader(dataset, "replace", spec, strategy)
    assert load(january) == 0
    db.holds(table, january)
    assert load(february) == 1
    db.holds(table, february)
    assert db.repair(table) == [(1, 0)]
    db.holds(table, repaired(february))
    assert load(march) == 0
    db.holds(table, march)
    assert len(db.checks(table)) == 4

    with pytest.raises(PipelineStepFailed, match="CHECK_FAILED .*temp < 150"):
        load([(*january[0][:2], 451.0, 1.0)])
    # This strategy commits its TRUNCATE before it loads.
    db.holds(table, [] if strategy == "truncate-and-insert" else march)
