from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy.orm import Session

from checks import judge_commits
from models import engine


@pytest.fixture(scope="session")
def migrated():
    config = Config(Path(__file__).with_name("alembic.ini"))
    command.upgrade(config, "head")
    yield config
    command.downgrade(config, "base")


@pytest.fixture
def connection(migrated):
    """Its transaction is rolled back after the test."""
    with engine.connect() as connection:
        connection.begin()
        yield connection


@pytest.fixture
def session(connection):
    """Its commits save nothing, but fail where real ones would."""
    with Session(connection, join_transaction_mode="create_savepoint") as session:
        judge_commits(session)
        yield session
