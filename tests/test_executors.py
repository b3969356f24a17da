"""Batches whose turns are taken by other processes."""

import logging
import multiprocessing
import os
import shutil
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from pydantic import create_model

from pixagent import Agent, InvalidInput, MockModel, ProviderError, StoreError, ToolCall, TurnFailed, sql
from tests.support.helpers import column, eventually, execute
from tests.support.loopback import KEY, Fail
from tests.support.openai_servers import ChatServer
from tests.support.postgres import PASSWORD


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


@contextmanager
def dask_cluster(workers, threads):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.DEBUG}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=threads, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_a_worker_runs_local_tools_and_the_caller_gets_its_own_types(build, pool):
    place = create_model("Place", pid=int)  # like a notebook's class, it cannot be imported

    def whereabouts() -> dict:
        return {"pid": os.getpid()}

    def answer(request):
        results = request.messages[-1].results
        return results[0].text if results else ToolCall("whereabouts", {})

    agent = build(answer, tools=[whereabouts])
    Path("note.txt").write_text("Only the caller has this path.")
    prompts = ["a", {"task": "b", "attachments": ["note.txt"]}]
    results = agent.map(prompts, executor=pool, output_cls=place)

    assert [result.output for result in results] == [place(pid=pool.submit(os.getpid).result())] * 2
    assert column(agent.tools_table, "status") == ["ok"] * 2


def test_a_workers_error_comes_back_without_the_key(db, pool):
    with ChatServer() as server:
        server.play(Fail(401, f"Wrong key {KEY}."), "Fine.")
        agent = Agent("support", model=server.model(), db=db)
        error, result = agent.map(["a", "b"], concurrency=1, executor=pool)

    assert (type(error), error.status, error.__cause__) == (ProviderError, 401, None)
    assert KEY not in repr(error)
    assert (result.text, column(agent.agent, "turn_id")) == ("Fine.", [error.turn_id, result.turn_id])


@pytest.mark.parametrize("there", ["nothing", "another", "a copy"])
def test_a_worker_with_another_file_at_that_path_says_so(pool, tmp_path, there):
    """The caller keeps its file open under the old name, as if the worker were on another machine."""
    path = tmp_path / "here" / "agents.db"
    agent = Agent("support", model=MockModel(lambda request: "OK"), db=path)
    execute(f"sqlite:///{path}", "VACUUM INTO 'copy.db'")
    agent.chat("Hello.")
    path.parent.rename("moved")
    if there == "another":
        Agent("support", model=MockModel(), db=path)
    elif there == "a copy":
        path.parent.mkdir()
        shutil.copy("copy.db", path)

    [error] = agent.map(["a"], concurrency=1, executor=pool)
    assert isinstance(error, StoreError)
    assert "the same database" in str(error)
    assert path.exists() == (there != "nothing")


def test_a_worker_that_postgres_turns_away_says_so_without_the_password(cluster, pool):
    with cluster.database() as url:
        agent = Agent("support", model=MockModel(), db=url)
        cluster._admin(f"ALTER DATABASE {url.rpartition('/')[2]} ALLOW_CONNECTIONS false")
        errors = agent.map(["a", "b"], concurrency=1, executor=pool)
    assert all("cannot reach the same database" in str(error) for error in errors)
    assert PASSWORD not in repr(errors)


def test_what_cannot_leave_the_process_is_named_but_runs_on_threads(pool):
    lock = threading.Lock()
    holding = Agent("holding", model=MockModel(lambda request: str(lock.locked())))
    in_memory = Agent("fleeting", model=MockModel(["OK"]), db=":memory:")

    for agent, complaint in [(holding, "cannot be sent to another process.*lock"), (in_memory, "in memory")]:
        with pytest.raises(InvalidInput, match=complaint):
            raise agent.map(["a"], executor=pool)[0]
        with ThreadPoolExecutor() as threads:
            assert agent.map(["a"], executor=threads)[0].stop_reason == "stop"


@pytest.mark.slow
def test_a_broken_pool_fails_what_is_left_and_a_rerun_finishes(build):
    def answer(request):
        if request.messages[-1].text == "b" and multiprocessing.parent_process():
            os._exit(1)
        return "OK"

    agent = build(answer)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        done, *failed = agent.map(list("abc"), concurrency=1, job_id="j", executor=pool)
    assert (done.text, [type(error) for error in failed]) == ("OK", [TurnFailed] * 2)
    assert [result.text for result in agent.map(list("abc"), job_id="j")] == ["OK"] * 3
    assert column(agent.agent, "status") == ["completed"] * 3


@pytest.mark.slow
def test_dask_completes_each_of_2000_prompts_once_though_a_worker_is_killed(cluster, capfd, caplog):
    prompts, killed = [f"prompt {number}" for number in range(2000)], threading.Event()

    def answer(body):
        if len(server.bodies) >= 1000:
            killed.wait(60)  # so that the kill falls in the middle of some turns
        return body["messages"][-1]["content"].upper()

    def kill_midway():
        eventually(lambda: len(server.bodies) >= 999 + 12, seconds=240)
        os.kill(min(pids), signal.SIGKILL)
        killed.set()

    with cluster.database() as url, ChatServer() as server, dask_cluster(workers=3, threads=4) as client:
        server.play(*[answer] * 3000)
        agent, pids = Agent("support", model=server.model(), db=url), client.run(os.getpid).values()
        with ThreadPoolExecutor() as threads:
            killing = threads.submit(kill_midway)
            results = agent.map(prompts, concurrency=48, executor=client.get_executor())
            killing.result()

        assert [result.text for result in results] == [prompt.upper() for prompt in prompts]
        counts = sql("SELECT status, count(*) AS turns FROM support_agent GROUP BY 1", db=url)
        assert list(counts) == [{"status": "completed", "turns": 2000}]
        assert agent.memory.count() == 4000
        assert len(server.bodies) == 2004  # the four requests whose answers died with the worker
        story = repr(client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.transition_log)))

    assert "pixagent_turn-" in story
    for secret in (KEY, PASSWORD, "prompt 1"):
        assert secret not in story + "".join(capfd.readouterr()) + caplog.text


@pytest.mark.slow
def test_dask_logs_no_secret_when_a_task_cannot_be_sent_or_opened(cluster, capfd, caplog):
    class Unopenable:
        def __reduce__(self):
            return __import__, ("a_module_that_only_the_caller_has",)

    with cluster.database() as url, ChatServer() as server, dask_cluster(workers=1, threads=1) as client:
        agent, errors = Agent("support", model=server.model(), db=url), []
        for agent.luggage in (Unopenable(), threading.Lock()):
            errors += agent.map(["a"], executor=client.get_executor())

    assert [type(error) for error in errors] == [TurnFailed, InvalidInput]
    assert "a_module_that_only_the_caller_has" in str(errors[0])
    logs = "".join(capfd.readouterr()) + caplog.text
    assert "Compute Failed" in logs
    assert KEY not in logs + repr(errors)
    assert PASSWORD not in logs + repr(errors)
