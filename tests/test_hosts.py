"""Agents in other people's event loops and processes, and in environments that lack something."""

import asyncio
import copy
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import nbformat
import pytest
from nbclient import NotebookClient

import pixagent.openai
from pixagent import Agent, InvalidInput, MockModel, ToolCall, tool
from tests.support.helpers import LOOKUP, ROOT, column, dump, order_status, python
from tests.support.loopback import KEY


async def clock():
    await asyncio.sleep(0.001)
    return "noon"


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_sync_and_async_calls_inside_a_running_loop(openai_server, db, library):
    agent = Agent("support", model=openai_server.model(), db=db)
    timer = Agent("timer", model=MockModel([ToolCall("clock"), "Noon."] * 2), tools=[clock], db=db)

    def loop_state():
        loop = asyncio.get_running_loop()
        return loop, type(loop).run_until_complete, type(loop).run_forever, asyncio.run, asyncio.Task

    async def host():
        before = loop_state()
        answers = [
            agent.chat("a"),
            await agent.a_chat("b"),
            timer.tool_call("c"),
            await timer.a_tool_call("d"),
        ]
        assert loop_state() == before
        return answers

    for _ in range(2):  # and again in a new loop
        assert pytest.importorskip(library).run(host()) == ["OK", "OK", "Noon.", "Noon."]
        timer.model.script.extend([ToolCall("clock"), "Noon."] * 2)
    assert column(timer.tools_table, "tool_output") == ["noon"] * 4


@pytest.mark.slow
def test_in_a_jupyter_kernel(openai_server, db, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    model = openai_server.model()
    cells = [
        f"""
import asyncio
from pixagent import Agent, MockModel, ToolCall, models
loop = asyncio.get_running_loop()
before = (asyncio.run, type(loop).run_until_complete)
model = models.{type(model).__name__}("gpt-6-luna", api_key={KEY!r}, base_url="{openai_server.url}/v1")
agent = Agent("support", model=model, db={db!r})
agent.chat("a")""",
        "await agent.a_chat('b')",
        "''.join(event.delta for event in agent.stream_invoke('c') if event.type == 'text')",
        f"""
async def clock(zone: str):
    await asyncio.sleep(0.001)
    return zone
script = [ToolCall("clock", dict(zone="UTC")), lambda request: request.messages[-1].results[0].text]
Agent("timer", model=MockModel(script), tools=[clock], db={db!r}).tool_call("d")""",
        "asyncio.get_running_loop() is loop and before == (asyncio.run, type(loop).run_until_complete)",
        "agent.memory.collect()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=300, startup_timeout=300).execute()
    *texts, table = [cell.outputs[-1].data for cell in notebook.cells]
    assert [data["text/plain"] for data in texts] == ["'OK'", "'OK'", "'OK'", "'UTC'", "True"]
    assert "<table" in table["text/html"]


@tool(name="lookup")
def decorated(order_id: str):
    return order_id


class Desk(Agent):
    @tool
    def whoami(self):
        return self.shop


def every_tool(request):
    if request.messages[-1].results:
        return ",".join(result.text for result in request.messages[-1].results)
    return [ToolCall("lookup", LOOKUP.arguments), ToolCall("whoami")]


def desk_on(db):
    desk = Desk("desk", model=MockModel(every_tool), tools=[decorated, order_status], db=db)
    desk.shop = "Oslo"
    assert desk.tool_call("First") == "A-1,Oslo"
    return desk


@pytest.mark.parametrize(
    "twin_of",
    [lambda a: pickle.loads(pickle.dumps(a)), lambda a: pickle.loads(cloudpickle.dumps(a)), copy.deepcopy],
    ids=["pickle", "cloudpickle", "deepcopy"],
)
def test_a_copy_works_and_resets_nothing(db, twin_of):
    desk = desk_on(db)
    twin = twin_of(twin_of(desk))
    twin.shop = "Rome"
    assert (twin.tool_call("Second"), desk.tool_call("Third")) == ("A-1,Rome", "A-1,Oslo")
    assert column(desk.memory, "content")[::2] == ["First", "Second", "Third"]


def test_a_used_provider_model_can_be_pickled(openai_server):
    agent = Agent("support", model=openai_server.model(), reset=True)
    asyncio.run(agent.a_chat(agent.chat("Hello")))
    assert pickle.loads(pickle.dumps(agent)).chat("Again") == "OK"
    assert agent.memory.count() == 6


def test_an_agent_in_memory_cannot_be_pickled():
    with pytest.raises(InvalidInput, match="another process"):
        pickle.dumps(Agent("pickled", model=MockModel(), db=":memory:"))


@pytest.mark.slow
def test_in_spawned_processes(db):
    desk = desk_on(db)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(desk.tool_call, "abcd")) == ["A-1,Oslo"] * 4
    assert column(desk.memory, "seq") == list(range(1, 11))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_and_their_parent_share_a_conversation(openai_server, db):
    agent = Agent("support", model=openai_server.model(), db=db)

    def talk():
        agent.chat("sync")
        asyncio.run(agent.a_chat("async"))

    talk()
    children = [multiprocessing.get_context("fork").Process(target=talk, daemon=True) for _ in range(2)]
    for child in children:
        child.start()
    talk()
    for child in children:
        child.join(120)
    talk()
    assert [child.exitcode for child in children] == [0, 0]
    assert column(agent.memory, "seq") == list(range(1, 21))


def test_a_missing_key_is_named(db):
    agent = pixagent.openai.Agent("support", db=db)
    before = dump(db)
    with pytest.raises(InvalidInput, match="OPENAI_API_KEY"):
        agent.chat("Hello")
    assert dump(db) == before


def test_a_missing_extra_gives_the_install_command():
    code = """
        import sys
        sys.modules.update(openai=None, psycopg=None)
        from pixagent.openai import Agent
        for use in (lambda: Agent("a").chat("Hello"), lambda: Agent("a", db="postgresql://127.0.0.1:1/a")):
            try:
                use()
            except ImportError as error:
                print(error)
    """
    openai, postgres = python(code).splitlines()
    assert "pip install '.[openai]'" in openai
    assert "pip install '.[postgres]'" in postgres
