"""Runs a model's SQL on a user's database (docs/sql-tool.md).

We are a guest there: the database may hold none of our tables, and it gets none. The model's SQL is
never parsed here. The database says what a statement would touch, and refuses every change.
"""

from pixagent.store.guest.guard import Answer, Limits
from pixagent.store.guest.reader import Reader

__all__ = ["Answer", "Limits", "Reader"]
