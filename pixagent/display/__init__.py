"""How our objects look in a notebook. Nothing that draws is imported until something is drawn."""

from pixagent.agent import Agent
from pixagent.conversation import Conversation
from pixagent.events import RunResult
from pixagent.runtime.explaining import StoredTurn
from pixagent.search.finder import Hits
from pixagent.store.read import Table
from pixagent.store.rows import Rows


def attach() -> None:
    """Give the classes the method that notebooks look for, so that they need not know this package."""
    for cls in (Agent, Conversation, Hits, Rows, RunResult, StoredTurn, Table):
        cls._repr_html_ = _repr_html_  # type: ignore[union-attr]


def _repr_html_(self: object) -> str:
    from pixagent.display.pages import page

    return page(self)
