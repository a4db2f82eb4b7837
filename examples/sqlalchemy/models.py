from sqlalchemy import Enum, ForeignKey, Text, create_engine, event
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from checks import OPTIONS, drop_checks

# PGHOST, PGPORT, PGUSER and PGDATABASE say where the database is, and who connects.
engine = create_engine("postgresql+psycopg://", connect_args={"options": OPTIONS})


class Base(DeclarativeBase):
    pass


event.listen(Base.metadata, "before_drop", drop_checks)


class Team(Base):
    __tablename__ = "teams"

    id: Mapped[int] = mapped_column(primary_key=True)
    seats: Mapped[int]


class Member(Base):
    __tablename__ = "members"

    id: Mapped[int] = mapped_column(primary_key=True)
    team_id: Mapped[int | None] = mapped_column(ForeignKey("teams.id"), index=True)
    email: Mapped[str] = mapped_column(Text)
    age: Mapped[int]


class Lead(Base):
    """Loaded in bulk by another program, which wants its bad rows set aside."""

    __tablename__ = "leads"

    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(Text)
    source: Mapped[str] = mapped_column(Enum("web", "fair", name="source"))
