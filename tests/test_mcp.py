"""MCP, against real server processes."""

import asyncio
import gc
import pickle
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psutil
import pytest

from pixagent import Agent, ApprovalRequired, InvalidInput, MockModel, SchemaConflict, ToolCall, ToolError
from pixagent.tools.mcp import MCPClient
from tests.support.helpers import ROOT, column, dump, eventually, python, told
from tests.support.modes import MODES
from tests.support.scenes import rows

SERVER = ROOT / "tests/support/mcp_server.py"
KEY = "dummy-shop-key"
CHECK = ToolCall("stock.check", {"name": "lamp"})


def over_stdio(cwd=None, **options):
    env = {"SHOP_API_KEY": KEY, "SHOP_REGION": "europe"}
    return MCPClient(command=sys.executable, args=["-P", SERVER], env=env, cwd=cwd, **options)


def over_http(port, key=KEY):
    headers = {"Authorization": f"Bearer {key}", "X-Region": "europe"}
    return MCPClient(f"http://127.0.0.1:{port}/mcp", headers=headers)


@contextmanager
def http_server(cwd=None, port=0):
    command = [sys.executable, "-P", SERVER, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=cwd) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("shop")


@pytest.fixture(scope="module")
def port(home):
    with http_server(home) as port:
        yield port


@pytest.fixture(scope="module", params=["stdio", "http"])
def shop(request, home):
    with (
        over_stdio(home) if request.param == "stdio" else over_http(request.getfixturevalue("port")) as client
    ):
        yield client


def calling(tools, *calls):
    """The results that a model gets for these calls, made one after another."""
    agent = Agent("buyer", model=MockModel([*calls, "Done."]), tools=tools)
    agent.run("Go.")
    return [told(request)[0] for request in agent.model.requests[1:]]


def pid_of(client):
    return asyncio.run(client.list_tools(["pid"])[0]())


def test_a_servers_tools_work_in_every_mode(shop, mode):
    script = [[CHECK, ToolCall("stock.check"), ToolCall("photo")], "Three left."]
    agent = Agent("buyer", model=MockModel(script), tools=shop.list_tools())
    assert mode(agent, "Any lamps?").text == "Three left."
    assert rows(agent.tools_table, "status", "tool_output") == [
        ("ok", {"name": "lamp", "left": 3}),
        ("error", None),
        ("ok", ["The lamp.", "[Attachment 1: image/png]"]),
    ]
    assert told(agent.model.requests[1])[2].media[0].data.startswith(b"\x89PNG")
    assert agent.model.requests[0].tools[-1].description == "Count what is left."


def test_tools_can_be_chosen_renamed_and_gated(shop):
    tools = asyncio.run(shop.a_list_tools(["stock.check"], prefix="shop_", approval=True))
    agent = Agent(
        "buyer", model=MockModel([ToolCall("shop_stock.check", CHECK.arguments), "3."]), tools=tools
    )
    with pytest.raises(ApprovalRequired) as raised:
        agent.run("Any lamps?")
    assert agent.approve(raised.value.turn_id).text == "3."
    assert column(agent.tools_table, "status") == ["ok"]
    with pytest.raises(InvalidInput, match=r"no tool 'stock'.*stock\.check"):
        shop.list_tools(["stock"])


def test_a_large_result_is_logged_whole(shop):
    [result] = calling(shop.list_tools(), ToolCall("catalogue", {"size": 2_000_000}))
    assert result.text.endswith("of 2,000,000 characters shown]")


def test_a_call_that_times_out_is_cancelled_on_the_server(shop, home):
    (home / "calls.txt").write_text("")
    hung, checked = calling(
        [*shop.list_tools("hang", timeout=1), *shop.list_tools(CHECK.name)], ToolCall("hang"), CHECK
    )
    assert ("Timed out" in hung.text, checked.is_error) == (True, False)
    eventually(lambda: "cancelled" in (home / "calls.txt").read_text())


def test_secrets_reach_the_server_and_nothing_else(shop, db):
    script = [ToolCall("settings"), ToolCall("settings", {"fail": True}), "Done."]
    agent = Agent("buyer", model=MockModel(script), tools=shop.list_tools(), db=db)
    agent.run("Go.")
    shown, refused = (told(request)[0] for request in agent.model.requests[1:])
    assert shown.text == "[redacted] europe"
    assert refused.is_error and "Refused: [redacted]" in refused.text
    assert KEY not in dump(db) + repr(shop) + repr(agent.tools[0].function)


def test_one_client_serves_many_threads_and_loops(shop):
    def ask(mode):
        return mode(agent, "Who?").text

    def model(request):
        return told(request)[0].text if request.messages[-1].results else ToolCall("pid")

    agent = Agent("buyer", model=MockModel(model), tools=shop.list_tools())
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(ask, [*MODES.values()] * 4)) == {str(pid_of(shop))}


@pytest.mark.slow
def test_a_server_that_dies_mid_call_is_started_again_but_the_call_is_not_repeated(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-not-for-servers")
    with over_stdio() as shop:
        died, after = calling(shop.list_tools(), ToolCall("die"), ToolCall("settings"))
    assert died.is_error and "may or may not have taken effect" in died.text
    assert after.text == "[redacted] europe"
    assert Path("calls.txt").read_text() == "die\n"


def test_a_wrong_key_is_named_but_not_shown(port):
    with pytest.raises(ToolError, match=r"HTTP 401.*headers") as raised:
        over_http(port, "dummy-wrong-key").list_tools()
    assert "dummy-wrong" not in "".join(traceback.format_exception_only(raised.value))
    assert raised.value.__context__ is None


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"command": "./no-such-server", "args": ["--token", KEY]}, "No such file"),
        ({"command": sys.executable, "args": ["-c", "pass"]}, "stderr"),
        (
            {
                "command": sys.executable,
                "args": ["-c", "import sys; sys.stdin.read()"],
                "connect_timeout": 0.2,
            },
            "connect_timeout",
        ),
    ],
)
def test_a_server_that_does_not_start_is_a_clear_error(options, problem):
    with pytest.raises(ToolError, match=problem) as raised:
        MCPClient(**options).list_tools()
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"url": "server.py"},
        {"url": "http://127.0.0.1/mcp", "command": "python"},
        {"url": "http://127.0.0.1/mcp", "headers": {"Authorization": f"{KEY}\nX: 1"}},
        {"command": "python", "headers": {"Authorization": KEY}},
        {"command": "python", "args": "server.py"},
        {"command": "python", "env": {"API_KEY": None}},
    ],
)
def test_bad_settings_are_refused_without_showing_them(options):
    with pytest.raises(InvalidInput) as raised:
        MCPClient(**options)
    assert KEY not in str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_death_mid_call_and_a_restart_in_every_mode(mode, transport):
    with ExitStack() as stack:

        def restart(_):
            if transport == "http":
                stack.enter_context(http_server(port=port))
            return CHECK

        port = transport == "http" and stack.enter_context(http_server())
        shop = stack.enter_context(over_http(port) if port else over_stdio())
        agent = Agent("buyer", model=MockModel([ToolCall("die"), restart, "3."]), tools=shop.list_tools())
        assert mode(agent, "Go.").text == "3."
    assert column(agent.tools_table, "status") == ["error", "ok"]
    assert "may or may not" in column(agent.tools_table, "error")[0]
    assert Path("calls.txt").read_text() == "die\n"


@pytest.mark.slow
def test_a_server_that_died_while_idle_costs_no_call():
    with over_stdio() as shop:
        tools, first = shop.list_tools(), pid_of(shop)
        psutil.Process(first).kill()
        eventually(lambda: not psutil.pid_exists(first))
        assert not calling(tools, CHECK)[0].is_error


@pytest.mark.slow
def test_an_older_server_that_forgot_its_session_is_joined_again(monkeypatch):
    import mcp

    monkeypatch.setattr(mcp, "Client", partial(mcp.Client, mode="legacy"))
    with http_server() as port:
        shop = over_http(port)
        tools = shop.list_tools()
    with http_server(port=port), shop:
        assert not calling(tools, CHECK)[0].is_error


@pytest.mark.slow
def test_a_changed_server_conflicts_only_if_its_tools_are_pinned():
    def build(name, **options):
        return Agent(name, model=MockModel(["Hi."]), tools=shop.list_tools(**options))

    with over_stdio() as shop:
        build("free").run("Hello", turn_id="before")
        build("pinned", pin=True)
        shop.close()
        Path("upgraded").touch()
        agent = build("free")
        agent.run("Hello", turn_id="after")
        with pytest.raises(SchemaConflict, match="tool added was added"):
            build("pinned", pin=True)
    assert len(agent.turn("after").request().tools) == len(agent.turn("before").request().tools) + 1


@pytest.mark.slow
def test_a_server_stops_when_its_client_is_closed_or_dropped():
    async def in_a_block():
        async with over_stdio() as shop:
            return await (await shop.a_list_tools("pid"))[0]()

    assert not psutil.pid_exists(asyncio.run(in_a_block()))
    dropped = pid_of(over_stdio())
    eventually(lambda: gc.collect() >= 0 and not psutil.pid_exists(dropped))


@pytest.mark.slow
def test_a_pickled_agent_starts_a_server_of_its_own():
    with over_stdio() as shop:
        agent = Agent("buyer", model=MockModel([ToolCall("pid"), "Done."]), tools=shop.list_tools())
        pickle.loads(pickle.dumps(agent)).run("Who?")
        assert column(agent.tools_table, "status") == ["ok"]
        assert column(agent.tools_table, "tool_output") != [pid_of(shop)]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_starts_its_own_server_and_none_outlives_its_process():
    code = """
        import os, sys
        from tests.test_mcp import over_stdio, pid_of
        shop = over_stdio()
        print(pid_of(shop), flush=True)
        if os.fork():
            os.wait()
        print(pid_of(shop), flush=True)
    """
    before, child, after = map(int, python(code).split())
    assert before == after != child
    assert not psutil.pid_exists(before) and not psutil.pid_exists(child)
