"""The command as a process: in a terminal, and in a pipe."""

import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from pixagent import sql
from tests.support.desk import HOSTILE, MARKUP, desk, hostile_desk
from tests.support.helpers import ROOT, start_python

pexpect = pytest.importorskip("pexpect")
pytestmark = pytest.mark.slow

MAIN = "from pixagent.cli import main; main()"
PROGRAM = """
import time
from pixagent.events import TextEvent
from tests.support.desk import *
from tests.support.helpers import said

def answer(request):
    if results := request.messages[-1].results:
        return f"The tool said: {results[0].text}"
    return REFUND if said(request)[-1] == "refund" else f"Heard: {said(request)}"

def stream(request):
    if said(request)[-1:] == ["stall"]:
        yield TextEvent("Once upon")
        time.sleep(600)
    yield from MockModel.stream(agent.model, request)

agent = desk(script=answer)
agent.model.stream = stream
"""


def terminal(*arguments, code=MAIN):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    options = {"env": environment, "encoding": "utf-8", "timeout": 120, "dimensions": (40, 200)}
    return closing(pexpect.spawn(sys.executable, ["-c", code, *arguments], **options))


def exchange(child, *lines):
    """Wait for a text, type the next, and so on."""
    for awaited, typed in zip(lines[::2], lines[1::2], strict=True):
        child.expect_exact(awaited)
        child.send(typed)


def test_ctrl_c_cancels_only_the_turn():
    Path("program.py").write_text(PROGRAM)
    with terminal("chat", "program:agent") as child:
        exchange(child, "> ", "first\n", "> ", "stall\n", "Once upon", "\x03", "Cancelled", "")
        exchange(child, "> ", "second\n", """Heard: ['first', "Heard: ['first']", 'second']""", "")
        exchange(child, "> ", "\x04", pexpect.EOF, "")
        assert child.wait() == 0
    assert sql("SELECT status FROM support_agent")["status"] == ["completed", "cancelled", "completed"]


def test_chat_asks_before_a_call_that_needs_approval():
    Path("program.py").write_text(PROGRAM)
    with terminal("chat", "program:agent") as child:
        for reply, outcome in [("y\n", "said: refunded 30"), ("\n", "denied"), ("\x04", "Undecided")]:
            exchange(child, "> ", "refund\n", "Allow refund(amount=30)?", reply, outcome, "")
    assert sql("SELECT status FROM support_tools")["status"] == ["ok", "denied", "awaiting_approval"]


def test_ctrl_c_ends_an_endless_query(db):
    desk(db)
    query = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT count(*) FROM n"
    with terminal(
        "sql", query, "--db", db, code=f"import pixagent.cli, psycopg; print('ready'); {MAIN}"
    ) as child:
        child.expect_exact("ready")
        time.sleep(2)
        child.sendintr()
        assert "Traceback" not in child.read()
        assert child.wait() == 130


def test_a_terminal_obeys_nothing_in_a_message():
    hostile_desk(None)
    for command in (["show", "support", HOSTILE], ["sql", "SELECT content FROM support_memory"]):
        with terminal(*command) as child:
            screen = child.read()
        assert MARKUP in screen and r"\x1b[2J" in screen
        assert not any(escape in screen for escape in ("\x1b[2J", "\x1b]0", "\x07", "\x9b", "\u202e"))


@pytest.mark.parametrize("command", [["sql", "SELECT * FROM support_memory"], ["show", "support", "-n0"]])
def test_a_reader_may_leave_early(command):
    desk().conversation().append([{"role": "user", "content": "Zürich 東京 " * 200}] * 200)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "ascii"}
    with start_python(MAIN, *command, stderr=subprocess.PIPE, env=environment, encoding="utf-8") as process:
        assert "Zürich 東京" in process.stdout.read(1_000)
        process.stdout.close()
        assert process.stderr.read() == ""
