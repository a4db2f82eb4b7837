from alembic import context

from checks import without_checks
from models import Base, engine


def migrate() -> None:
    with context.begin_transaction():
        context.run_migrations()


if context.is_offline_mode():
    context.configure(url=engine.url, literal_binds=True, dialect_opts={"paramstyle": "named"})
    migrate()
else:
    with engine.connect() as connection:
        context.configure(
            connection, target_metadata=Base.metadata, include_name=without_checks(connection)
        )
        migrate()
