"""The command, run in this process. test_cli_processes.py has terminals, pipes and signals."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from pixagent import Agent, ApprovalRequired, MockModel, sql
from pixagent.cli import main, terminal
from pixagent.store.cells import CONTROLS
from tests.support.desk import HOSTILE, MARKUP, SCRIPT, busy_desk, desk, hostile_desk, refund
from tests.support.helpers import dump, execute
from tests.support.loopback import KEY, Fail, Say
from tests.support.openai_servers import ChatServer
from tests.support.postgres import PASSWORD

READING = [
    ["agents"],
    ["conversations", "support"],
    ["show", "support", "ticket-1"],
    ["show", "support", "--turn", "lookup"],
    ["search", "support", "parcel"],
    ["sql", "SELECT * FROM support_agent"],
    ["usage"],
    ["approvals"],
    ["export", "support", "ticket-1"],
]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        assert self.status and not self.out
        assert re.fullmatch("pixagent: [^\n]+\n", self.err)
        return self.err


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setenv("PIXAGENT_DB", "")  # so that what the command sets is undone
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, typed="", tty=False):
        monkeypatch.setattr(sys, "argv", ["pixagent", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        monkeypatch.setattr(sys.stdout, "isatty", lambda: tty)
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def agent(db, monkeypatch, run):
    monkeypatch.setenv("PIXAGENT_DB", db)
    return busy_desk(db)


@pytest.fixture
def server(monkeypatch):
    with ChatServer() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server


def files():
    return sorted(path.name for path in Path().iterdir())


def pick(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_demo_shows_a_rollback_and_leaves_nothing_behind(run):
    status, out, _ = run("demo")
    assert status == 0 and "MockModel" in out and "Your name is Ada." in out
    memory = out.partition("support_demo_memory")[2].partition("support_demo_agent")[0]
    assert "Order A-1 has shipped." in memory and "Grace" not in memory
    assert re.search(r"failed +Please call me Grace", out)
    assert files() == []


def test_demo_takes_a_real_model_and_keeps_its_tables(run, server):
    server.play("Hi.", Say(calls=[("order_status", {"order_id": "A-1"})]), "Shipped.", "Fine.", "Ada.")
    assert run("demo", "--model", "openai-chat/gpt-6-luna", "--db", "kept.db").status == 0
    answers = sql("SELECT agent_response FROM support_demo_agent", db="kept.db")["agent_response"]
    assert answers == ["Hi.", "Shipped.", None, "Ada."]


def test_help_and_version(run, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", {"pixagent": "1.2.3"}.get)
    assert "approvals" in run().out and "..." not in run("--help").out.partition("Commands:")[2]
    assert run("--version").out == "pixagent 1.2.3\n"


def test_listings(run, agent):
    [row] = run("agents", "-f", "json").rows
    assert pick([row], "agent", "model", "conversations", "turns") == [("support", "mock/model", 2, 3)]
    assert row["tools"] == ["order_status", "refund"]

    def threads(*options):
        return [row["conversation_id"] for row in run("conversations", "support", "-fjson", *options).rows]

    assert threads() == ["ticket-2", "ticket-1"]
    assert (threads("--user", "ada"), threads("-n", 1)) == (["ticket-1"], ["ticket-2"])

    waiting = run("approvals", "-f", "json").rows
    assert pick(waiting, "agent", "turn_id", "name", "arguments") == [
        ("support", "refund", "refund", {"amount": 30})
    ]
    assert run("approvals", "support", "--user", "ada", "-f", "json").rows == []


def test_usage_adds_up_to_the_turn_log(run, agent):
    rows = run("usage", "support", "--by", "user,model", "-f", "json").rows
    logged = sql("SELECT user_id, sum(cost_usd) AS cost_usd FROM support_agent GROUP BY 1 ORDER BY 1")
    assert pick(rows, "user_id", "cost_usd") == pick(logged, "user_id", "cost_usd")
    assert pick(rows, "model", "requests") == [("mock/model", 3), ("mock/model", 1)]
    bobs = run("usage", "--user", "bob", "--by", "agent conversation", "-f", "json").rows
    assert pick(bobs, "agent", "conversation_id", "requests") == [("support", "ticket-2", 1)]
    Agent("sales", model=MockModel())
    assert run("usage", "sales", "-f", "json").rows == []
    execute(
        os.environ["PIXAGENT_DB"], "UPDATE pixagent_base_model_calls SET started_at = '2020-02-03 23:30:00Z'"
    )
    assert run("usage", "-f", "json").rows == []
    assert pick(run("usage", "--days", 0, "-f", "json").rows, "day", "requests") == [("2020-02-03", 4)]


def test_show(run, agent):
    out = run("show", "support", "ticket-1").out
    assert re.search(r"Zürich.*Hello, Ada.*parcel.*order_status\(order_id=\"A-1\"\).*shipped", out, re.DOTALL)
    _, out, err = run("show", "support", "ticket-1", "--last", 1)
    assert "Zürich" not in out and "It shipped." in out and "not shown: 1" in err
    assert re.search("awaiting approval.*paused", run("show", "support", "ticket-2").out, re.DOTALL)
    timeline = run("show", "support", "--turn", "lookup").out.partition("agent support")[2]
    assert [line.split()[0] for line in timeline.splitlines()[1:]] == ["model", "tool", "model"]


def test_search(run, agent):
    def found(*arguments):
        return [row["content"] for row in run("search", "support", "-f", "json", *arguments).rows]

    assert found("zurich")[0] == "Hello from Zürich"
    assert found("parcel", "-n", 1) == ["Where is my parcel?"]
    assert found("parcel", "--user", "bob") == found('" OR NEAR(') == found("status") == []
    assert "shipped" in found("status", "--tools")[0]


def test_sql_in_each_format(run, agent):
    query = "SELECT seq, content, NULL AS gap FROM support_memory WHERE seq < 3 AND user_id = :who"
    assert (
        run("sql", query, "-p", "who=ada").out
        == "seq\tcontent\tgap\n1\tHello from Zürich\t\n2\tHello, Ada.\t\n"
    )
    assert run("sql", "-", "-pwho=ada", "-fcsv", typed=f"\ufeff{query};\r\n").out == (
        'seq,content,gap\n1,Hello from Zürich,\n2,"Hello, Ada.",\n'
    )
    assert run("sql", query, "-pwho=ada", "-fjson").rows[1] == {
        "seq": 2,
        "content": "Hello, Ada.",
        "gap": None,
    }
    assert run("sql", "SELECT avg(seq) AS n, -1 AS m FROM support_memory", "-fcsv").out == "n,m\n2.5,-1\n"
    assert re.search(r"seq +content.*\(2 rows\)", run("sql", query, "-pwho=ada", tty=True).out, re.DOTALL)


def test_a_terminal_gets_what_fits(run, monkeypatch):
    monkeypatch.setattr(terminal.console, "width", 70)
    agent = busy_desk(None)
    agent.conversation().append([{"role": "user", "content": "word " * 20}] * 300)
    usage = run("usage", tty=True).out
    assert re.search(r"input_ +cached_ +output_.*\nday +requests +tokens", usage)
    narrow = run("sql", "SELECT seq, content FROM support_memory", tty=True).out
    assert "304 rows, the first 200 shown" in narrow
    wide = run("sql", "SELECT * FROM support_memory", tty=True).out
    assert re.search(r"\ncontent +Hello from Zürich", wide) and "the first 50 shown" in wide
    assert max(map(len, (usage + narrow + wide).splitlines())) <= 70


def test_reading_changes_nothing_even_after_a_crash(run, agent, db):
    execute(
        db,
        "INSERT INTO pixagent_base_leases (conversation, token, holder, ticket, expires) "
        "SELECT id, 1, 'gone', 0, 0 FROM pixagent_base_conversations",
    )
    before = dump(db)
    for command in READING:
        assert run(*command).status == 0
    for statement in ("DELETE FROM pixagent_base_turns", "SELECT 1; DROP VIEW support_memory"):
        assert run("sql", statement).error
    assert dump(db) == before


def test_reading_creates_nothing(run, empty_db):
    for command in [*READING, ["forget", "support", "ada"], ["drop", "support"], ["chat", "support", "Hi"]]:
        assert re.search("no database.*--db", run(*command).error)
        assert re.search("no database|no agents", run(*command, "--db", empty_db).error)
    assert run("db", "backup", "copy").error
    assert files() == [] and dump(empty_db) == ""


def test_mistakes_are_one_line(run):
    busy_desk(None)
    Path("notes.txt").write_text("These are not tables.\n" * 100)
    for command, cause in [
        (["nonsense"], "No such command"),
        (["show"], "Missing argument"),
        (["agents", "-f", "xml"], "xml"),
        (["agents", "--db", "notes.txt"], "not a database"),
        (["agents", "--db", "."], "is a directory"),
        (["show", "sales"], "Its agents: support"),
        (["show", "support", "ticket-9"], "ticket-9"),
        (["show", "support", "--turn", "none"], "none"),
        (["show", "support", "\udcff"], "surrogate"),
        (["show", "\udcff"], "name an agent"),
        (["drop", "\udcff"], "name an agent"),
        (["sql", "SELEC 1"], "syntax error"),
        (["sql", "SELECT :a", "-p", "a"], "NAME=TEXT"),
        (["usage", "--by", "moon"], "Choose from"),
        (["usage", "--days", "-1"], "days"),
        (["export", "support", "ticket-1", "-o", "nowhere/file"], "nowhere"),
        (["import", "support", "absent.jsonl"], "absent.jsonl"),
        (["import", "support", "notes.txt"], "notes.txt"),
        (["chat", "support", "Hi"], "module:variable"),
        (["chat", "absent:agent"], "Cannot import"),
        (["chat", "os:sep"], "holds an Agent"),
        (["approve", "support", "refund"], "module:variable"),
        (["db", "backup", "notes.txt"], "exists"),
    ]:
        assert cause in run(*command).error


def test_a_password_is_never_printed(run, cluster):
    assert PASSWORD not in run("agents", "--db", cluster.url("absent")).error


def test_text_stays_text(run):
    hostile_desk(None)
    listings = [
        ["agents"],
        ["conversations", "support"],
        ["search", "support", "loud"],
        ["usage", "--by", "user"],
        ["sql", "SELECT * FROM support_agent"],
        ["sql", f'SELECT content AS "{MARKUP}\x1b" FROM support_memory'],
    ]
    commands = [[*command, "-f", form] for command in listings for form in ("table", "json", "csv")]
    commands += [["show", "support", HOSTILE], ["show", "support", "--turn", HOSTILE]]
    for command in [*commands, ["export", "support", HOSTILE], ["show", HOSTILE], ["sql", HOSTILE[:-9]]]:
        for tty in (False, True):
            _, out, err = run(*command, tty=tty)
            assert not CONTROLS.search(out + err), command
            assert command not in commands or all(word in out for word in ("[bold", "[/nothing]", ":smile:"))
    assert run("sql", "SELECT content FROM support_memory", "-f", "json").rows[0] == {"content": HOSTILE}
    assert SCRIPT in run("show", "support", HOSTILE).out


def test_a_spreadsheet_gets_no_formula(run):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "a\n=1", 'a",=1', "a;=1"]
    desk().conversation().append([{"role": "user", "content": text} for text in texts])
    out = run("sql", 'SELECT content AS "=A1" FROM support_memory', "-f", "csv").out
    assert list(csv.reader(io.StringIO(out))) == [
        *([f"'{text}"] for text in ["=A1", *texts[:5]]),
        *([text] for text in texts[5:]),
    ]
    assert len(run("sql", "SELECT content FROM support_memory").out.splitlines()) == 1 + len(texts)


def test_export_and_import(run, agent):
    assert run("export", "support", "ticket-1", "-o", "ada.jsonl") == (0, "", "")
    Path("piped.jsonl").write_text(run("export", "support", "ticket-1").out, encoding="utf-8")
    assert "ticket-1" in run("import", "support", "ada.jsonl").error
    assert run("import", "support", "piped.jsonl", "-c", "copy").out == "Imported 2 turns as copy.\n"
    original = agent.conversation("ticket-1").messages()
    assert agent.conversation("copy", "ada").messages()["content"] == original["content"]


@pytest.mark.parametrize("command", [["forget", "support", "ada"], ["drop", "support"]])
def test_what_destroys_asks_first(run, agent, db, command):
    before = dump(db)
    for typed in ("n\n", "\n", ""):
        status, out, err = run(*command, typed=typed)
        assert (status, out.strip()) == (1, "") and "for good?" in err and PASSWORD not in err
    assert dump(db) == before
    assert run(*command, typed="y\n").status == 0
    assert "Zürich" not in dump(db)


def test_forget_and_drop_take_no_more_than_they_name(run, agent, db):
    Agent("sales", model=MockModel(["Noted."]), db=db).chat("I am Ada too.", user_id="ada")
    erased = run("forget", "support", "ada", "--yes").out
    assert erased == "Erased 1 conversation, 2 turns, 1 tool call, 0 attachments.\n"
    assert agent.conversations()["user_id"] == ["bob"]
    assert run("drop", "support", "-y").out == "Dropped support.\n"
    assert pick(run("agents", "-f", "json").rows, "agent", "turns") == [("sales", 1)]
    assert run("sql", "SELECT * FROM support_memory").error
    assert Agent("support", model=MockModel(["Anew."], name="mock/other"), db=db).chat("Hi") == "Anew."


def test_upgrade_sets_up_once(run, empty_db):
    assert "was set up" in run("db", "upgrade", "--db", empty_db).out
    assert "is up to date" in run("db", "upgrade", "--db", empty_db).out
    assert run("--db", empty_db, "agents", "-f", "json").rows == []


def test_a_sqlite_backup_is_private_and_whole(run):
    agent = busy_desk(None)
    assert run("db", "backup", "copy.db").status == 0
    assert files() == [".pixagent", "copy.db"]
    assert os.name != "posix" or Path("copy.db").stat().st_mode & 0o077 == 0
    assert desk("copy.db").memory.collect() == agent.memory.collect()


@pytest.mark.slow
def test_a_postgres_backup_restores(run, cluster, monkeypatch):
    monkeypatch.setenv("PATH", str(cluster.binaries))
    with cluster.database() as source, cluster.database(migrated=False) as target:
        agent = busy_desk(source)
        assert run("db", "backup", "copy.dump", "--db", source).status == 0
        subprocess.run(["pg_restore", "--exit-on-error", f"--dbname={target}", "copy.dump"], check=True)
        assert desk(target).memory.collect() == agent.memory.collect()
        monkeypatch.setenv("PATH", "")
        assert "pg_dump" in run("db", "backup", "other.dump", "--db", source).error


def test_chat_makes_an_agent_and_continues_it(run, server):
    server.play("One.", f"Two {HOSTILE}", "Three.", "Four.", Fail(401, f"Bad key {KEY}"))
    assert "--model" in run("chat", "helper", "Hi").error
    assert run("chat", "helper", "Hi", "-m", "openai-chat/gpt-6-luna") == (0, "One.\n", "")
    _, out, _ = run("chat", "helper", typed="Second\n\nThird\n")
    assert out.endswith(f"{MARKUP}\nThree.\n") and not CONTROLS.search(out)
    assert run("chat", "helper", "-", typed="Two\nlines").out == "Four.\n"
    asked = [text for role, text in server.texts(server.bodies[-1]) if role == "user"]
    assert asked == ["Hi", "Second", "Third", "Two\nlines"]
    assert KEY not in run("chat", "helper", "Fifth").error
    assert "uses openai-chat" in run("chat", "helper", "Hi", "--model", "openai/other").error


def test_a_stored_agent_chats_and_denies_without_its_tools(run, server):
    server.play(Say(calls=[("refund", {"amount": 30})]), "Hello.", "Sorry.")
    with pytest.raises(ApprovalRequired):
        Agent("support", model="openai-chat/gpt-6-luna", tools=[refund]).run("Refund me", turn_id="refund")
    _, out, err = run("chat", "support", "Hi")
    assert out == "Hello.\n" and "goes without refund" in err
    assert "module:variable" in run("approve", "support", "refund").error
    assert run("deny", "support", "refund").out == "Sorry.\n"


def test_a_program_lends_its_tools(run, tmp_path):
    module = tmp_path.name
    Path(f"{module}.py").write_text(
        "from tests.support.desk import *\n"
        "agent = desk(script=[LOOKUP, 'Shipped.', 'Paid.', REFUND, 'Sorry.'])"
    )
    busy_desk("desk.db")
    status, out, err = run("chat", f"{module}.py:agent", "Where?", "--db", "desk.db")
    assert (status, out) == (0, "Shipped.\n") and 'order_status(order_id="A-1")' in err
    assert run("approve", f"{module}:agent", "refund").out == "Paid.\n"
    status, _, err = run("chat", f"{module}:agent", "Again!")
    [waiting] = run("approvals", "-f", "json").rows
    assert status == 1 and f"pixagent approve {module}:agent {waiting['turn_id']}" in err
    assert run("deny", f"{module}:agent", waiting["turn_id"], "--reason", "Once.").out == "Sorry.\n"
    assert sql("SELECT status FROM support_tools WHERE tool_name = 'refund'")["status"] == ["ok", "denied"]
