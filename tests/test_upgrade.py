"""Opening a filled database of the previous format. A second migration is made up to stand for the next."""

import shutil

import pytest
import sqlalchemy

from pixagent import Agent, MockModel, StoreError, sql
from pixagent.store import migrate
from tests.support.helpers import LOOKUP, column, dump, order_status, said

NEXT = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "{new}", "{old}"

def upgrade():
    op.add_column("pixagent_base_turns", sa.Column("mood", sa.Text))
    op.execute("{statement}")
"""


@pytest.fixture
def release(monkeypatch, tmp_path):
    def release(statement):
        history, old = shutil.copytree(migrate.HISTORY, tmp_path / "history"), migrate.REVISION
        new = f"{int(old) + 1:04}"
        (history / "versions/next.py").write_text(NEXT.format(new=new, old=old, statement=statement))
        monkeypatch.setattr(migrate, "HISTORY", history)
        monkeypatch.setattr(migrate, "REVISION", new)

    return release


@pytest.fixture
def engine(build, db):
    """A filled database, as a process that has not opened it yet finds it."""
    build([LOOKUP, "Shipped."], tools=[order_status]).tool_call("Where?")
    return sqlalchemy.create_engine(db, poolclass=sqlalchemy.NullPool)


def test_it_is_upgraded_in_place_with_every_row(engine, db, release):
    views = [f"SELECT * FROM support_{name}" for name in ("memory", "agent", "tools", "config")]
    before = [sql(query, db=db) for query in views]
    release("UPDATE pixagent_base_turns SET mood = 'fine'")
    with pytest.raises(StoreError, match="older format"):
        sql(views[0], db=engine)

    agent = Agent("support", model=MockModel(["Yes."]), tools=[order_status], db=engine)
    assert [sql(query, db=engine) for query in views] == before
    assert sql("SELECT mood FROM pixagent_base_turns", db=engine)["mood"] == ["fine"]
    agent.chat("Sure?")
    assert (
        said(agent.model.requests[0])
        == column(agent.memory, "content")[:3]
        == ["Where?", "Shipped.", "Sure?"]
    )


def test_an_upgrade_that_fails_changes_nothing(engine, db, release):
    before = dump(db)
    release("DELETE FROM missing")
    with pytest.raises(StoreError, match="missing"):
        Agent("support", model=MockModel(), tools=[order_status], db=engine)
    assert dump(db) == before
