"""Exporting a conversation, and importing it again."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixagent import (
    Agent,
    ApprovalRequired,
    InvalidInput,
    Media,
    MockModel,
    NotFound,
    Price,
    ProviderError,
    ToolCall,
    WrongUser,
    sql,
    tool,
)
from pixagent.messages import Reasoning
from pixagent.store import archive, schema
from tests.support.explained import rebuilt
from tests.support.helpers import LOOKUP, column, dump, order_status, said

PHOTO = Media("image/png", b"\x89PNG\0\xff photo", name="box.png")
VIEWS = ("memory", "turns", "tools", "model_calls", "conversations")


def chart() -> list:
    return ["Sales:", Media("image/png", b"chart")]


@tool(approval=True)
def refund(amount: int) -> str:
    return f"Refunded {amount}."


def reply(request):
    last = request.messages[-1]
    if last.results:
        return RuntimeError("down") if "fail" in said(request)[-1] else "Done\u2028."
    calls = {
        "look": [
            Reasoning("Hm.", {"signature": "s"}),
            "Looking.",
            LOOKUP,
            ToolCall("chart"),
            ToolCall("nope"),
        ],
        "fail": LOOKUP,
        "ask": ToolCall("clerk", {"input_task": "Count."}),
        "refund": ToolCall("refund", {"amount": 5}),
    }
    return calls.get(last.text, f"re: {last.text}")


def team(db, name="support", **options):
    clerk = Agent("clerk", model=MockModel(reply), db=db)
    model = MockModel(reply, price=Price(1, 2))
    return Agent(name, model=model, tools=[order_status, chart, refund], db=db, **options).can_call(clerk)


def fill(db):
    """A thread with one of everything."""
    thread = team(db, system_prompt="First.").conversation("c", "ada")
    thread.append([{"role": "assistant", "content": "Welcome."}, {"role": "user", "content": "Hi"}])
    thread.chat("héllo \\u0000 😀", attachments=[PHOTO], metadata={"z": 1, "a": None}, turn_id="hello")
    thread = team(db).conversation("c", "ada")
    thread.update(title="Box", metadata={"tags": ["a"]}, system_prompt="Be brief.")
    thread.chat("mistake", turn_id="rewound", system_prompt="Once.", model_kwargs={"seed": 1})
    thread.rewind(to="hello")
    thread.run("look", turn_id="look")
    thread.run(
        "ask", memory=[{"role": "user", "content": "given", "attachments": [Media("text/plain", b"x")]}]
    )
    for task, error in [("refund", ApprovalRequired), ("fail", ProviderError)]:
        with pytest.raises(error):
            thread.run(task, turn_id=task)
    return thread


def rows(db):
    """Each view's rows, in a form that is the same on both databases."""
    tables = {name: sql(f"SELECT * FROM pixagent_{name}", db=db) for name in VIEWS}
    return {name: sorted(map(repr, table)) for name, table in tables.items()}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    fill(folder / "source.db").export(folder / "thread.jsonl")
    return (folder / "thread.jsonl").read_text(encoding="utf-8")


def test_a_round_trip_keeps_every_row_and_request(db, tmp_path):
    thread, agent = fill(db), team(db)
    turn_ids, before = column(agent.agent, "turn_id"), rows(db)
    requests = [agent.turn(key).requests() for key in turn_ids]
    tree, memory = thread.tree(), thread.messages()
    thread.export("c.jsonl")
    thread.delete()

    assert thread.import_("c.jsonl") == turn_ids
    assert rows(db) == before
    assert [agent.turn(key).requests() for key in turn_ids] == requests
    assert (thread.tree(), thread.messages()) == (tree, memory)
    assert stat.S_IMODE((tmp_path / "c.jsonl").stat().st_mode) == 0o600


def test_another_database_exports_the_same_file_and_carries_on(db, exported, tmp_path):
    (tmp_path / "in.jsonl").write_text(exported, encoding="utf-8")
    agent = team(db)
    thread = agent.conversation("c", "ada")
    thread.import_("in.jsonl")
    thread.export("out.jsonl")
    assert (tmp_path / "out.jsonl").read_text(encoding="utf-8") == exported

    thread.chat("next", n_latest_messages=None)
    request = agent.model.requests[-1]
    assert (request.system_prompt, request.messages[1].media) == ("Be brief.", (PHOTO,))
    assert "order_status" in request.messages[-1].text
    assert agent.approve("refund").steps[0].tool_results[0].text == "Refunded 5."
    thread.rewind(to="rewound")
    assert thread.messages()["content"][-1] == "re: mistake"
    assert thread.delete()["conversations"] == 2


def test_a_copy_beside_its_original_gets_new_ids_and_no_second_approval(db):
    thread, agent = fill(db), team(db)
    thread.export("c.jsonl")
    copy = agent.conversation("copy")
    assert len({*copy.import_("c.jsonl"), *column(agent.agent, "turn_id")}) == 16
    assert [call.conversation_id for call in agent.approvals()] == ["c"]
    contents = thread.messages()["content"]
    thread.delete()
    assert copy.messages()["content"] == contents
    assert sql("SELECT count(*) AS n FROM clerk_agent", db=db)["n"] == [1]


def test_summaries_and_what_was_recalled_go_with_a_copy(build, db):
    agent = build(lambda request: f"word{len(said(request))}", n_latest_messages=4, compact=True, recall=2)
    for number in range(7):
        agent.chat(f"apple {number}")
    requests = list(rebuilt(agent))
    assert all(aside in said(requests[-1])[at] for aside, at in [("summary", 0), ("older messages", -2)])
    summaries = "SELECT last_seq, summary, timestamp FROM pixagent_summaries ORDER BY 1"
    before = sql(summaries, db=db)
    agent.conversation().export("c.jsonl")
    agent.conversation("copy").import_("c.jsonl")
    agent.conversation().delete()
    assert (list(rebuilt(agent)), sql(summaries, db=db)) == (requests, before)


def test_an_export_is_of_one_moment(build, monkeypatch):
    def delete_meanwhile(line):
        with ThreadPoolExecutor() as pool:
            pool.submit(thread.delete).result()
        return encoded(line)

    thread, encoded = build(["One."]).conversation(), archive.encoded
    thread.chat("one")
    monkeypatch.setattr(archive, "encoded", delete_meanwhile)
    thread.export("c.jsonl")
    thread.import_("c.jsonl")
    assert thread.messages()["content"] == ["one", "One."]


def test_a_fork_is_exported_with_its_past_and_no_more(build):
    agent = build(reply)
    for text in "abc":
        agent.chat(text, turn_id=text)
    fork = agent.conversation().fork(at="b")
    fork.chat("d", turn_id="d")
    fork.export("fork.jsonl")
    other = build(reply, name="other").conversation()
    assert other.import_("fork.jsonl") == ["a", "b", "d"]
    assert other.messages()["content"] == fork.messages()["content"]


def test_a_turn_in_progress_is_left_out(build):
    agent = build(["One.", lambda _: agent.conversation().export("c.jsonl") or "Two."])
    agent.chat("one", turn_id="one")
    agent.chat("two")
    assert agent.conversation("copy").import_("c.jsonl") != ["one"]
    assert agent.conversation("copy").messages()["content"] == ["one", "One."]


def test_an_import_needs_a_new_thread_the_right_user_and_the_sub_agents(build, db, exported, tmp_path):
    (tmp_path / "c.jsonl").write_text(exported, encoding="utf-8")
    agent = build(["Hi."])
    agent.chat("Hello")
    before = dump(db)
    with pytest.raises(InvalidInput, match="exists"):
        agent.conversation().import_("c.jsonl")
    with pytest.raises(WrongUser):
        agent.conversation("new", "bob").import_("c.jsonl")
    with pytest.raises(NotFound, match="sub-agent 'clerk'"):
        agent.conversation("new").import_("c.jsonl")
    with pytest.raises(NotFound, match=r"missing\.jsonl"):
        agent.conversation("new").import_("missing.jsonl")
    assert dump(db) == before


def test_a_failed_export_leaves_the_old_file(tmp_path):
    agent = Agent("support", model=MockModel(["Hi."]))
    agent.chat("Hello", user_id="ada")
    (tmp_path / "c.jsonl").write_text("old")
    with pytest.raises(WrongUser):
        agent.conversation(user_id="bob").export("c.jsonl")
    with pytest.raises(NotFound):
        agent.conversation("typo").export("c.jsonl")
    for path in ("missing/c.jsonl", tmp_path, ".pixagent/agents.db", ".pixagent/agents.db-wal"):
        with pytest.raises(InvalidInput, match=r"Cannot|the database itself"):
            agent.conversation().export(path)
    assert {path.name for path in tmp_path.iterdir()} == {".pixagent", "c.jsonl"}
    assert (tmp_path / "c.jsonl").read_text() == "old"


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"\ufeff{text}",
        lambda text: text.replace("\n", "\n \n").rstrip(),
        lambda text: "\n".join(json.dumps(json.loads(line)) for line in text.split("\n")[:-1]),
    ],
    ids=["crlf", "bom", "blank lines", "escapes"],
)
def test_a_file_saved_another_way_gives_the_same_thread(exported, tmp_path, resave):
    (tmp_path / "in.jsonl").write_bytes(resave(exported).encode())
    thread = team(None).conversation("c")
    thread.import_("in.jsonl")
    thread.export("out.jsonl")
    assert (tmp_path / "out.jsonl").read_text(encoding="utf-8") == exported


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format":1', '"format":2', "newer pixagent"),
        ('"status":"paused"', '"status":"running"', "status"),
        ('"user_message":"look"', '"user_message":"look', "JSON"),
        ('"user_message":"look"', '"user_message":7', "user_message"),
        ('"user_message":"look"', '"user_message":"\\u0000"', "NUL"),
        ('"user_message":"look"', '"user_message":"\\udc81"', "UTF-8"),
        ('"user_message":"look"', '"user_message":"\udce9"', "UTF-8"),
        ('"user_message":"look"', '"role":"user"', "append"),
        ('"z":1', '"z":NaN', "JSON"),
        ('"z":1', '"z":' + "[" * 5000, "line"),
        ('"text":"Once."', '"text":"Twice."', "digest"),
        ('"turn_id":"look"', '"turn_id":"hello"', "too"),
        ('"turn_id":"look","previous_turn_id":"hello"', '"turn_id":"look","previous_turn_id":"x"', "'x'"),
        ('"turn_id":"look","previous_turn_id":"hello"', '"turn_id":"look","previous_turn_id":"look"', "back"),
        ('"part":2', '"part":0', "part"),
        ('"turns":9', '"turns":10', "counts"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_a_bad_line_is_named(exported, tmp_path, old, new, cause):
    (tmp_path / "bad.jsonl").write_bytes(exported.replace(old, new, 1).encode(errors="surrogateescape"))
    number = exported.count("\n", 0, exported.index(old)) + 1
    agent = team(":memory:", reset=True)
    with pytest.raises(InvalidInput, match=f"line {number}: ") as raised:
        agent.conversation().import_("bad.jsonl")
    assert cause in str(raised.value)
    assert agent.conversations() == []


def test_a_file_in_utf_16_is_told_its_encoding(exported, tmp_path):
    (tmp_path / "in.jsonl").write_text(exported, encoding="utf-16")
    with pytest.raises(InvalidInput, match=r"line 1: .*UTF-8"):
        team(None).conversation().import_("in.jsonl")


@pytest.mark.slow
@given(data=st.data())
def test_a_file_that_was_cut_or_lost_a_line_is_refused(exported, tmp_path, data):
    lines = exported.split("\n")[:-1]
    lost = data.draw(st.integers(0, len(lines) - 1).filter(lambda n: '"agent":"clerk"' not in lines[n]))
    cut = exported[: data.draw(st.integers(0, len(exported) - 2))]
    for text in (cut, "\n".join(lines[:lost] + lines[lost + 1 :])):
        (tmp_path / "bad.jsonl").write_text(text, encoding="utf-8")
        with pytest.raises(InvalidInput, match=r"line \d+"):
            team(None).conversation().import_("bad.jsonl")


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.slow
@given(data=st.data())
def test_an_edited_file_is_refused_or_gives_a_thread_that_works(exported, tmp_path, data):
    lines = [json.loads(line) for line in exported.split("\n")[:-1]]
    holder, key = data.draw(st.sampled_from(list(places(lines))))
    holder[key] = data.draw(st.sampled_from([None, "", "x", -1, 2**40, 0.5, True, [], {}, [{}]]))
    (tmp_path / "edited.jsonl").write_text("\n".join(map(json.dumps, lines)))
    agent = team(None)
    thread = agent.conversation("c")
    thread.delete()
    with suppress(InvalidInput, NotFound):
        thread.import_("edited.jsonl")
    owners = agent.conversations()["user_id"] or [None]
    assert agent.chat("next", conversation_id="c", user_id=owners[0], n_latest_messages=None).startswith(
        "re:"
    )


@pytest.mark.parametrize(
    ("table", "line", "worked_out"),
    [
        (
            schema.turns,
            archive.TurnLine,
            "id agent key conversation parent attempt prev branch seq position detailed",
        ),
        (schema.model_calls, archive.ModelCall, "turn position history_tip"),
        (schema.tool_calls, archive.ToolCall, "turn model_call call_id name attempt"),
        (schema.cuts, archive.Cut, "id turn branch seq since"),
    ],
    ids=["turns", "model_calls", "tool_calls", "cuts"],
)
def test_the_format_has_a_field_for_every_column(table, line, worked_out):
    assert {column.name for column in table.c} - line.model_fields.keys() == set(worked_out.split())
