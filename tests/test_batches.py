"""`map` and `a_map`, in this process."""

import asyncio
import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import BaseModel

from pixagent import ApprovalRequired, InvalidInput, ProviderError, RunResult, TurnFailed, tool
from pixagent.runtime import pacing
from tests.support.helpers import LOOKUP, column, eventually, order_status, said


def shout(request):
    prompt = request.messages[-1].text
    return ProviderError("It refuses.") if prompt == "bad" else prompt.upper()


def texts(results):
    return [result.text if isinstance(result, RunResult) else type(result) for result in results]


def asked(agent):
    return [request.messages[-1].text for request in agent.model.requests]


@pytest.fixture(params=["map", "a_map", "executor"])
def batch(request):
    """`batch(agent, prompts, **options)`, by each way to run one."""
    with ThreadPoolExecutor(8) as executor:
        yield {
            "map": lambda agent, prompts, **options: agent.map(prompts, **options),
            "a_map": lambda agent, prompts, **options: asyncio.run(agent.a_map(prompts, **options)),
            "executor": lambda agent, prompts, **options: agent.map(prompts, executor=executor, **options),
        }[request.param]


def test_results_and_failures_come_in_order(build, batch):
    agent = build(shout)
    results = batch(agent, iter(["a", "bad", "b", " ", None, {"prompt": "c"}, "a"]))

    assert texts(results) == ["A", ProviderError, "B", InvalidInput, InvalidInput, InvalidInput, "A"]
    statuses = {row["turn_id"]: row["status"] for row in agent.agent.collect()}
    assert [statuses[results[index].turn_id] for index in (0, 1)] == ["completed", "failed"]
    assert all(len(request.messages) == 1 for request in agent.model.requests)
    assert batch(agent, []) == []


def test_as_many_run_at_once_as_were_allowed(build, batch):
    together, running, counts = threading.Barrier(3, timeout=30), set(), []

    def answer(request):
        running.add(id(request))
        together.wait()
        counts.append(len(running))
        together.wait()
        running.remove(id(request))
        return "OK"

    assert texts(batch(build(answer), list("abcdefghi"), concurrency=3)) == ["OK"] * 9
    assert max(counts) == 3


def test_options_are_shared_or_a_prompts_own(build, batch):
    class Verdict(BaseModel):
        good: bool

    agent = build(lambda request: '{"good": true}')
    Image.new("RGB", (2, 2)).save("dot.png")
    own = {"task": "b", "user_id": "bob", "metadata": {"row": 2}, "attachments": ["dot.png"]}
    results = batch(agent, ["a", own], output_cls=Verdict, user_id="ada", system_prompt="Judge.")

    assert [result.output for result in results] == [Verdict(good=True)] * 2
    rows = agent.agent.order_by("user_message").collect()
    assert [(row["user_id"], row["metadata"], row["system_prompt"]) for row in rows] == [
        ("ada", None, "Judge."),
        ("bob", {"row": 2}, "Judge."),
    ]
    assert sorted(len(request.messages[-1].media) for request in agent.model.requests) == [0, 1]


def test_the_prompts_of_one_conversation_run_in_order(build, batch):
    agent = build(shout)
    batch(agent, [{"task": f"{name}{n}", "conversation_id": name} for n in range(3) for name in "xy"])
    assert ["x0", "X0", "x1", "X1", "x2"] in map(said, agent.model.requests)
    assert agent.conversation("y").messages()["content"] == ["y0", "Y0", "y1", "Y1", "y2", "Y2"]


def test_a_rerun_does_only_what_is_unfinished(build, batch):
    first = batch(build(shout), ["a", "bad", "a"], job_id="nightly")
    agent = build(lambda request: "new")
    second = batch(agent, ["c", "a", "bad", "a", "a"], job_id="nightly")

    assert texts(second) == ["new", "A", "new", "A", "new"]
    assert sorted(asked(agent)) == ["a", "bad", "c"]
    assert [result.turn_id for result in second[1:4]] == [result.turn_id for result in first]
    assert column(agent.agent, "status") == ["completed"] * 5
    assert texts(batch(agent, ["a"], job_id="another")) == ["new"]


def test_a_job_tells_apart_prompts_that_differ_only_beside_their_text(build):
    numbers = itertools.count()
    agent = build(lambda request: str(next(numbers)))
    extras = [{"user_id": "ada"}, {"user_id": "bob"}, {"conversation_id": "c"}, {}]
    extras += [{"attachments": [Image.new("RGB", (2, 2), colour)]} for colour in ("red", "blue")]
    prompts = [{"task": "Describe.", **extra} for extra in extras]

    first = texts(agent.map(prompts, job_id="j"))
    assert len(set(first)) == 6
    assert texts(agent.map(prompts[::-1], job_id="j")) == first[::-1]


def test_any_two_runs_of_a_job_ask_nothing_twice(build):
    agent, jobs = build(shout), itertools.count()

    @settings(max_examples=10)
    @given(*[st.lists(st.sampled_from("abc"), max_size=6)] * 2)
    def check(first, second):
        agent.model.requests.clear()
        job_id = str(next(jobs))
        for prompts in (first, second):
            assert texts(agent.map(prompts, job_id=job_id)) == [prompt.upper() for prompt in prompts]
        assert all(asked(agent).count(word) == max(first.count(word), second.count(word)) for word in "abc")

    check()


def test_a_rerun_repeats_no_tool(build):
    agent = build([LOOKUP, ProviderError("It refuses."), "It shipped."], tools=[order_status])
    assert texts(agent.map(["Where?"], job_id="j")) == [ProviderError]
    assert texts(agent.map(["Where?"], job_id="j")) == ["It shipped."]
    assert agent.tools_table.count() == 1


def test_a_paused_turn_is_returned_and_can_be_approved(build, batch):
    agent = build([LOOKUP, "It shipped."], tools=[tool(order_status, approval=True)])
    [paused] = batch(agent, ["Where?"], job_id="j")
    assert isinstance(paused, ApprovalRequired)
    agent.approve(paused.turn_id)
    assert texts(batch(agent, ["Where?"], job_id="j")) == ["It shipped."]


def test_starts_are_spaced_and_finished_work_does_not_wait(build, batch, monkeypatch):
    agent, began = build(shout), time.monotonic()
    batch(agent, list("abcd"), job_id="j", max_per_minute=1200)
    assert time.monotonic() - began >= 0.15

    monkeypatch.setattr(pacing.Pace, "reserve", lambda _: pytest.fail("it took a start"))
    assert texts(batch(agent, list("abcd"), job_id="j", max_per_minute=1)) == list("ABCD")


def test_the_bar_counts_turns_and_failures_and_is_quiet_in_a_pipe(build, capsys, monkeypatch):
    monkeypatch.delitem(pacing.sys.modules, "ipykernel", raising=False)
    agent = build(shout)
    agent.map(["a"])
    assert capsys.readouterr().err == ""
    agent.map(["a", "bad", ""], job_id="night\x1b[2Jly", progress=True)
    bar = capsys.readouterr().err
    assert "3/3" in bar
    assert "failed=2" in bar
    assert "\x1b[2J" not in bar


def test_cancelling_rolls_back_what_runs_and_starts_no_more(build):
    async def order_status(order_id: str):
        await asyncio.Event().wait()

    agent = build(lambda request: LOOKUP, tools=[order_status])

    async def cancel():
        task = asyncio.create_task(agent.a_map(list("abcdef"), concurrency=2))
        await asyncio.to_thread(eventually, lambda: agent.tools_table.count() == 2)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert column(agent.agent, "status") == ["cancelled"] * 2


def test_ctrl_c_starts_no_more_and_a_rerun_finishes(build):
    both, released = threading.Barrier(2, action=interrupt, timeout=30), threading.Event()

    def answer(request):
        both.wait()
        released.wait(30)
        return "old"

    agent = build(answer)
    with pytest.raises(KeyboardInterrupt):
        agent.map(list("abcd"), concurrency=2, job_id="j")
    released.set()
    eventually(lambda: column(agent.agent, "status") == ["completed"] * 2)
    assert texts(build(shout).map(list("abcd"), job_id="j")) == ["old", "old", "C", "D"]
    assert len(agent.model.requests) == 2


def interrupt():
    time.sleep(0.05)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def test_an_executor_that_is_shut_down_fails_each_prompt(build):
    executor = ThreadPoolExecutor()
    executor.shutdown()
    results = build(shout).map(["a", "b"], executor=executor)
    assert texts(results) == [TurnFailed] * 2
    assert "after shutdown" in str(results[0])


def test_a_column_of_a_data_frame_is_a_list_of_prompts(build):
    frame = pd.DataFrame({"text": ["a", None, "b"]}, index=[7, 8, 9])
    assert texts(build(shout).map(frame["text"])) == ["A", InvalidInput, "B"]


def test_a_mistake_in_the_call_is_raised_before_anything_runs(build):
    agent = build(shout)
    for arguments, complaint in [
        ({"prompts": "abc"}, "a list or a column"),
        ({"prompts": pd.DataFrame({"text": ["a"]})}, "not a DataFrame"),
        ({"prompts": None}, "a list or a column"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"job_id": ""}, "job_id must have"),
        ({"job_id": "j" * 201}, "at most 200"),
        ({"executor": object()}, "get_executor"),
        ({"max_per_minute": 0}, "above 0"),
        ({"turn_id": "t"}, "pass job_id"),
        ({"max_tokens": -1}, "max_tokens"),
    ]:
        with pytest.raises(InvalidInput, match=complaint):
            agent.map(**{"prompts": ["a"]} | arguments)
    assert agent.agent.count() == 0
