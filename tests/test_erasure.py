"""delete, forget and prune leave nothing of what they erase, and all of the rest."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy

from pixagent import (
    Agent,
    ApprovalRequired,
    InvalidInput,
    LeaseLost,
    Media,
    MockModel,
    NotFound,
    ProviderError,
    StoreError,
    ToolCall,
    tool,
)
from pixagent.runtime import delegation
from pixagent.store import schema
from tests.support.explained import rebuilt
from tests.support.helpers import column, dump, execute, said
from tests.support.scenes import task

PHOTO = Media("image/png", b"a shared photo")


def scan(word: str) -> list:
    return [f"scanned {word}", Media("image/png", f"scan of {word}".encode())]


@tool(approval=True)
def refund(word: str) -> None:
    pass


def reply(request):
    last = request.messages[-1]
    if request.tool_choice == "none":
        return f"summary of {said(request)[0]}"
    if last.results:
        return RuntimeError(said(request)[-1]) if "fail" in said(request)[-1] else last.results[0].text
    verb, _, word = last.text.partition(" ")
    scanning = ToolCall("scan", {"word": word})
    calls = {"scan": scanning, "fail": scanning, "refund": ToolCall("refund", {"word": word})}
    calls |= {"ask": task("clerk", f"pass {word}"), "pass": task("intern", f"scan {word}")}
    return calls.get(verb, f"re: {word}")


def team(db, **options):
    intern = Agent("intern", model=MockModel(reply), tools=[scan], db=db)
    clerk = Agent("clerk", model=MockModel(reply), db=db).can_call(intern)
    return Agent("support", model=MockModel(reply), tools=[scan, refund], db=db, **options).can_call(clerk)


def fill(agent, word):
    """A thread that has `word` in every place that a user's text can reach."""
    thread = agent.conversation(f"thread-{word}", word)
    thread.update(title=word, metadata={word: word}, system_prompt=f"You serve {word}.")
    thread.append([{"role": "user", "content": word * 2_000}, {"role": "assistant", "content": word}])
    photos = [PHOTO, Media("image/png", word.encode(), name=word)]
    thread.chat(f"say {word}", attachments=photos, metadata={"k": word}, turn_id=f"turn-{word}")
    thread.chat(f"rewind {word}", system_prompt=word, model_kwargs={"user": word})
    thread.rewind(to=f"turn-{word}")
    thread.run(f"scan {word}", memory=[{"role": "user", "content": word}])
    thread.run(f"ask {word}")
    for verb, error in [("refund", ApprovalRequired), ("fail", ProviderError)]:
        with pytest.raises(error):
            thread.run(f"{verb} {word}")
    return thread


def row_counts(db):
    tables = [name for name in schema.metadata.tables if name != schema.spaces.name]
    return {name: execute(db, f"SELECT count(*) FROM {name}")[0][0] for name in tables}


def readable(db):
    """All that SQL can read. FTS5 keeps deleted terms in its blocks until it merges them."""
    if not db.startswith("sqlite"):
        return dump(db)
    execute(db, f"CREATE VIRTUAL TABLE IF NOT EXISTS terms USING fts5vocab({schema.TERMS_TABLE}, row)")
    return repr([execute(db, f"SELECT * FROM {name}") for name in (*schema.metadata.tables, "terms")])


def files():
    return b"".join(path.read_bytes() for path in Path().glob("agents.db*"))


@pytest.mark.parametrize("how", ["delete", "forget", "prune"])
def test_erasing_leaves_the_tables_as_if_the_thread_had_never_been(db, how):
    agent = team(db, n_latest_messages=4, compact=True)
    doomed, between = fill(agent, "quokka"), datetime.now(UTC)
    counts = row_counts(db)
    kept = fill(agent, "wombat")
    messages, both = kept.messages(), row_counts(db)
    assert counts[schema.cuts.name]

    erase = {"delete": doomed.delete, "forget": lambda: agent.forget("quokka")}
    erased = erase.get(how, lambda: agent.prune(older_than=between))()
    assert erased == {
        "conversations": 3,
        "turns": 9,
        "messages": 14,
        "model_calls": both[schema.model_calls.name] // 2,
        "tool_calls": 6,
        "attachments": 2,
    }
    assert (row_counts(db), kept.messages()) == (counts, messages)
    assert "uokk" not in readable(db)
    assert [call.arguments for call in agent.approvals()] == [{"word": "wombat"}]
    assert [request for request in rebuilt(agent) if request not in agent.model.requests] == []
    assert (agent.search("quokka", include_tools=True), bool(agent.search("wombat"))) == ([], True)
    assert doomed.delete() == dict.fromkeys(erased, 0)


def test_after_forget_the_text_is_in_no_file_of_a_sqlite_database():
    agent = team("agents.db", n_latest_messages=4, compact=True)
    for word in ("wombat", "quokka", "numbat"):
        fill(agent, word).fork().chat(f"say {word}")
    agent.conversation("thread-quokka").delete()
    assert b"uokk" in files()
    with closing(sqlite3.connect("agents.db")) as idle:
        idle.execute("SELECT * FROM support_memory").fetchall()
        agent.forget("quokka")
        assert (b"uokk" in files(), b"wombat" in files()) == (False, True)


def test_forget_says_when_an_open_read_keeps_the_text():
    agent = team(sqlalchemy.create_engine("sqlite:///agents.db", connect_args={"timeout": 0}))
    agent.chat("say quokka", user_id="ada")
    with closing(sqlite3.connect("agents.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM support_memory").fetchall()
        with pytest.raises(StoreError, match=r"call forget\(\) again"):
            agent.forget("ada")
    agent.forget("ada")
    assert b"uokk" not in files()


def test_deleting_a_thread_leaves_its_forks_whole(db):
    agent = team(db)
    origin = agent.conversation("origin")
    origin.run("ask shared", turn_id="shared", attachments=[PHOTO])
    older, newer = origin.fork(conversation_id="older"), origin.fork(conversation_id="newer")
    origin.chat("say quokka")
    messages, requests = newer.messages(), agent.turn("shared").requests()

    assert origin.delete()["turns"] == 1
    assert ("uokk" in readable(db), column(agent.agent, "conversation_id")) == (False, ["older"])
    assert older.delete()["turns"] == 0
    assert (newer.messages(), agent.turn("shared").requests()) == (messages, requests)
    newer.chat("say more")
    assert agent.model.requests[-1].messages[:3] == requests[1].messages
    erased = newer.delete()
    assert (erased["conversations"], erased["turns"], erased["attachments"]) == (3, 4, 2)


def test_forget_reaches_one_agent_and_needs_a_user(build):
    agent, other = build(["Hi."] * 2), build(["Hi."], name="other")
    for handle, owner in [(agent, "ada"), (agent, None), (other, "ada")]:
        handle.run("Hello", user_id=owner)
    with pytest.raises(InvalidInput):
        agent.forget(None)
    assert agent.forget("ada")["conversations"] == 1
    assert (column(agent.agent, "user_id"), other.agent.count()) == ([None], 1)


def test_prune_spares_recent_and_running_threads(build):
    agent = build(["Hi.", lambda _: str(agent.prune(timedelta(0))["conversations"])])
    agent.chat("Hello", conversation_id="idle")
    for bad in (30, "30 days", timedelta(days=-30)):
        with pytest.raises(InvalidInput, match="older_than"):
            agent.prune(bad)
    assert agent.prune(timedelta(hours=1))["conversations"] == 0
    assert (agent.chat("Hello"), agent.conversations()["conversation_id"]) == ("1", ["default"])


@pytest.mark.parametrize("moment", ["model", "tool", "sub-agent", "start of a sub-agent"])
def test_a_turn_that_is_running_cannot_bring_its_text_back(build, db, monkeypatch, moment):
    def at(now, value):
        if now == moment:
            agent.forget("ada")
        return value

    job_for = delegation.job_for
    monkeypatch.setattr(delegation, "job_for", lambda *given: at("start of a sub-agent", job_for(*given)))
    clerk = build(lambda _: at("sub-agent", "quokka"), name="clerk")
    look = tool(lambda: at("tool", ["quokka", Media("image/png", b"quokka")]), name="look")
    agent = build(lambda _: at("model", [ToolCall("look"), task("clerk", "quokka")]), tools=[look]).can_call(
        clerk
    )
    with pytest.raises(LeaseLost):
        agent.run("quokka", user_id="ada")
    assert "uokk" not in dump(db)


def at_once(*calls):
    def run(call):
        together.wait()
        with suppress(NotFound):
            call()

    together = threading.Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(run, calls))


@pytest.mark.slow
def test_deletes_at_the_same_moment_leave_nothing_that_they_shared(build, db):
    agent = build(lambda _: "Hi.")
    empty = row_counts(db)
    for _ in range(30):
        threads = [agent.conversation(name) for name in "ab"]
        for thread in threads:
            thread.chat("Look.", attachments=[PHOTO])
        at_once(*(thread.delete for thread in threads))
        assert row_counts(db) == empty
    for _ in range(5):
        threads[0].chat("Look.")
        at_once(threads[0].delete, threads[0].fork().delete, threads[0].fork().delete)
        assert row_counts(db) == empty


@pytest.mark.slow
def test_a_fork_made_during_forget_does_not_survive_it(build):
    agent = build(lambda _: "Hi.")
    thread = agent.conversation("c", "ada")
    for _ in range(30):
        thread.chat("Hello")
        at_once(lambda: thread.fork().fork(), lambda: agent.forget("ada"))
        assert agent.agent.count() == 0
