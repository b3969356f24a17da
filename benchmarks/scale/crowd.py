"""1,000 conversations at once in one process, each waiting a second for every reply."""

import asyncio
import os
from time import perf_counter, process_time

import psutil

from benchmarks.harness import require
from benchmarks.scale.sites import Figures, Site, agent_in, ask, prompt
from benchmarks.texts import reply_to
from pixagent import Agent

CONVERSATIONS = 1_000


def converse(site: Site, turns: int) -> Figures:
    os.environ["OPENAI_BASE_URL"] = site.server.url(delay_ms=1000)
    db = site.database()
    agent = agent_in(db)
    agent.chat(prompt())
    empty, start, cpu = site.bytes_in(db), perf_counter(), process_time()
    memory = asyncio.run(_crowd(agent, turns))
    yield "Turns a second", turns / (perf_counter() - start)
    yield "CPU of this process per turn (ms)", 1000 * (process_time() - cpu) / turns
    yield "Peak memory (MB)", max(memory) / 1e6
    for share in (0.2, 0.5, 0.9):
        yield f"Memory after {share:.0%} of the turns (MB)", memory[int(share * len(memory))] / 1e6
    if site.is_postgres:
        sessions = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
        yield "Connections", str(ask(db, f"{sessions} AND backend_type = 'client backend'")[0])
    yield "Disk per turn of 400 characters (KB)", (site.bytes_in(db) - empty) / turns / 1e3
    require(agent.memory.count() == 2 * turns + 2, "Some turns were not stored.")


async def _crowd(agent: Agent, turns: int) -> list[int]:
    """The resident bytes after every 100 turns."""
    process, memory, done = psutil.Process(), [], 0

    async def talk(conversation_id: str) -> None:
        nonlocal done
        for _ in range(turns // CONVERSATIONS):
            said = prompt()
            require(
                [await agent.a_chat(said, conversation_id=conversation_id)] == reply_to(said), "Wrong reply."
            )
            done += 1
            if done % 100 == 0:
                memory.append(process.memory_info().rss)

    await asyncio.gather(*(talk(f"thread-{number}") for number in range(CONVERSATIONS)))
    return memory
