"""The four calling modes, behind one signature."""

import asyncio


def run(agent, task, **options):
    return agent.run(task, **options)


def a_run(agent, task, **options):
    return asyncio.run(agent.a_run(task, **options))


def stream(agent, task, **options):
    return events(agent, task, **options)[-1].result


def a_stream(agent, task, **options):
    return a_events(agent, task, **options)[-1].result


def events(agent, task, **options):
    return list(agent.stream_invoke(task, **options))


def a_events(agent, task, **options):
    async def collect():
        return [event async for event in agent.a_stream_invoke(task, **options)]

    return asyncio.run(collect())


MODES = {mode.__name__: mode for mode in (run, a_run, stream, a_stream)}
