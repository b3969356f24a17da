"""Turns that are large in one way. Each stands beside the least that its requests can cost."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import require
from benchmarks.peers.contenders import order_status
from benchmarks.scale.sites import Figures, Site, agent_in, history, medians, once, prompt
from pixagent import tool


def unbounded_window(site: Site, messages: int) -> Figures:
    agent = agent_in(site.database(), n_latest_messages=None)
    agent.conversation().append(history(messages - 20))  # so that the median turn has `messages`
    [turn] = medians(lambda: agent.chat(prompt()), rounds=19)
    body = site.server.heard()[1]
    require(len(body["messages"]) == messages + 20, "The window was not whole.")
    yield "Chat turn (ms)", turn
    yield "Posting its request alone (ms)", medians(_posting([body]), rounds=19)[0]


def many_tools(site: Site, count: int) -> Figures:
    def build() -> Any:
        tools = [tool(order_status, name=f"order_status_{number}") for number in range(count)]
        return agent_in(db, tools=tools, max_steps=count)

    db = site.database()
    agent = build()
    yield "Building an Agent that exists, with its tools (ms)", medians(build, rounds=9)[0]
    yield "Turn with one tool call (ms)", medians(lambda: agent.tool_call(prompt()), rounds=50, warm_up=5)[0]

    os.environ["OPENAI_BASE_URL"] = site.server.url(tool_rounds=count - 1)
    agent = build()
    require(len(agent.run(prompt()).steps) == count, "The run took other steps.")
    last = site.server.heard()[1]
    bodies = [last | {"messages": last["messages"][: 2 * step]} for step in range(1, count + 1)]
    run, posts = medians(lambda: agent.run(prompt()), _posting(bodies), rounds=max(5, 250 // count))
    yield "A step of the run (ms)", run / count
    yield "Posting its request alone (ms)", posts / count
    yield "The rest of the step (ms)", (run - posts) / count


def attachment(site: Site, megabytes: int) -> Figures:
    def attach() -> float:
        path.write_bytes(b"%PDF-1.7\n" + os.urandom(megabytes * 10**6))
        return once(lambda: agent.run(prompt(), attachments=[path]))

    db, path = site.database(), Path("report.pdf")
    agent = agent_in(db, n_latest_messages=None)
    attach()
    yield "Turn that brings a new PDF (ms)", sorted(attach() for _ in range(5))[2]
    agent.chat(prompt(), attachments=[path])
    before, post = site.bytes_in(db), _posting([site.server.heard()[1]])
    turn, posted = medians(lambda: agent.chat(prompt()), post, rounds=7)
    require(site.bytes_in(db) - before < 500_000, "The attachment was stored again.")
    yield "Later turn, with it in the window (ms)", turn
    yield "Posting its request alone (ms)", posted


def _posting(bodies: list[dict]) -> Callable[[], object]:
    """Sends ready bodies by the SDK's cheapest public way."""
    from openai import OpenAI

    client = OpenAI()
    return lambda: [client.post("/chat/completions", cast_to=object, body=body) for body in bodies]
