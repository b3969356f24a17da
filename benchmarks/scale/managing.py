"""What is done with agents and threads between turns."""

import sys
from itertools import count
from pathlib import Path

from benchmarks.harness import require
from benchmarks.scale.sites import Figures, Site, agent_in, medians, prompt, running
from pixagent import Agent


def many_agents(site: Site, agents: int) -> Figures:
    db, names = site.database(), (f"agent{number}" for number in count())
    agent = agent_in(db)
    for _ in range(agents - 11):
        agent_in(db, next(names))
    yield "Making one more (ms)", medians(lambda: agent_in(db, next(names)), rounds=9)[0]
    yield "Building an Agent that exists (ms)", medians(lambda: agent_in(db), rounds=50)[0]
    yield "`Agent.load` (ms)", medians(lambda: Agent.load("support", db), rounds=50)[0]
    yield "Chat turn (ms)", medians(lambda: agent.chat(prompt()), rounds=100, warm_up=5)[0]
    code = f"import pixagent; pixagent.Agent.load('support', {db!r})"
    yield "Process start to a loaded Agent (ms)", medians(running(sys.executable, "-c", code), rounds=3)[0]


def long_thread(site: Site, turns: int) -> Figures:
    agent, path, names = agent_in(site.database()), Path("thread.jsonl"), map(str, count())
    thread = agent.conversation()
    for _ in range(turns):
        thread.chat(prompt())
    middle = thread.messages()["turn_id"][turns]
    yield "Reading its messages (ms)", medians(thread.messages, rounds=9)[0]
    yield "Fork, at its middle (ms)", medians(lambda: thread.fork(at=middle), rounds=19)[0]
    yield "Export (ms)", medians(lambda: thread.export(path), rounds=3)[0]
    yield (
        "Import (ms)",
        medians(lambda: agent.conversation(next(names)).import_(path), rounds=3, warm_up=0)[0],
    )
    require(len(agent.conversation("0").messages()) == 2 * turns, "The import is not whole.")
