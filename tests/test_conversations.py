"""Appending, forking, rewinding, labelling and listing."""

import asyncio

import pytest

from pixagent import ApprovalRequired, InvalidInput, Media, NotFound, WrongUser, sql
from tests.support.explained import explaining
from tests.support.helpers import LOOKUP, column, dump, order_status, said
from tests.support.scenes import REFUND, refunder, rows


@pytest.fixture
def build(build):
    yield from explaining(build)


@pytest.fixture
def agent(build):
    return build(lambda request: f"re: {said(request)[-1]}", n_latest_messages=None)


def talk(thread, letters):
    for letter in letters:
        thread.chat(letter, turn_id=letter)
    return thread


def path(thread):
    return "".join(thread.messages()["turn_id"][::2])


def user(content, **more):
    return {"role": "user", "content": content, **more}


def assistant(content):
    return {"role": "assistant", "content": content}


def test_the_calls_are_bound_to_the_thread_and_its_user(agent):
    thread = agent.conversation("c", "ada")
    thread.chat("one")
    asyncio.run(thread.a_run("two"))
    list(thread.stream_invoke("three"))
    assert rows(agent.agent, "conversation_id", "user_id") == [("c", "ada")] * 3
    for options in ({"conversation_id": "other"}, {"user_id": "bob"}):
        with pytest.raises(InvalidInput, match="takes no other"):
            thread.chat("four", **options)


def test_appended_history_is_memory_and_asks_no_model(agent):
    thread, photo = agent.conversation(), Media("image/png", b"photo")
    history = [assistant("Welcome."), user("Hi"), user("Look", attachments=[photo]), assistant("A box.")]
    assert len(thread.append(history)) == 3
    assert rows(agent.memory, "seq", "role", "content") == [
        (seq, message["role"], message["content"]) for seq, message in enumerate(history, 1)
    ]
    assert (agent.model.requests, column(agent.agent, "stop_reason")) == ([], ["appended"] * 3)

    thread.chat("next")
    [request] = agent.model.requests
    assert (said(request), request.messages[1].media) == (["Hi", "Look", "A box.", "next"], (photo,))
    agent.conversation("copy").append(thread.messages())
    assert agent.conversation("copy").messages()["content"] == thread.messages()["content"]


def test_append_is_all_or_nothing(agent, db):
    before = dump(db)
    for bad in (
        [user("Hi"), {"role": "system", "content": "x"}],
        [user("Hi"), user(None)],
        user("Hi"),
        ["Hi"],
    ):
        with pytest.raises(InvalidInput):
            agent.conversation().append(bad)
    assert (agent.conversation().append([]), dump(db)) == ([], before)


def test_async_changes_wait_for_a_turn_on_the_same_loop(agent):
    async def main():
        async with thread.a_stream_invoke("a", turn_id="a") as events:
            await anext(events)
            appending = asyncio.create_task(thread.a_append([user("b")]))
            assert [event async for event in events][-1].type == "done"
        assert [await appending, "b"] == [thread.messages()["turn_id"][2:], thread.messages()["content"][2]]
        await thread.a_rewind("a")

    thread = agent.conversation()
    asyncio.run(main())
    assert thread.messages()["content"] == ["a", "re: a"]


def test_a_fork_shares_the_past_without_copying_it(agent, db):
    origin = talk(agent.conversation("c", "ada"), "abc")
    fork = talk(origin.fork(at="b"), "d")
    assert said(agent.model.requests[-1]) == ["a", "re: a", "b", "re: b", "d"]
    assert (path(talk(origin, "e")), path(fork), path(fork.fork()), fork.user_id) == (
        "abce",
        "abd",
        "abd",
        "ada",
    )
    assert column(agent.agent, "turn_id") == list("abcde")
    assert dump(db).count("re: a") == 1
    [row] = [row for row in agent.conversations() if row["conversation_id"] == fork.id]
    assert (row["forked_from"], row["forked_at"], row["turn_count"]) == ("c", "b", 3)


def test_a_fork_sees_the_tool_exchanges_of_its_past(build):
    agent = build([LOOKUP, "Shipped.", "Yes."], tools=[order_status])
    agent.tool_call("Where?")
    agent.conversation().fork().chat("Sure?")
    assert agent.model.requests[2].messages[:3] == agent.model.requests[1].messages


def test_a_rewind_destroys_nothing_and_can_be_undone(agent):
    thread = talk(agent.conversation(), "abc")
    thread.rewind(to="a")
    assert path(talk(thread, "d")) == "ad"
    assert said(agent.model.requests[-1]) == ["a", "re: a", "d"]
    assert (thread.messages()["seq"], column(agent.agent, "turn_id")) == ([1, 2, 3, 4], list("abcd"))
    thread.rewind(to="c")
    assert path(thread) == "abc"
    thread.rewind(None)
    assert (path(thread), thread.chat("b", turn_id="b"), path(talk(thread, "e"))) == ("", "re: b", "e")


def test_the_tree_shows_every_branch(agent):
    thread = talk(agent.conversation("c"), "abc")
    fork = talk(thread.fork(at="a", conversation_id="f"), "d")
    thread.rewind(to="b")
    talk(agent.conversation("unrelated"), "x")
    links = [("a", None, "c"), ("b", "a", "c"), ("c", "b", "c"), ("d", "a", "f")]
    for handle, marks in [(thread, [True, True, False, False]), (fork, [True, False, False, True])]:
        tree = handle.tree()
        assert [(row["turn_id"], row["previous_turn_id"], row["conversation_id"]) for row in tree] == links
        assert tree["in_memory"] == marks


def test_only_a_completed_turn_of_the_thread_is_a_place(build, db):
    agent = build(["A.", "X.", REFUND], tools=[refunder([], approval=True)])
    thread, missing = talk(agent.conversation(), "a"), agent.conversation("missing")
    talk(agent.conversation("other"), "x")
    with pytest.raises(ApprovalRequired):
        thread.tool_call("Refund.", turn_id="paused")
    before = dump(db)
    for key in ("x", "paused", "typo"):
        for change in (thread.fork, thread.rewind):
            with pytest.raises(NotFound, match=key):
                change(key)
    for call in (missing.fork, missing.tree, lambda: missing.rewind(None)):
        with pytest.raises(NotFound, match="missing"):
            call()
    with pytest.raises(InvalidInput, match="exists"):
        thread.fork(conversation_id="other")
    assert (missing.messages(), dump(db)) == ([], before)


def test_another_user_can_do_nothing_to_a_thread(agent, db):
    talk(agent.conversation("c", "ada"), "a")
    before, theirs = dump(db), agent.conversation("c", "bob")
    for call in (
        *(theirs.messages, theirs.tree, theirs.fork, theirs.delete),
        lambda: theirs.rewind("a"),
        lambda: theirs.title,
        lambda: theirs.update(title="Mine"),
        lambda: theirs.append([user("Hi")]),
        lambda: agent.conversation("c").append([user("Hi")]),
    ):
        with pytest.raises(WrongUser):
            call()
    assert dump(db) == before
    assert agent.conversation("c").fork().user_id == "ada"


def test_a_threads_prompt_replaces_the_agents_and_a_calls_replaces_both(agent):
    thread = agent.conversation("c").update(system_prompt="Be brief.")
    thread.chat("one")
    thread.chat("two", system_prompt="Once.")
    thread.fork().chat("three")
    agent.chat("four")
    thread.update(system_prompt=None).chat("five")
    prompts = ["Be brief.", "Once.", "Be brief.", agent.system_prompt, agent.system_prompt]
    assert [request.system_prompt for request in agent.model.requests] == prompts
    assert column(agent.agent, "system_prompt") == prompts


def test_labels_are_set_and_removed_one_by_one(agent):
    def labels():
        [row] = agent.conversations()
        assert (thread.title, thread.metadata) == (row["title"], row["metadata"])
        return row["title"], row["metadata"]

    thread = agent.conversation("c", "ada")
    assert thread.title is None
    thread.update(title="Box\0", metadata={"tags": ["a"]})
    assert labels() == ("Box\ufffd", {"tags": ["a"]})
    thread.title = None
    assert labels() == (None, {"tags": ["a"]})
    with pytest.raises(TypeError, match="'name'"):
        thread.update(name="Box")
    with pytest.raises(InvalidInput, match="title"):
        thread.update(title=7)


def test_a_thread_that_was_only_labelled_belongs_to_the_user_of_its_first_turn(agent):
    agent.conversation("c").update(title="Box")
    agent.chat("Hello", conversation_id="c", user_id="ada")
    assert agent.conversations("ada")["title"] == ["Box"]

    thread = talk(agent.conversation("anonymous"), "a")
    fork = thread.fork()
    for used in (thread, fork):
        used.rewind(None)
        with pytest.raises(WrongUser):
            agent.chat("Hello", conversation_id=used.id, user_id="ada")


def test_listing_is_paged_with_the_latest_activity_first(agent, build, db):
    for name, owner in [("a", "ada"), ("b", "bob"), ("c", "ada"), ("d", None), ("a", "ada")]:
        agent.chat("Hello", conversation_id=name, user_id=owner)
    build(["Hi."], name="other").chat("Hello", user_id="ada")
    pages = [agent.conversations(limit=3, offset=offset)["conversation_id"] for offset in (0, 3, 6)]
    assert pages == [["a", "d", "c"], ["b"], []]
    assert [(row["conversation_id"], row["turn_count"]) for row in agent.conversations("ada")] == [
        ("a", 2),
        ("c", 1),
    ]
    assert len(sql("SELECT * FROM pixagent_conversations", db=db)) == 5
