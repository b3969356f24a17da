"""One module for each framework, which imports only in that framework's environment.

Each has a `Contender`, built with the path of its database and a `Mode`. It reaches the model by
OPENAI_BASE_URL, shows it the last five turns, and has stored a turn by the time it returns.
"""

import sqlite3
from contextlib import closing
from typing import Literal

Mode = Literal["chat", "tool", "stream", "async"]

MODEL = "gpt-4o-mini"
SYSTEM_PROMPT = "You help customers."
TURNS_IN_WINDOW = 5


def order_status(order_id: str) -> dict:
    """Look up where an order is."""
    return {"order_id": order_id, "status": "shipped"}


def count(path: str, query: str) -> int:
    """Ask on a new connection, which sees only what is committed."""
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchone()[0]
