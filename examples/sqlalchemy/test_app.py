import shutil
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from checks import FORM, AddCheck, drop_checks, form_errors, without_checks
from models import Base, Member, Team, engine

FIELDS = ["email", "age"]
NO_SEAT = {FORM: ["The team has no free seat."]}


def failed_commit(session):
    with pytest.raises(IntegrityError) as caught:
        session.commit()
    session.rollback()
    return form_errors(caught.value, FIELDS)


def overfill_a_team(session):
    team = Team(seats=1)
    session.add(team)
    session.flush()
    session.add_all(Member(team_id=team.id, email=f"{n}@example.com", age=30) for n in "ab")
    return team


def test_every_failing_field_is_marked_at_once(session):
    session.add(Member(email="ada", age=9))
    assert failed_commit(session) == {
        "email": ["Enter an email address."],
        "age": ["Members must be adults."],
    }


def test_a_taken_address_is_an_error_on_its_field(session):
    session.add(Member(email="ada@example.com", age=36))
    session.commit()
    session.add(Member(email="ADA@example.com", age=36))
    assert failed_commit(session) == {"email": ["That address is taken."]}
    assert session.query(Member).count() == 1


def test_other_integrity_errors_pass_through(session):
    session.add(Member(email=None, age=36))
    with pytest.raises(IntegrityError, match="not-null"):
        failed_commit(session)


def test_a_real_commit_fails(migrated):
    with Session(engine) as session:
        overfill_a_team(session)
        session.flush()
        assert failed_commit(session) == NO_SEAT
        assert session.query(Team).count() == 0


def test_a_commit_that_will_be_rolled_back_fails_too(session):
    overfill_a_team(session)
    assert failed_commit(session) == NO_SEAT
    session.add(Team(seats=1))
    session.commit()


def test_a_rule_may_be_broken_until_the_commit(session):
    with session.begin_nested():
        team = overfill_a_team(session)
    team.seats = 2
    session.commit()
    assert session.query(Member).count() == 2
    with Session(engine) as other:
        assert other.query(Member).count() == 0


def test_autogenerate_writes_an_empty_revision(migrated, tmp_path):
    scripts = shutil.copytree(Path(__file__).with_name("migrations"), tmp_path / "migrations")
    config = Config(migrated.config_file_name)
    config.set_main_option("script_location", str(scripts))
    revision = command.revision(config, autogenerate=True)
    assert "op." not in Path(revision.path).read_text()


def proposals(connection, **options):
    context = MigrationContext.configure(connection, opts=options)
    return {(action, thing.name) for action, thing in compare_metadata(context, Base.metadata)}


def test_autogenerate_needs_the_filter(connection):
    assert {action for action, _ in proposals(connection)} == {"remove_index", "remove_table"}


def test_autogenerate_still_sees_what_checks_did_not_make(connection):
    connection.exec_driver_sql("CREATE TABLE old_quarantine (); CREATE INDEX mine ON members (age)")
    found = proposals(connection, include_name=without_checks(connection), include_schemas=True)
    assert found == {("remove_table", "old_quarantine"), ("remove_index", "mine")}


def test_a_drop_is_reversible_and_keeps_every_option(connection):
    op = Operations(MigrationContext.configure(connection))
    message = "It's 100% :wrong \\ %(here)s"
    add = AddCheck("teams", "few", "seats < 9", message=message, tolerance_rate=0.5, not_valid=True)
    stored = sa.text(
        "SELECT message, tolerance_rate, validated FROM croft.checks WHERE name = 'few'"
    )
    op.invoke(add)
    drop = add.reverse()
    op.invoke(drop)
    assert connection.execute(stored).all() == []
    op.invoke(drop.reverse())
    assert connection.execute(stored).all() == [(message, 0.5, False)]


def test_drop_all_leaves_nothing(connection):
    Base.metadata.drop_all(connection)
    assert sa.inspect(connection).get_table_names() == ["alembic_version"]


def test_drop_all_keeps_the_checks_of_other_tables(connection):
    Base.metadata.drop_all(connection, tables=[Base.metadata.tables["leads"]])
    assert connection.scalar(sa.text("SELECT count(*) FROM croft.checks")) == 4


def test_drop_all_needs_the_listener(connection):
    sa.event.remove(Base.metadata, "before_drop", drop_checks)
    try:
        with pytest.raises(sa.exc.DBAPIError) as caught:
            Base.metadata.drop_all(connection)
    finally:
        sa.event.listen(Base.metadata, "before_drop", drop_checks)
    assert caught.value.orig.sqlstate == "2BP01"
