"""Tables"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "teams",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("seats", sa.Integer, nullable=False),
    )
    op.create_table(
        "members",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("team_id", sa.Integer, sa.ForeignKey("teams.id"), index=True),
        sa.Column("email", sa.Text, nullable=False),
        sa.Column("age", sa.Integer, nullable=False),
    )
    op.create_table(
        "leads",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("email", sa.Text, nullable=False),
        sa.Column("source", sa.Enum("web", "fair", name="source"), nullable=False),
    )


def downgrade() -> None:
    # A quarantine table outlives its check.
    op.drop_table("leads_quarantine", if_exists=True)
    for table in ["leads", "members", "teams"]:
        op.drop_table(table)
    op.execute("DROP TYPE source")
