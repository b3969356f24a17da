"""Searching memory: by words, by meaning, and never beyond what may be seen."""

import asyncio
import pickle
import random
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixagent import Agent, FunctionEmbedder, InvalidInput, MockModel, ProviderError, ToolCall
from tests.support.helpers import LOOKUP, dump, eventually, execute, order_status, python

TOPICS = [("dog", "puppy"), ("car", "sedan"), ("tea", "oolong")]
with_pgvector = pytest.mark.parametrize("db", ["sqlite", "postgres", "pgvector"], indirect=True)


def by_topic(texts):
    return [[sum(word in text.lower() for word in topic) for topic in TOPICS] for text in texts]


def at_random(texts):
    return [np.random.default_rng(zlib.crc32(text.encode())).normal(size=16) for text in texts]


def fill(agent, texts, thread="c", user=None):
    """Each text as a user's message, with small talk between them."""
    talk = [{"role": role, "content": "Fine."} for role in ("assistant", "user") * 2 + ("assistant",)]
    return agent.conversation(thread, user).append(
        [message for text in texts for message in ({"role": "user", "content": text}, *talk)]
    )


def found(agent, query, **options):
    return [hit.content for hit in agent.search(query, **options)]


def test_a_hit_says_where_it_is_from(build):
    agent = build(["Noted: a tortoise.", "Sure."])
    agent.chat("My pet is called Archimedes.", conversation_id="pets", user_id="ada", turn_id="t1")
    agent.chat("Book a table.", conversation_id="food", user_id="ada")

    first, reply = agent.search("what is the pet called?")
    assert (first.content, first.role, first.seq) == ("My pet is called Archimedes.", "user", 1)
    assert (first.turn_id, first.conversation_id, first["user_id"]) == ("t1", "pets", "ada")
    assert first.timestamp == agent.memory.collect()[0]["timestamp"]
    assert (reply.role, first.score > reply.score > 0) == ("assistant", True)
    assert asyncio.run(agent.a_search("tortoises", k=1))[0].content == "Noted: a tortoise."
    assert agent.search("zebra") == agent.search("") == agent.search("pet", k=0) == []


WORDS = {
    "cafe zurich": "Ein Café in ZÜRICH.",
    "résumé": "Here is my resume.",
    "strasse lodz": "Die Straße nach Łódź.",
    "東京": "来週は東京に行きます。",
    "猫": "我有一只猫和两条狗",
    "서울": "저는 서울에서 일해요",
    "ПРИВЕТ": "Привет всем",
    "दिल्ली": "मैं दिल्ली में हूँ",
    "กาแฟ": "ฉันชอบกาแฟมาก",
    "paintings": "She painted it.",
    "INV-2041": "Invoice inv_2041 is late.",
    "to be or not": "To be, or not.",
}


def test_words_are_found_in_any_script_case_or_ending(build):
    agent = build()
    fill(agent, WORDS.values())
    for options in ({}, {"conversation_id": "c"}):
        assert {query: found(agent, query, **options)[0] for query in WORDS} == WORDS


def test_any_text_is_a_query_and_finds_itself(build):
    agent = build(lambda request: "Fine.")

    @given(st.text(st.characters(exclude_categories=()) | st.sampled_from("\"'*:&|!()-^\\ \0"), max_size=30))
    def check(text):
        agent.search(text)
        agent.search(f'NEAR({text}) OR "{text}" AND', "c")
        agent.chat(f"word{text}", conversation_id="c")
        assert [hit.role for hit in agent.search(f"word{text}", "c")][:1] == ["user"]
        agent.conversation("c").delete()

    check()


def test_a_huge_message_is_stored_found_and_erased(build):
    rng = random.Random(1)
    text = "needle " + "".join(chr(rng.randrange(0x20000, 0x2A000)) for _ in range(120_000))
    agent = build(["Fine."])
    agent.chat(text)
    assert found(agent, "needle")[0] == found(agent, text)[0] == text
    assert agent.conversation().delete()["turns"] == 1


def test_rare_words_and_more_of_the_query_rank_higher(build):
    agent = build()
    fill(agent, ["red kite", *(f"red thing {n}" for n in range(10)), "blue kite"])
    assert found(agent, "red kite", k=2) == ["red kite", "blue kite"]


def test_tool_results_are_found_when_asked_for(build):
    agent = build([LOOKUP, "On its way."], tools=[order_status])
    turn = agent.run("Where is it?", user_id="ada")
    assert agent.search("shipped") == agent.search("shipped", user_id="bob", include_tools=True) == []
    for options in ({}, {"user_id": "ada"}):
        [hit] = agent.search("shipped", include_tools=True, **options)
        assert (hit.role, hit.turn_id) == ("tool", turn.turn_id)
        assert hit.content == 'order_status: {"order_id":"A-1","status":"shipped"}'


@with_pgvector
@pytest.mark.parametrize("embedder", [None, by_topic])
def test_no_search_crosses_users_threads_or_agents(build, embedder):
    agent, other = build(embedder=embedder), build(name="other", embedder=embedder)
    for who, thread, user in [
        (agent, "a1", "ada"),
        (agent, "a2", "ada"),
        (agent, "b", "bob"),
        (other, "o", "ada"),
    ]:
        fill(who, [f"dog of {thread}"], thread, user)

    def threads(**options):
        return {hit.conversation_id for hit in agent.search("dog", k=100, **options)}

    assert threads() == {"a1", "a2", "b"}
    assert threads(user_id="ada") == {"a1", "a2"}
    assert threads(conversation_id="a2") == threads(conversation_id="a2", user_id="ada") == {"a2"}
    assert threads(conversation_id="b", user_id="ada") == threads(user_id="eve") == set()


@with_pgvector
@pytest.mark.parametrize("embedder", [None, by_topic])
def test_only_what_is_in_memory_now_is_found(build, embedder):
    agent = build(["One.", "Two.", ProviderError("No."), "Three."], embedder=embedder)
    thread = agent.conversation("c", "ada")
    thread.chat("I like tea.", turn_id="t1")
    thread.chat("I have a dog.", turn_id="t2")
    with pytest.raises(ProviderError):
        thread.chat("I drive a car.")
    assert found(agent, "dog")[0] == "I have a dog."

    thread.rewind("t1")
    thread.chat("Something else.")
    for options in ({}, {"user_id": "ada"}, {"conversation_id": "c"}):
        assert agent.search("dog", **options) == agent.search("car", **options) == []

    fork = thread.fork(at="t2")
    assert [hit.conversation_id for hit in agent.search("dog", user_id="ada", k=1)] == [fork.id]
    assert found(agent, "tea").count("I like tea.") == 1
    thread.delete()
    assert found(agent, "tea")[0] == found(agent, "tea", conversation_id=fork.id)[0] == "I like tea."


@with_pgvector
def test_nothing_survives_forget(build, db):
    def lookup() -> str:
        return "quokkaword"

    script = [ToolCall("lookup"), "Your wombatword dog.", "Fine."]
    agent = build(script, tools=[lookup], embedder=by_topic)
    agent.run("My zebraword dog.", user_id="ada")
    agent.run("My dog.", user_id="bob")
    assert len(agent.search("dog quokkaword", include_tools=True)) == 5

    agent.forget("ada")
    hits = agent.search("zebraword wombatword quokkaword puppy", include_tools=True)
    assert {hit.user_id for hit in hits} == {"bob"}
    assert execute(db, "SELECT count(*) FROM pixagent_base_vectors") == [(2,)]
    stored = dump(db).encode() + b"".join(path.read_bytes() for path in Path().glob("agents.db*"))
    assert [word for word in (b"ebraword", b"ombatword", b"uokkaword") if word in stored] == []


@with_pgvector
def test_an_embedder_finds_what_no_word_does(build):
    plain = build()
    fill(plain, ["We adopted a puppy.", "The sedan broke down."], user="ada")
    assert plain.search("dog") == []

    agent = build(embedder=by_topic)
    for options in ({}, {"user_id": "ada"}, {"conversation_id": "c"}):
        assert found(agent, "dog", **options)[0] == "We adopted a puppy."
    fill(plain, ["Oolong, please."], user="ada")  # by a handle that has no embedder
    assert found(agent, "tea")[0] == "Oolong, please."
    assert found(pickle.loads(pickle.dumps(agent)), "car")[0] == "The sedan broke down."


@with_pgvector
def test_the_nearest_is_found_among_many_with_any_filter(build, db, request):
    agent = build(embedder=lambda texts: at_random([text.replace("?", "n") for text in texts]))
    for user in "abc":
        agent.conversation(user, user).append({"role": "user", "content": f"{user}n{n}"} for n in range(350))
    for options in ({}, {"user_id": "b"}):
        assert [found(agent, f"b?{n}", **options)[0] for n in range(0, 350, 50)] == [
            f"bn{n}" for n in range(0, 350, 50)
        ]
    if "pgvector" in request.node.name:
        assert execute(db, "SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%hnsw%'") == [(1,)]


def test_a_turn_never_waits_for_its_embedder_and_work_is_batched(build, db):
    batches, is_down = [], True

    def embed(texts):
        if is_down:
            raise ProviderError("The embedder is down.")
        batches.append(texts)
        return by_topic(texts)

    agent = build(lambda request: "Fine.", embedder=FunctionEmbedder(embed, name="topics"))
    for text in ("A puppy.", "A sedan."):
        agent.chat(text)
    with pytest.raises(ProviderError, match="down"):
        agent.search("dog")
    is_down = False
    assert found(agent, "dog")[0] == "A puppy."
    assert ["A puppy.", "Fine.", "A sedan.", "Fine."] in batches

    agent.chat("Oolong.")
    eventually(lambda: ["Oolong.", "Fine."] in batches)  # with no search to ask for it


@pytest.mark.slow
def test_what_a_killed_process_left_unembedded_is_caught_up(build, db):
    agent = build(embedder=FunctionEmbedder(by_topic, name="topics"))
    fill(agent, ["A sedan."])
    agent.search("car")
    code = """
        import os, sys
        from pixagent import Agent, MockModel
        Agent("support", model=MockModel(["Fine."]), db=sys.argv[1]).chat("A puppy.")
        os._exit(0)
    """
    python(code, db)
    assert found(agent, "dog")[0] == "A puppy."


@pytest.mark.slow
def test_two_embedders_are_never_mixed(build, db):
    fill(build(), ["A puppy.", "A sedan."])
    for embedder in (at_random, by_topic, at_random):
        assert found(build(embedder=embedder), "A sedan.")[0] == "A sedan."
    assert found(build(embedder=by_topic), "dog")[0] == "A puppy."

    build(embedder=FunctionEmbedder(by_topic, name="mine")).search("dog")
    code = """
        import sys
        from pixagent import Agent, FunctionEmbedder, InvalidInput
        swapped = FunctionEmbedder(lambda texts: [[0, 0, 1] for _ in texts], name="mine")
        try:
            Agent.load("support", sys.argv[1], embedder=swapped).search("dog")
        except InvalidInput as error:
            print(error)
    """
    assert "other vectors than those stored" in python(code, db)


def test_a_reranker_orders_the_candidates(build):
    agent = build(reranker=lambda query, texts: [len(text) for text in texts])
    fill(agent, ["kite", "a rather long kite", "big kite"])
    assert [(hit.content, hit.score) for hit in agent.search("kite", k=2)] == [
        ("a rather long kite", 18),
        ("big kite", 8),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"query": None}, "must be a str"), ({"k": -1}, "k must"), ({"user_id": 7}, "user_id must")],
)
def test_a_bad_search_names_its_cause(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        Agent("a", model=MockModel(), db=":memory:").search(**{"query": "x"} | options)
