"""What a model is shown of a long past: recall, a window bounded in tokens, and summaries."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pixagent import Agent, MockModel, ProviderError, sql
from tests.support.helpers import LOOKUP, column, dump, order_status, said


def wants_summary(request):
    return "Write a summary" in request.messages[-1].text


def summariser(request):
    """Its summary lists every word of the request that starts with "fact"."""
    if not wants_summary(request):
        return "Fine."
    return " ".join(["Summary:", *(word for word in " ".join(said(request)).split() if word[:4] == "fact")])


def shown(agent):
    return "\n".join(said(agent.model.requests[-1]))


def talk(thread, count, start=0):
    for n in range(start, start + count):
        thread.chat(f"fact{n} " + "filler " * 10, turn_id=f"{thread.id}{n}")


def test_recall_shows_older_messages_with_their_dates_and_records_which(build, db, mode):
    agent = build(lambda request: "Fine.", recall=1, n_latest_messages=2)
    thread = agent.conversation("c")
    thread.chat("My locker code is 4471.", turn_id="old")
    thread.chat("The locker is blue.")
    result = mode(thread, "Which locker was it?")

    *window, recalled, question = said(agent.model.requests[-1])
    assert (window, question) == (["The locker is blue.", "Fine."], "Which locker was it?")
    assert "user: My locker code is 4471." in recalled
    assert f"{column(agent.memory, 'timestamp')[0]:%Y-%m-%d}" in recalled
    assert agent.turn(result.turn_id).request(1) == agent.model.requests[-1]
    logged = sql("SELECT recalled FROM pixagent_model_calls ORDER BY timestamp", db=db)["recalled"]
    assert (logged[:2], "old" in str(logged[2])) == ([None, None], True)
    assert agent.memory.count() == 6


@pytest.mark.parametrize(
    ("scope", "user", "expected"),
    [("conversation", "ada", {"here"}), ("user", "ada", {"here", "ada"}), ("user", None, {"here"})],
)
def test_recall_stays_within_its_scope(build, scope, user, expected):
    agent = build(lambda request: "Fine.", recall=20, recall_scope=scope, n_latest_messages=0)
    for thread, owner in [("ada", "ada"), ("bob", "bob"), ("nobody", None), ("here", user)]:
        agent.chat(f"The secret of {thread}.", conversation_id=thread, user_id=owner)
    agent.chat("Any secret?", conversation_id="here", user_id=user)
    assert {name for name in ("ada", "bob", "nobody", "here") if f"of {name}." in shown(agent)} == expected


def test_recall_skips_the_window_even_where_a_fork_shares_it(build):
    agent = build(lambda request: "Fine.", recall=5, recall_scope="user")
    thread = agent.conversation("c", "ada")
    thread.chat("The secret.")
    thread.fork().chat("Another secret.")
    thread.chat("Any secret?")
    assert (shown(agent).count("The secret."), shown(agent).count("Another secret.")) == (1, 1)


def test_recall_never_shows_a_rolled_back_rewound_or_deleted_turn(build, db):
    script = ["Fine.", "Fine.", ProviderError("No."), "Fine.", "Fine."]
    agent = build(script, recall=9, recall_scope="user", n_latest_messages=0)
    thread = agent.conversation("c", "ada")
    thread.chat("secret kept", turn_id="kept")
    thread.chat("secret rewound")
    with pytest.raises(ProviderError):
        thread.chat("secret failed")
    thread.rewind("kept")
    agent.chat("Any secret?", conversation_id="d", user_id="ada", turn_id="asker")
    assert [word for word in ("kept", "rewound", "failed") if word in shown(agent)] == ["kept"]

    thread.delete()
    assert said(agent.turn("asker").request(1)) == ["Any secret?"]
    assert "secret kept" not in dump(db)


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("limit", [2_000, 8_000])
@pytest.mark.slow
def test_nine_in_ten_requests_extend_the_one_before(compact, limit):
    model = MockModel(lambda request: "Summary." if wants_summary(request) else "word " * 40)
    agent = Agent("a", model=model, max_context_tokens=limit, compact=compact)
    for n in range(300):
        agent.chat(f"{n} " + "text " * 40)

    asked = [request.messages for request in model.requests if not wants_summary(request)]
    extending = sum(after[: len(before)] == before for before, after in itertools.pairwise(asked))
    assert 0.9 <= extending / 299 < 1
    assert 0.7 * limit < max(len("".join(said(request))) / 4 for request in model.requests) < limit
    assert agent.memory.count() == 600


@given(st.lists(st.integers(0, 1_500), min_size=1, max_size=25), st.booleans(), st.sampled_from([0, 3]))
def test_no_context_exceeds_its_bound_and_each_can_be_rebuilt(sizes, compact, recall):
    def reply(request):
        if wants_summary(request):
            return "long " * 1_000
        return LOOKUP if request.messages[-1].text.startswith("0") else "Fine."

    options = {"max_context_tokens": 800, "compact": compact, "recall": recall, "tools": [order_status]}
    agent = Agent("a", model=MockModel(reply), db=":memory:", reset=True, **options)
    rebuilt = []
    for size in sizes:
        turn = agent.turn(agent.run(f"{size % 3} " + "x" * size, conversation_id="c").turn_id)
        assert len("".join(said(turn.request(1))) + turn.request(1).system_prompt) <= 800 * 3.5
        rebuilt += turn.requests()
    assert rebuilt == agent.model.requests


def test_a_summary_rolls_and_leaves_memory_alone(build, db):
    agent = build(summariser, max_context_tokens=400, compact=True)
    talk(agent.conversation("c"), 30)

    summary, *window = said(agent.model.requests[-1])
    assert [word for word in shown(agent).split() if word[:4] == "fact"] == [f"fact{n}" for n in range(30)]
    assert ("fact0" in summary, len(window) < 30) == (True, True)
    assert column(agent.memory, "content")[::2] == [f"fact{n} " + "filler " * 10 for n in range(30)]
    stored = sql("SELECT * FROM pixagent_summaries ORDER BY last_seq", db=db)
    purposes = sql("SELECT purpose FROM pixagent_model_calls", db=db)["purpose"]
    assert len(stored) == purposes.count("summary") > 1
    assert stored[-1]["summary"] in summary


def test_a_long_past_is_summarised_in_pieces_that_fit(build):
    agent = build(summariser, max_context_tokens=1_000, compact=True)
    thread = agent.conversation("c")
    roles = itertools.cycle(["user", "assistant", "assistant"])
    thread.append({"role": next(roles), "content": f"fact{n} " + "filler " * 30} for n in range(60))
    thread.chat("Well?")
    assert [word for word in shown(agent).split() if word[:4] == "fact"] == [f"fact{n}" for n in range(60)]
    assert max(len("".join(said(request))) for request in agent.model.requests) < 4 * 1_250


def test_compact_works_with_a_window_counted_in_messages(build):
    agent = build(summariser, compact=True)
    talk(agent.conversation("c"), 14)
    assert [word for word in shown(agent).split() if word[:4] == "fact"] == [f"fact{n}" for n in range(14)]
    assert max(len(request.messages) for request in agent.model.requests) == 12


def test_a_summary_holds_nothing_rolled_back_or_rewound_and_follows_forks(build, db):
    def reply(request):
        return ProviderError("No.") if "factfailed" in request.messages[-1].text else summariser(request)

    agent = build(reply, compact=True, n_latest_messages=4)
    thread = agent.conversation("c", "ada")
    talk(thread, 3)
    with pytest.raises(ProviderError):
        thread.chat("factfailed")  # the turn that made the first summary
    talk(thread, 6, start=3)
    assert "factfailed" not in shown(agent)

    fork = thread.fork(at="c4")
    thread.rewind("c1")
    thread.chat("Well?")
    assert [word for word in shown(agent).split() if word[:4] == "fact"] == ["fact0", "fact1"]
    thread.delete()
    fork.chat("Well?")
    assert [word for word in shown(agent).split() if word[:4] == "fact"] == [f"fact{n}" for n in range(5)]

    agent.chat("Well?", conversation_id="other", user_id="bob")
    assert "fact" not in shown(agent)
    agent.forget("ada")
    assert "fact" not in dump(db)


def test_an_override_or_one_outsize_message_does_not_cut_the_thread(build):
    agent = build(lambda request: "Fine.", max_context_tokens=400)
    thread = agent.conversation("c")
    talk(thread, 4)
    thread.chat("Short.", n_latest_messages=2)
    assert "fact" not in "".join(said(agent.model.requests[-1])[2:]) and "fact2" not in shown(agent)
    thread.chat("huge " * 400, turn_id="huge")
    assert "fact" not in shown(agent)
    thread.rewind("c3")
    thread.chat("Well?")
    assert "fact0" in shown(agent)


def test_the_settings_are_stored(build, db):
    build(recall=3, max_context_tokens=500, compact=True, embedder="local")
    loaded = Agent.load("support", db)
    [config] = sql("SELECT version FROM support_config", db=db)
    assert (config["version"], loaded.search("anything")) == (1, [])
