"""Small things that many tests need."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import sqlalchemy

from pixagent import ToolCall

ROOT = Path(__file__).parents[2]
LOOKUP = ToolCall("order_status", {"order_id": "A-1"})


def order_status(order_id: str) -> dict:
    """Look up where an order is."""
    return {"order_id": order_id, "status": "shipped"}


def said(request):
    """The texts of a request that a MockModel got, without its tool exchanges."""
    return [message.text for message in request.messages if message.text]


def told(request):
    """The results of the latest tool calls in a request."""
    return next(message.results for message in reversed(request.messages) if message.results)


def column(table, name):
    return table.collect()[name]


def execute(db, statement, **params):
    """Run SQL as the application would, on a connection of its own."""
    engine = sqlalchemy.create_engine(db, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        result = connection.execute(sqlalchemy.text(statement), params)
        return result.all() if result.returns_rows else None


def dump(db):
    """Every value in every base table, as one text."""
    engine = sqlalchemy.create_engine(db, poolclass=sqlalchemy.NullPool)
    tables = [name for name in sqlalchemy.inspect(engine).get_table_names() if name.startswith("pixagent")]
    rows = [row for name in sorted(tables) for row in execute(db, f"SELECT * FROM {name}")]
    return "\n".join(sorted(repr(tuple(row)) for row in rows))


def start_python(code, *arguments, **options):
    """A new interpreter that can import the tests' own modules."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    options = {
        "stdout": subprocess.PIPE,
        "text": True,
        "env": os.environ | {"PYTHONPATH": str(ROOT)},
    } | options
    return subprocess.Popen(command, **options)


def python(code, *arguments):
    with start_python(code, *arguments) as process:
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return output.strip()


def eventually(condition, seconds=30):
    """Wait for something that another thread or process brings about."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value
