"""Checks"""

from alembic import op

from checks import AddAssertion, AddCheck

revision = "0002"
down_revision = "0001"

OPERATIONS = [
    AddCheck("members", "email_shape", "email LIKE '%@%'", message="Enter an email address."),
    AddCheck("members", "email_free", "unique(lower(email))", message="That address is taken."),
    AddCheck("members", "adult", "age >= 18", message="Members must be adults."),
    AddCheck("leads", "email_shape", "email LIKE '%@%'", on_failure="quarantine"),
    AddAssertion(
        "seats",
        """NOT EXISTS (SELECT FROM teams t
           WHERE t.seats < (SELECT count(*) FROM members m WHERE m.team_id = t.id))""",
        message="The team has no free seat.",
    ),
]


def upgrade() -> None:
    for operation in OPERATIONS:
        op.invoke(operation)


def downgrade() -> None:
    for operation in reversed(OPERATIONS):
        op.invoke(operation.reverse())
