import pandas as pd
import pytest
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import IntegrityError

from conftest import COLUMNS, repaired
from pandas_checks import to_sql_checked

SPEC = {
    "key": ["origin", "time_hour"],
    "checks": [
        {"rule": "wind_speed < 200", "on_failure": "quarantine"},
        # No one statement has this many.
        {"rule": "row_count(min => 1200)", "deferred": True},
    ],
}


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_load_repair_and_load_again(db, months, mode):
    january, february, march = months
    table = f"weather_{mode}"
    engine = create_engine("postgresql+psycopg://", poolclass=NullPool)

    def load(rows):
        notices = to_sql_checked(pd.DataFrame(rows, columns=COLUMNS), table, engine, SPEC, mode)
        assert len(db.checks(table)) == 4
        return [notice for notice in notices if notice.startswith("QUARANTINED")]

    assert load(january) == []
    db.holds(table, january)

    (notice,) = load(february)
    assert ": 1 of 1,000 rows set aside" in notice
    offered = january + february if mode == "append" else february
    db.holds(table, offered)

    assert db.repair(table) == [(1, 0)]
    db.holds(table, repaired(offered))

    with pytest.raises(IntegrityError, match="row_count.* 1,100 rows"):
        load(march[:1100])
    db.holds(table, repaired(offered))

    assert load(march) == []
    db.holds(table, repaired(offered) + march if mode == "append" else march)
