"""Workers are killed, and their turns are retried by turn_id."""

import asyncio
import itertools
import os
import random
import signal
import time

import pytest
from sqlalchemy import text

from pixagent import Agent, ApprovalRequired, ToolCall, ToolContext, tool
from pixagent.runtime.effects import Block, Complete, Store
from tests.support.explained import assert_server_got_every_logged_request
from tests.support.helpers import column, execute, said
from tests.support.loopback import Say
from tests.support.openai_servers import ChatServer
from tests.support.processes import exit_code, forked, forking, needs_fork, note, noted

pytestmark = [pytest.mark.slow, needs_fork]

KILLED = -9


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def reply(body):
    """The caller sends and books, then asks the clerk, whose stamp needs approval."""
    messages = body["messages"]
    start = max(n for n, message in enumerate(messages) if str(message["content"]).startswith("job-"))
    job, step = (
        messages[start]["content"],
        sum(message["role"] == "assistant" for message in messages[start:]),
    )
    if len(body["tools"]) == 1:
        return [Say(calls=[("stamp", {"job": job})]), "Stamped."][step]
    first = Say(calls=[("send", {"job": job}), ("book", {"job": job})])
    return [first, Say(calls=[("clerk", {"input_task": job})]), f"re: {job}"][step]


class Office:
    """An agent with a sub-agent. `send` and `stamp` must not run twice; `book` must write one row."""

    def __init__(self, db, server):
        self.db, self.server = db, server
        self.boundary = lambda: None
        server.otherwise = reply
        execute(db, "CREATE TABLE bookings (job TEXT)")
        model = server.model()
        self.clerk = Agent("clerk", model=model, tools=[self.stamp], db=db, wait_timeout=0)
        self.agent = Agent("support", model=model, tools=[self.send, self.book], db=db, wait_timeout=0)
        self.agent.can_call(self.clerk)

    @tool
    def send(self, job: str):
        note("sent", job)
        self.boundary()

    @tool(approval=True)
    def stamp(self, job: str):
        note("stamped", job)
        self.boundary()

    @tool(idempotent=True)
    def book(self, job: str, context: ToolContext):
        with context.transaction() as connection:
            connection.execute(text("INSERT INTO bookings VALUES (:job)"), {"job": job})
        self.boundary()

    def do_next_job(self, runner=None):
        """The first that was not acknowledged. With wait_timeout=0, a lock that lingers would fail it."""
        job = f"job-{len(noted('acknowledged'))}"

        def call(method, **options):
            if runner:
                return runner.run(getattr(self.agent, f"a_{method}")(job, **options))
            return getattr(self.agent, method)(job, **options)

        try:
            answer = call("tool_call", turn_id=job)
        except ApprovalRequired:
            answer = call("approve").text
        assert answer == f"re: {job}"
        note("acknowledged", job)

    def check_memory(self):
        """It holds every acknowledged turn, at most one more, and no half turn."""
        memory, count = column(self.agent.memory, "content"), len(noted("acknowledged"))
        whole = [said for number in range(count + 1) for said in (f"job-{number}", f"re: job-{number}")]
        assert memory in (whole[:-2], whole)

    def check_the_end(self):
        self.do_next_job()
        self.check_memory()
        jobs = noted("acknowledged")
        assert sorted(job for (job,) in execute(self.db, "SELECT job FROM bookings")) == sorted(jobs)
        for agent, name, file in [(self.agent, "send", "sent"), (self.clerk, "stamp", "stamped")]:
            assert column(agent.agent, "status") == ["completed"] * len(jobs)
            calls = agent.tools_table.where(agent.tools_table.tool_name == name).collect()
            assert calls["tool_prompt"] == jobs
            assert set(calls["status"]) <= {"ok", "unknown"}
            for call in calls:
                assert noted(file).count(call["tool_prompt"]) in ([1] if call["status"] == "ok" else [0, 1])
        assert self.server.rejections == []
        assert_server_got_every_logged_request(self.agent, self.clerk, server=self.server, and_no_other=False)


@pytest.fixture
def office(db):
    with ChatServer() as server:
        office = Office(db, server)
        office.do_next_job()
        yield office


def test_a_kill_at_every_step_boundary(office):
    """A boundary is before and after each transaction, request and tool, and inside each tool."""

    def work(fatal):
        passed = itertools.count()
        office.boundary = lambda: next(passed) == fatal and die()
        for effect in (Store, Complete, Block):
            effect.run = bounded(effect.run)
        office.do_next_job()

    def bounded(run):
        def run_between_boundaries(effect):
            office.boundary()
            value = run(effect)
            office.boundary()
            return value

        return run_between_boundaries

    for fatal in itertools.count():
        with forked(work, fatal) as worker:
            if exit_code(worker) != KILLED:
                break
        office.check_memory()
        office.do_next_job()
    assert worker.exitcode == 0
    assert "unknown" in column(office.clerk.tools_table, "status")
    office.check_the_end()


def test_a_kill_at_200_random_moments(office):
    """Each worker starts by retrying what the last one left, so retries are killed too. Half are async."""

    def work(ready, is_async):
        runner = asyncio.Runner() if is_async else None
        runner.run(model.a_complete(warm_up)) if is_async else model.complete(warm_up)
        ready.send(None)
        while True:
            office.do_next_job(runner)

    model, warm_up = office.agent.model, office.agent.turn("job-0").request(1)
    with asyncio.Runner() as runner:
        office.do_next_job(runner)
    start, moments = time.monotonic(), random.Random(4)
    for _ in range(3):
        office.do_next_job()
    longest = (time.monotonic() - start) * 2 / 3
    before = len(noted("acknowledged"))
    for number in range(200):
        listening, ready = forking().Pipe(duplex=False)
        with forked(work, ready, number % 2) as worker:
            assert listening.poll(60)
            time.sleep(moments.uniform(0, longest))
        assert worker.exitcode == KILLED
        office.check_memory()
    assert len(noted("acknowledged")) > before
    office.check_the_end()


def test_a_kill_inside_a_tool_is_in_the_log_at_once_and_the_next_turn_is_told(build):
    def send():
        die()

    agent = build([ToolCall("send")], tools=[send])
    with forked(agent.tool_call, "Secret.") as worker:
        assert exit_code(worker) == KILLED
    assert (column(agent.agent, "status"), column(agent.tools_table, "status")) == (
        ["interrupted"],
        ["unknown"],
    )

    reopened = build(["Hi."], tools=[send], wait_timeout=0)
    reopened.chat("next")
    message, notice = said(reopened.model.requests[0])
    assert (message, "send({}) -> unknown" in notice) == ("next", True)
